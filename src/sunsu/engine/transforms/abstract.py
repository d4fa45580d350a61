"""Looking at a function without running it: the types of its results."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.placement.layouts import Format
from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import Array, DType, DTypeLike, Params, Primitive, PyTree, user_source
from sunsu.engine.core.inspections import inspections
from sunsu.engine.core.references import AbstractRef, argument_type
from sunsu.engine.core.trace import EAGER, Trace, Tracer
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.core.types import ArrayType, ManualAxisType
from sunsu.engine.transforms.functions import (
    F,
    Function,
    Traced,
    argument_names,
    check_callable,
    stage_function,
)


class ShapeDtypeStruct:
    """The shape and dtype of an array, without its values."""

    __slots__ = ("dtype", "is_ref", "manual_axis_type", "shape", "sharding", "weak_type")
    shape: tuple[int, ...]
    dtype: DType
    sharding: Any
    weak_type: bool
    is_ref: bool
    manual_axis_type: ManualAxisType | None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike | dtypes.ExtendedDType,
        *,
        sharding: object = None,
        weak_type: bool = False,
        manual_axis_type: ManualAxisType | None = None,
        is_ref: bool = False,
    ) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct: dtype must be specified.")
        if not isinstance(manual_axis_type, ManualAxisType | None):
            raise TypeError(f"manual_axis_type must be a ManualAxisType, not {manual_axis_type!r}.")
        self.shape = tuple(shape)
        self.dtype = dtype if isinstance(dtype, dtypes.ExtendedDType) else np.dtype(dtype)
        self.sharding = sharding.sharding if isinstance(sharding, Format) else sharding
        self.weak_type, self.manual_axis_type, self.is_ref = weak_type, manual_axis_type, is_ref

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        newer = {"is_ref": False, "manual_axis_type": None}  # Older pickles lack these.
        for name, value in (newer | state[1]).items():
            setattr(self, name, value)

    @classmethod
    def like(cls, x: object) -> "ShapeDtypeStruct":
        """The shape, dtype, weakness and explicit sharding of an array, a scalar or a type."""
        found = core.type_of(x)
        sharding = None if found.sharding.mesh.empty else found.sharding
        return cls(found.shape, found.dtype, sharding=sharding, weak_type=found.weak)

    def update(self, **changes: Any) -> "ShapeDtypeStruct":
        """A copy with some attributes replaced."""
        return ShapeDtypeStruct(**{name: getattr(self, name) for name in self.__slots__} | changes)

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object: this shape has no axes.")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and _fields(self) == _fields(other)

    def __hash__(self) -> int:
        return hash(_fields(self))

    def __repr__(self) -> str:
        extras = "" if self.sharding is None else f", sharding={self.sharding}"
        extras += ", weak_type=True" if self.weak_type else ""
        extras += ", is_ref=True" if self.is_ref else ""
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype.name}{extras})"


_fields = operator.attrgetter(*ShapeDtypeStruct.__slots__)


def stage_on_types(
    function: Function,
    args: Sequence[PyTree],
    kwargs: dict[str, PyTree],
    transformation: str,
    static: dict[int | str, object] | None = None,
) -> Traced:
    """Stage `function` on arguments of which only shapes and dtypes are read."""
    check_callable(function, transformation)
    dynamic = tuple(None if static and at in static else arg for at, arg in enumerate(args))
    leaves, tree = tree_flatten((dynamic, kwargs))
    types: list[ArrayType | AbstractRef] = []
    for leaf in leaves:
        try:
            types.append(argument_type(leaf))
        except TypeError:
            raise TypeError(
                f"{user_source()}: {transformation} needs a shape and a dtype for the argument "
                f"{argument_names(function, tree)[len(types)]}, but {leaf!r:.80} is not a valid "
                "JAX type. Close over the value instead."
            ) from None
    return stage_function(function, tree, types, transformation, static)


def result_shapes(traced: Traced) -> PyTree:
    """What a staged function returns, with a `ShapeDtypeStruct` for each array."""
    return traced.out_tree.unflatten(map(ShapeDtypeStruct.like, traced.program.output_types))


@short_tracebacks
def eval_shape(fun: Function, *args: PyTree, **kwargs: PyTree) -> PyTree:
    """The result of `fun`, with a `ShapeDtypeStruct` for each array. Nothing is computed.

    The arguments may be `ShapeDtypeStruct`s too. Every one is traced, so close over those that must
    stay Python values.

    Example:
        >>> huge = sunsu.ShapeDtypeStruct((10**6, 10**6), jnp.float32)
        >>> sunsu.eval_shape(lambda x: x.sum(0), huge).shape
        (1000000,)
    """
    return result_shapes(stage_on_types(fun, args, kwargs, "eval_shape"))


class named_scope(contextlib.ContextDecorator):  # noqa: N801
    """Label a block or a function. Equations carry source lines instead, so it changes nothing."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"The name of a named_scope must be a string, not {name!r}.")

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        return None


def named_call(fun: F, *, name: str | None = None) -> F:
    """`fun` inside a `named_scope`."""
    return named_scope(name or "")(fun)


class FoldingTrace(Trace):
    """Computes at once whatever has concrete operands and no effects."""

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        waits = primitive.effects is not None or any(isinstance(arg, Tracer) for arg in args)
        trace = self.parent if waits else EAGER
        if not waits and inspections.arrays is not None:
            inspections.arrays.update(map(id, args))
        with core.use_trace(trace):
            return trace.process(primitive, args, params)


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Inside this block, operations on concrete arrays are computed even under `jit`."""
    with FoldingTrace():
        yield
