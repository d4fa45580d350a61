"""`call_if`: a call to Python that compiled code makes only when a flag is set, and its uses.

While the flag is clear it costs one branch, so a check can sit in the tightest loop.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, MultiPrimitive, Source, user_source
from sunsu.engine.core.rules import BatchAxis, Batched, Flags
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.reductions import reduce
from sunsu.engine.primitives.shape import with_batch_axis

# These index out of range on purpose, as `nonzero` does to drop what does not fit.
_LIBRARIES = ("sunsu.numpy", "sunsu.lax", "sunsu.scipy", "sunsu.random", "sunsu.nn", "sunsu.image")
_INDEXING_MODULES = (
    "sunsu.numpy.indexing", "sunsu.numpy.updates", "sunsu.numpy.methods", "sunsu.numpy.references",
    "sunsu.lax.slicing", "sunsu.lax.scattering",
)  # fmt: skip
_INDEXING_FUNCTIONS = ("take", "take_along_axis", "put_along_axis")


def any_of(flags: Array) -> Array:
    """Whether any element of a bool array is set."""
    axes = tuple(range(flags.ndim))
    return reduce(flags, axes=axes, operation="bit_or") if axes else flags


def holds_nan(x: Array) -> Array:
    """Whether any element is NaN."""
    return any_of(elementwise.not_equal(x, x))


def _evaluate(
    flag: np.ndarray, *values: np.ndarray, function: Callable[..., None]
) -> list[np.ndarray]:
    if flag:
        function(*values)
    return []


def _batch(axis: BatchAxis, batched: Flags, *args: Array, function: Callable[..., None]) -> Batched:
    flag, *values = (with_batch_axis(*pair, axis.size) for pair in zip(args, batched))
    return call_if(any_of(flag), *values, function=function), ()


# What `function` raises reaches the caller as it is. Under vmap its operands gain leading axes.
call_if: MultiPrimitive = MultiPrimitive(
    "call_if",
    infer=lambda *types, function: [],
    evaluate=_evaluate,
    batch=_batch,
    effects=lambda function: {"debug"},
    holds_programs=True,
)


def _asked_by_a_library() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and (module := frame.f_globals.get("__name__", "")).startswith(
        "sunsu."
    ):
        is_indexing = module in _INDEXING_MODULES or frame.f_code.co_name in _INDEXING_FUNCTIONS
        if module.startswith(_LIBRARIES) and not is_indexing:
            return True
        frame = frame.f_back
    return False


@dataclass(frozen=True)
class OutOfBounds:
    """What `call_if` calls, with some indices and a flag for each that is outside `place`."""

    source: Source
    place: str

    def __call__(self, index: np.ndarray, outside: np.ndarray) -> None:
        first = index[outside][0]
        raise IndexError(f"{self.source}: index {first} is out of bounds for {self.place}.")


def expects_in_bounds(mode: object) -> bool:
    """Whether a user's `mode` leaves open what happens to an index out of range."""
    return mode is None or str(getattr(mode, "name", mode)).lower() == "promise_in_bounds"


def check_index(
    index: ArrayLike, axis: int, size: int, window: int = 1, wraps: bool = True
) -> None:
    """Raise IndexError, whenever this runs, if a window at `index` does not fit along an axis."""
    if _asked_by_a_library():
        return
    is_number = isinstance(index, int | np.integer)
    asked = core.constant(index, dtypes.I64) if is_number else core.as_array(index)
    start = elementwise.cast(asked, dtypes.I64)
    zero, last = core.constant(0, dtypes.I64), core.constant(size - window, dtypes.I64)
    if wraps and asked.type.kind == "i":
        moved = elementwise.add(start, core.constant(size, dtypes.I64))
        start = elementwise.select(elementwise.less(start, zero), moved, start)
    outside = elementwise.bit_or(elementwise.less(start, zero), elementwise.less(last, start))
    place = f"axis {axis} with size {size}" + (f", for a slice of {window}" * (window != 1))
    call_if(any_of(outside), asked, outside, function=OutOfBounds(user_source(), place))
