"""Names for the features that Sunsu lacks. Declaring is free, and use is checked.

A library may import, subclass, test for, decorate with or register any of these for a feature that
its user never calls. Only running that feature raises. No other name exists, so `hasattr` tells
the truth about the rest.
"""

import functools
from typing import NamedTuple


class Feature(NamedTuple):
    """Why a module's names do not work, and lists of them. `A.b` is an attribute of the class `A`.

    Attributes:
        callables: functions and classes. They raise when called, and so do their subclasses.
        operations: classes whose instances can be made, and raise when they are applied.
        decorators: they give a function that raises when it is called.
        registrations: they accept anything. The values that they describe stay invalid arguments.
        tables: dictionaries of rules for an object that is never made.
    """

    why: str
    callables: str = ""
    operations: str = ""
    decorators: str = ""
    registrations: str = ""
    tables: str = ""


_KERNELS = "there are no accelerators, so use only what jax.pallas itself has"
_XLA = "there is no XLA"
_MLIR = "there is no MLIR. Register mlir.lower_fun(function), and use pure_callback inside it"
_REMOTE = "there are no remote hosts to run Python on"

_MLIR_NAMES = Feature(
    _MLIR,
    "LoweringRuleContext ModuleContext aval_to_ir_type dtype_to_ir_type emit_python_callback "
    "ir_constant",
)
_TPU = Feature(_KERNELS, "CompilerParams PrefetchScalarGridSpec VMEM")
_PXLA = Feature(
    _XLA, "MeshComputation global_avals_to_results_handler", tables="global_result_handlers"
)

DECLARED: dict[str, Feature] = {
    "jax._src.interpreters.mlir": _MLIR_NAMES,
    "jax._src.interpreters.pxla": _PXLA,
    "jax._src.literals": Feature(
        "a constant of a jaxpr is an array", "TypedComplex TypedFloat TypedInt TypedNdArray"
    ),
    "jax._src.numpy.vectorize": Feature(
        "use jax.numpy.vectorize",
        "_apply_excluded _check_output_dims _parse_gufunc_signature _parse_input_dimensions",
    ),
    "jax._src.random.philox4x32": Feature(
        "use jax.random",
        "philox4x32_fold_in philox4x32_random_bits philox4x32_raw_bits philox4x32_seed "
        "philox4x32_split",
    ),
    "jax._src.random.threefry2x32": Feature(
        "use jax.random",
        "threefry_fold_in threefry_random_bits threefry_raw_bits threefry_seed threefry_split",
    ),
    "jax.experimental.array_serialization.serialization": Feature(
        "use Orbax or sunsu.save",
        "GlobalAsyncCheckpointManager GlobalAsyncCheckpointManagerBase get_tensorstore_spec",
    ),
    "jax.experimental.colocated_python": Feature(
        _REMOTE, "colocated_cpu_devices", decorators="colocated_python colocated_python_class"
    ),
    "jax.experimental.colocated_python.func": Feature(_REMOTE),
    "jax.experimental.colocated_python.serialization": Feature(_REMOTE, "DeviceList"),
    "jax.experimental.hijax": Feature(
        "a HiType is immutable. Use HiPrim, and a Ref for state",
        "MutableHiType",
        operations="HiPrimitive",
    ),
    "jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_kernel": Feature(
        _KERNELS, "SegmentIds make_splash_mha"
    ),
    "jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_mask": Feature(
        _KERNELS, "CausalMask MultiHeadMask NumpyMask"
    ),
    "jax.experimental.pallas.tpu": _TPU,
    "jax.experimental.pallas.triton": Feature(_KERNELS, "CompilerParams atomic_add load store"),
    "jax.extend.ifrt_programs": Feature(_XLA, "ifrt_programs"),
    "jax.ffi": Feature(
        f"{_XLA} to call foreign code. Use pure_callback",
        "ffi_call ffi_lowering include_dir",
        registrations="pycapsule register_ffi_target register_ffi_type",
    ),
    "jax.interpreters.mlir": _MLIR_NAMES,
    "jax.interpreters.pxla": _PXLA,
    "jax.lax": Feature("only accelerators have this collective", "ragged_all_to_all"),
    "jax.pallas.tpu": _TPU,
    "jax.sharding": Feature(
        f"{_XLA}, whose partitioner would leave a reduction for later", "UnreducedKind"
    ),
}


def names_in(module: str) -> dict[str, str]:
    """The kind of each name that is declared in `module`, a class's attributes included."""
    feature = DECLARED.get(module, Feature(""))
    return {name: kind for kind in Feature._fields[1:] for name in getattr(feature, kind).split()}


@functools.cache
def stand_in(module: str, name: str) -> object | None:
    """The object that is declared under this name, or None."""
    kinds = names_in(module)
    members = [each.partition(".")[2] for each in kinds if each.startswith(f"{name}.")]
    if name not in kinds and not members:
        return None
    message = f"{module}.{name} is not available in Sunsu: {DECLARED[module].why}."

    def refuse(*args: object, **keywords: object) -> None:
        raise NotImplementedError(message)

    def accept(*args: object, **keywords: object) -> None:
        return None

    def decorate(function: type, *args: object, **keywords: object) -> object:
        return functools.wraps(function, updated=())(lambda *args, **keywords: refuse())

    attributes: dict[str, object] = {each: stand_in(module, f"{name}.{each}") for each in members}
    attributes |= {"__module__": module, "__slots__": ()}
    match kinds.get(name):
        case "decorators":
            return decorate
        case "registrations":
            return accept
        case "tables":
            return {}
        case "operations":
            return type(name, (), {**attributes, "__init__": accept, "bind": refuse})
    return type(name, (), {**attributes, "__new__": refuse})
