"""Sunsu: JAX's programming model for CPUs, in pure Python.

Every name here is imported on first use. So `import sunsu` costs nothing, and a launched script
can still set environment variables such as `JAX_ENABLE_X64` before it imports `jax`.
"""

import importlib
import importlib.util

__version__ = "0.1.0"

_EXPORTS = {
    "engine.debugging.callbacks": "effects_barrier pure_callback",
    "engine.custom.checkpoint": "checkpoint remat",
    "engine.custom.closures": "closure_convert custom_gradient",
    "engine.custom.custom_jvp": "custom_jvp",
    "engine.custom.custom_vjp": "custom_vjp",
    "engine.debugging.progress": "progress",
    "engine.core": "Array",
    "engine.dispatch": "clear_caches jit",
    "engine.dispatch.arrays": """
        block_until_ready copy_to_host_async device_get device_put reshard typeof
    """,
    "engine.dispatch.cache": "RecompilationWarning",
    "engine.dispatch.explanation": "explain",
    "engine.dispatch.passes": "fwd_and_bwd",
    "dtypes": "float0",
    "cli.environment": "print_environment_info",
    "guards": "KeyReuseWarning PurityWarning SideEffectWarning StaleCaptureWarning",
    "numpy.indexing": "ds",
    "engine.dispatch.assembling": """
        device_put_replicated device_put_sharded make_array_from_callback
        make_array_from_process_local_data make_array_from_single_device_arrays
    """,
    "engine.dispatch.pmap": "pmap",
    "engine.spmd.shard_map": "shard_map",
    "engine.base.placement.devices": """
        Device default_backend device_count devices host_count host_id host_ids local_device_count
        local_devices process_count process_index process_indices
    """,
    "engine.base.placement.mesh": "make_mesh set_mesh",
    "engine.base.placement.shardings": "NamedSharding P",
    "engine.base.settings": """
        check_bounds
        check_tracer_leaks checking_leaks config debug_infs debug_key_reuse debug_nans
        default_device default_matmul_precision default_prng_impl disable_jit enable_checks
        enable_custom_prng enable_x64 explain_cache_misses legacy_prng_key log_compiles
        numpy_dtype_promotion numpy_rank_promotion softmax_custom_jvp threefry_partitionable
        transfer_guard transfer_guard_device_to_device transfer_guard_device_to_host
        transfer_guard_host_to_device
    """,
    "storage": "load save",
    "engine.transforms.abstract": """
        ShapeDtypeStruct ensure_compile_time_eval eval_shape make_jaxpr named_call named_scope
    """,
    "engine.transforms.derivatives": "grad jvp linear_transpose linearize value_and_grad vjp",
    "engine.transforms.jacobians": "hessian jacfwd jacobian jacrev",
    "engine.transforms.vmap": "vmap",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted([*_HOMES, "debug", "lax", "nn", "numpy", "random", "scipy", "tree", "tree_util"])

TYPE_CHECKING = False  # Importing `typing` would double the time that the launcher takes to start.
if TYPE_CHECKING:
    from typing import Any


def __getattr__(name: str) -> "Any":
    if name in _HOMES:
        value = getattr(importlib.import_module(f"sunsu.{_HOMES[name]}"), name)
    elif name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"sunsu.{name}"):
        value = importlib.import_module(f"sunsu.{name}")
    else:
        raise AttributeError(f"module 'sunsu' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
