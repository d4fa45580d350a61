"""Why tests fail. A failure goes to the first pattern that is found in "<test> <error>"."""

import re

CAUSES = {
    r"log1mexp_agrees|gaussian_euclidean_dim_2|IRMHTest|test_dist_pytree.Circulant": (
        "The test allows less error than float32 rounding gives"
    ),
    r"TransformedTest::test_prob_.*Arrays are not equal": (
        "The test wants the same last bit from compiled and eager code"
    ),
    r"test_logdiffexp_grads": "A float32 finite difference misses the test's tolerance",
    r"hlo_equivalence|as_hlo_text": "The test reads XLA's HLO text",
    r"test_micro\w*_profiling": "The test reads the files of XLA's profiler",
    r"override_named_call": "Equations do not carry the names of `named_scope`",
    r"cond_passthrough_error": "The right error is raised, and the test wants JAX's wording",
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
