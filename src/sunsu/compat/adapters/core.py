"""`jax.core`, `jax.extend.core` and `jax._src.core`: types, tracers and programs."""

from collections.abc import Sequence
from typing import Any

from sunsu.compat.adapters.primitive import Primitive, find_top_trace, mapped_aval, unmapped_aval
from sunsu.engine.base import dtypes
from sunsu.engine.core import (
    EAGER,
    ArrayType,
    Atom,
    Literal,
    Trace,
    Tracer,
    Var,
    current,
    type_of,
    use_trace,
)
from sunsu.engine.transforms.abstract import ensure_compile_time_eval
from sunsu.engine.transforms.jaxpr import (
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    eval_jaxpr,
    jaxpr_as_fun,
    jaxprs_in_params,
    subjaxprs,
)

__all__ = [
    "AbstractValue", "Atom", "ClosedJaxpr", "Effect", "Jaxpr", "JaxprEqn", "Literal", "Primitive",
    "ShapedArray", "Trace", "Tracer", "Var", "ensure_compile_time_eval", "eval_context",
    "eval_jaxpr", "find_top_trace", "get_aval", "get_opaque_trace_state", "jaxpr_as_fun",
    "jaxprs_in_params", "mapped_aval", "subjaxprs", "trace_state_clean", "unmapped_aval",
]  # fmt: skip

AbstractValue = ArrayType
get_aval = type_of


class _AnyArrayType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ArrayType)


class ShapedArray(metaclass=_AnyArrayType):
    """`ArrayType`, built from JAX's arguments. A type says nothing of where its values are."""

    def __new__(
        cls, shape: Sequence[int], dtype: Any, weak_type: bool = False, *, sharding: Any = None
    ) -> Any:
        return ArrayType(tuple(shape), dtypes.canonicalize_dtype(dtype), weak_type)


class Effect:
    """A base class for the members of a primitive's set of effects."""


def get_opaque_trace_state(convention: Any = None) -> object:
    """A value that equals another only if both were taken under the same trace."""
    trace = current.trace
    # A library may keep it for ever, so it must not hold on to the trace and its equations.
    return vars(trace).get("identity") or vars(trace).setdefault("identity", _TraceIdentity(trace))


class _TraceIdentity:
    def __init__(self, trace: Trace) -> None:
        self.name = "eager" if trace is EAGER else trace.name

    def __deepcopy__(self, memo: Any) -> "_TraceIdentity":
        return self

    def __repr__(self) -> str:
        return f"OpaqueTraceState({self.name})"


def trace_state_clean() -> bool:
    """Whether no transformation is running on this thread."""
    return current.trace is EAGER


def eval_context() -> use_trace:
    """Inside this `with` block, operations are computed at once, whatever is being traced."""
    return use_trace(EAGER)
