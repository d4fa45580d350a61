"""Why tests fail. A failure goes to the first pattern that is found in "<test> <error>"."""

import re

CAUSES = {
    r"BCOO|_SparseCAR": "There are no sparse arrays",
    r"log1mexp_agrees|gaussian_euclidean_dim_2|IRMHTest|test_dist_pytree.Circulant": (
        "The test allows less error than float32 rounding gives"
    ),
    r"test_logdiffexp_grads": "A float32 finite difference misses the test's tolerance",
    r"jax\.(new_ref|Ref|freeze)\b": "Mutable arrays (`jax.Ref`) are not implemented",
    r"hijax": "Hijax types are not implemented",
    r"float8_|fp8_meta": "Arrays cannot hold 8-bit floats",
    r"nnx/integration_test.*ImportError": "The file imports Orbax, which is not installed",
    r"test_out_sharding_|with_explicit_sharding": ("Types carry no explicit sharding"),
    r"test_simple_tensor_parallel|test_separate_opt_sharding|test_shard_optimizer_state": (
        "`.sharding` is not the one that XLA's partitioner reports"
    ),
    r"hlo_equivalence": "The test reads XLA's HLO text",
    r"test_micro\w*_profiling": "The test reads the files of XLA's profiler",
    r"test_gqa_invalid_heads|cond_passthrough_error|test_not_less_than": (
        "The right error is raised, and the test wants JAX's wording"
    ),
    r"bridge/module_test.*test_transforms|test_easy_with_stop_gradient": (
        "The test depends on how a float32 sum is rounded"
    ),
    r"test_set_n_cpu_devices": "The number of devices may change after first use, so no error",
}


def cause_of(test: str, reason: str) -> str:
    """The known cause of a failure, or else the class of its exception."""
    for pattern, cause in CAUSES.items():
        if re.search(pattern, f"{test} {reason}"):
            return cause
    return f"Not diagnosed (`{reason.partition(':')[0][:60]}`)"
