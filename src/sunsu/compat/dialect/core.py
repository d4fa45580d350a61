"""`jax.core`, `jax.extend.core` and `jax._src.core`: types and programs. `traces` has the rest."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sunsu.compat.dialect.traces import StandsFor
from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.errors import InconclusiveDimensionOperation, JaxprTypeError
from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.base.sizes import is_symbolic_dim, max_dim, min_dim
from sunsu.engine.core import ArrayType, Atom, DType, DTypeLike, Params, Var, type_of
from sunsu.engine.core.types import ManualAxisType
from sunsu.engine.transforms.abstract import ensure_compile_time_eval
from sunsu.lax.directives import TOKEN, create_token
from sunsu.lax.primitives.jaxprs import (
    DebugInfo,
    Jaxpr,
    JaxprEqn,
    Literal,
    eval_jaxpr,
    jaxpr_as_fun,
)
from sunsu.lax.primitives.vocabulary import Primitive

__all__ = [
    "Atom", "DebugInfo", "InconclusiveDimensionOperation", "Literal", "Primitive",
    "ensure_compile_time_eval", "eval_jaxpr", "is_symbolic_dim", "jaxpr_as_fun", "max_dim",
    "min_dim",
]  # fmt: skip

AbstractValue = ArrayType
ClosedJaxpr = Jaxpr
Effects = frozenset[Hashable]
ParamDict = Params
Value = object
array_types = {np.ndarray, *(each.type for each in dtypes.KINDS if isinstance(each, np.dtype))}
get_aval = shaped_abstractify = typeof = type_of
new_jaxpr_eqn = JaxprEqn
no_effects: Effects = frozenset()
pytype_aval_mappings: dict[type, Callable[[object], ArrayType]] = {np.ndarray: type_of}


class ShapedArray(metaclass=StandsFor):
    """`ArrayType`, built from JAX's arguments."""

    engine_class = ArrayType

    def __new__(
        cls,
        shape: Sequence[int],
        dtype: DTypeLike,
        weak_type: bool = False,
        sharding: Sharding | None = None,
        manual_axis_type: ManualAxisType | None = None,
        **placement: object,
    ) -> Any:
        varying = (manual_axis_type or ManualAxisType()).varying
        made = ArrayType(tuple(shape), dtypes.canonicalize_dtype(dtype), weak_type, varying)
        return made.on(sharding)


class _OfTokens(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return (getattr(instance, "type", None) if cls is Token else instance) is TOKEN

    def __call__(cls, buffer: object = None) -> object:
        return create_token() if cls is Token else TOKEN


class Token(metaclass=_OfTokens):
    """What `lax.create_token` gives."""


class AbstractToken(metaclass=_OfTokens):
    """The type of a token."""


class Effect:
    """A base class for the members of a primitive's set of effects."""


class _AllowedEffects:
    """The types of effects that may be in a loop or a branch. Here any may, registered or not."""

    def add_type(self, effect_type: type[Effect]) -> None:
        pass

    def contains(self, effect: Effect) -> bool:
        return True

    def filter_in(self, effects: Iterable[Effect]) -> list[Effect]:
        return list(effects)

    def filter_not_in(self, effects: Iterable[Effect]) -> list[Effect]:
        return []


control_flow_allowed_effects = _AllowedEffects()


class DropVar(Var):
    """A result that nothing reads. A traced program has ordinary variables for those."""

    __slots__ = ()


def gensym() -> type[Var]:
    """A function that makes a new variable of a given type."""
    return Var


def mapped_aval(size: int, axis: int | None, aval: ArrayType) -> ArrayType:
    """The type of one example of a batch that lies along `axis`."""
    if axis is None:
        return aval
    return aval.with_shape(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ArrayType) -> ArrayType:
    """The type of `size` examples that are stacked along `axis`."""
    if axis is None:
        return aval
    return aval.with_shape((*aval.shape[:axis], size, *aval.shape[axis:]))


def primal_dtype_to_tangent_dtype(primal_dtype: DTypeLike) -> DType:
    """The dtype itself if it is inexact, and otherwise float0."""
    is_extended = isinstance(primal_dtype, dtypes.ExtendedDType)
    return ArrayType((), primal_dtype if is_extended else np.dtype(primal_dtype)).tangent().dtype


def valid_jaxtype(x: object) -> bool:
    """Whether `x` can be an operand."""
    try:
        return isinstance(x, core.Array | np.ndarray | np.generic | int | float | complex) and bool(
            type_of(x)
        )
    except TypeError:
        return False


def concrete_or_error(
    force: Callable[..., object] | None, val: object, context: str = ""
) -> object:
    """`force(val)`, or an error that gives `context` if the value is not known yet."""
    value = core.concrete_value(val, context.rstrip(". ") or "This operation")
    return value if force is None else force(value)


def jaxprs_in_params(params: Params) -> Iterator[Jaxpr]:
    """The programs among an equation's parameters."""
    for param in params.values():
        group: Iterable[object] = param if isinstance(param, tuple) else (param,)
        yield from (each for each in group if isinstance(each, Jaxpr))


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The programs that the equations of `jaxpr` hold, one level down."""
    for equation in jaxpr.eqns:
        yield from jaxprs_in_params(equation.params)


def check_jaxpr(jaxpr: Jaxpr) -> None:
    """Raise `JaxprTypeError` unless variables are defined once, before use, with right types."""
    defined: set[Atom] = set(jaxpr.all_invars)

    def check_defined(atoms: Sequence[Atom], reader: object) -> None:
        if not all(atom in defined or isinstance(atom, core.Literal) for atom in atoms):
            raise JaxprTypeError(f"{reader} reads a variable that is not defined, in\n{jaxpr}")

    for equation in jaxpr.eqns:
        primitive, declared = equation.primitive, [var.type for var in equation.outvars]
        check_defined(equation.invars, primitive)
        for inner in jaxprs_in_params(equation.params):
            check_jaxpr(inner)
        try:
            found, _ = primitive.abstract_eval(
                *(x.type for x in equation.invars), **equation.params
            )
        except (TypeError, ValueError) as error:
            raise JaxprTypeError(f"{error}\nThat is about {primitive}, in\n{jaxpr}") from error
        types = primitive.listed(found)
        if len(types) != len(declared) or not all(map(ArrayType.matches, types, declared)):
            raise JaxprTypeError(f"{primitive} gives {types}, not {declared}, in\n{jaxpr}")
        if not defined.isdisjoint(equation.outvars):
            raise JaxprTypeError(f"{primitive} assigns a variable again, in\n{jaxpr}")
        defined.update(equation.outvars)
    check_defined(jaxpr.outvars, "The result")
