# The names of `sunsu`, for type checkers and for `lazy_loader`, which imports each on first use.
# ruff: noqa: I001

from . import (
    ad as ad,
    ad_checkpoint as ad_checkpoint,
    avals as avals,
    checkpoint_policies as checkpoint_policies,
    compat as compat,
    custom_batching as custom_batching,
    custom_derivatives as custom_derivatives,
    debug as debug,
    distributed as distributed,
    dlpack as dlpack,
    dtypes as dtypes,
    errors as errors,
    example_libraries as example_libraries,
    experimental as experimental,
    export as export,
    flatten_util as flatten_util,
    guards as guards,
    image as image,
    lax as lax,
    memory as memory,
    nn as nn,
    numpy as numpy,
    ops as ops,
    optim as optim,
    pallas as pallas,
    profiler as profiler,
    random as random,
    ref as ref,
    scipy as scipy,
    sharding as sharding,
    stages as stages,
    storage as storage,
    test_util as test_util,
    tree as tree,
    tree_util as tree_util,
    typing as typing,
)
from .cli.environment import print_environment_info as print_environment_info
from .dtypes import float0 as float0
from .engine.base.placement.devices import (
    Device as Device,
    default_backend as default_backend,
    device_count as device_count,
    devices as devices,
    host_count as host_count,
    host_id as host_id,
    host_ids as host_ids,
    local_device_count as local_device_count,
    local_devices as local_devices,
    process_count as process_count,
    process_index as process_index,
    process_indices as process_indices,
)
from .engine.base.placement.mesh import (
    get_abstract_mesh as get_abstract_mesh,
    get_mesh as get_mesh,
    make_mesh as make_mesh,
    set_mesh as set_mesh,
)
from .engine.base.placement.shardings import NamedSharding as NamedSharding, P as P
from .engine.base.settings import (
    allow_f16_reductions as allow_f16_reductions,
    array_garbage_collection_guard as array_garbage_collection_guard,
    auto_pcast as auto_pcast,
    check_bounds as check_bounds,
    check_tracer_leaks as check_tracer_leaks,
    checking_leaks as checking_leaks,
    config as config,
    debug_infs as debug_infs,
    debug_key_reuse as debug_key_reuse,
    debug_nans as debug_nans,
    default_device as default_device,
    default_matmul_precision as default_matmul_precision,
    default_prng_impl as default_prng_impl,
    disable_jit as disable_jit,
    enable_checks as enable_checks,
    enable_custom_prng as enable_custom_prng,
    enable_x64 as enable_x64,
    explain_cache_misses as explain_cache_misses,
    jax2tf_associative_scan_reductions as jax2tf_associative_scan_reductions,
    legacy_prng_key as legacy_prng_key,
    log_compiles as log_compiles,
    make_user_context as make_user_context,
    no_execution as no_execution,
    no_tracing as no_tracing,
    numpy_dtype_promotion as numpy_dtype_promotion,
    numpy_rank_promotion as numpy_rank_promotion,
    remove_size_one_mesh_axis_from_type as remove_size_one_mesh_axis_from_type,
    softmax_custom_jvp as softmax_custom_jvp,
    thread_guard as thread_guard,
    threefry_partitionable as threefry_partitionable,
    transfer_guard as transfer_guard,
    transfer_guard_device_to_device as transfer_guard_device_to_device,
    transfer_guard_device_to_host as transfer_guard_device_to_host,
    transfer_guard_host_to_device as transfer_guard_host_to_device,
)
from .engine.core import Array as Array
from .engine.core.concrete import Shard as Shard, _unpickle_array as _unpickle_array
from .engine.custom.checkpoint import checkpoint as checkpoint, remat as remat
from .engine.custom.closures import (
    closure_convert as closure_convert,
    custom_gradient as custom_gradient,
)
from .engine.custom.custom_jvp import custom_jvp as custom_jvp
from .engine.custom.custom_vjp import custom_vjp as custom_vjp
from .engine.debugging.callbacks import (
    effects_barrier as effects_barrier,
    pure_callback as pure_callback,
)
from .engine.debugging.progress import progress as progress
from .engine.dispatch import clear_caches as clear_caches, jit as jit
from .engine.dispatch.arrays import (
    block_until_ready as block_until_ready,
    copy_to_host_async as copy_to_host_async,
    device_get as device_get,
    device_put as device_put,
    live_arrays as live_arrays,
    reshard as reshard,
    typeof as typeof,
)
from .engine.dispatch.assembling import (
    device_put_replicated as device_put_replicated,
    device_put_sharded as device_put_sharded,
    make_array_from_callback as make_array_from_callback,
    make_array_from_process_local_data as make_array_from_process_local_data,
    make_array_from_single_device_arrays as make_array_from_single_device_arrays,
)
from .engine.dispatch.retracing import RecompilationWarning as RecompilationWarning
from .engine.dispatch.explanation import explain as explain
from .engine.dispatch.hints import (
    CompilerEffortLevel as CompilerEffortLevel,
    Inline as Inline,
    execution_options as execution_options,
)
from .engine.dispatch.passes import fwd_and_bwd as fwd_and_bwd
from .engine.dispatch.pmap import pmap as pmap
from .engine.spmd.shard_map import shard_map as shard_map, smap as smap
from .engine.transforms.abstract import (
    ShapeDtypeStruct as ShapeDtypeStruct,
    ensure_compile_time_eval as ensure_compile_time_eval,
    eval_shape as eval_shape,
    named_call as named_call,
    named_scope as named_scope,
)
from .engine.transforms.derivatives import (
    grad as grad,
    jvp as jvp,
    linear_transpose as linear_transpose,
    linearize as linearize,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from .engine.transforms.jacobians import (
    hessian as hessian,
    jacfwd as jacfwd,
    jacobian as jacobian,
    jacrev as jacrev,
)
from .engine.transforms.vmap import vmap as vmap
from .guards import (
    KeyReuseWarning as KeyReuseWarning,
    PurityWarning as PurityWarning,
    SideEffectWarning as SideEffectWarning,
    StaleCaptureWarning as StaleCaptureWarning,
)
from .lax.primitives.jaxprs import make_jaxpr as make_jaxpr
from .numpy.indexing import ds as ds
from .ref import (
    Ref as Ref,
    empty_ref as empty_ref,
    free_ref as free_ref,
    freeze as freeze,
    new_ref as new_ref,
)
from .sharding import use_abstract_mesh as use_abstract_mesh
from .storage import load as load, save as save

__version__: str
