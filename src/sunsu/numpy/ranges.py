"""Evenly spaced values, and grids of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import as_size, is_symbolic_dim, max_dim, step_count
from sunsu.engine.core import Array, ArrayLike, DType, DTypeLike, concrete_value
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement
from sunsu.numpy.arithmetic import power, sign
from sunsu.numpy.creation import array, asarray, astype
from sunsu.numpy.joining import concatenate, stack
from sunsu.numpy.maths import floor, log10
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    as_shape,
    converted,
    exact,
    like,
    operand,
    requested_dtype,
    static_int,
    widened,
)
from sunsu.numpy.shapes import broadcast_arrays, expand_dims, moveaxis, with_rank


def _known_number(value: object) -> Any:
    if value is None or type(value) in (int, float) or is_symbolic_dim(value):
        return value
    number = np.asarray(concrete_value(value, "arange, whose arguments decide a shape,"))
    if number.ndim or number.dtype not in dtypes.KINDS:
        error = ValueError if number.ndim else TypeError
        raise error(f"arange needs scalar numbers, got {value!r}.")
    if number.dtype.kind == "c":
        raise ValueError(f"arange needs real numbers, as complex ones have no order: {value!r}.")
    return number[()] if number.dtype.kind == "f" else number.item()


def arange(
    start: ArrayLike, stop: ArrayLike | None = None, step: ArrayLike | None = None,
    dtype: DTypeLike | None = None, *, device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Values from `start` up to, but not including, `stop`, in steps of `step`."""
    if device is not None or out_sharding is not None:
        return asarray(arange(start, stop, step, dtype), device=device, out_sharding=out_sharding)
    first, last, stride = map(_known_number, (start, stop, step))
    given = [each for each in (start, stop, step) if each is not None]
    dtype = dtypes.result_type(*given) if dtype is None else requested_dtype("arange", dtype)
    if last is None:
        first, last = 0, first
    if first == 0 and stride in (None, 1):
        return layout.iota(dtype=dtype, size=max_dim(0, math.ceil(last)))
    if any(map(is_symbolic_dim, (first, last, stride))):
        first, last, stride = map(as_size, (first, last, 1 if stride is None else stride))
        steps = layout.iota(dtype=dtype, size=step_count(first, last, stride))
        return steps * astype(stride, dtype) + astype(first, dtype)
    if dtypes.KINDS[dtype] in "iu" and all(type(x) is int for x in (first, last, stride or 1)):
        values = range(first, last, 1 if stride is None else stride)
        ends = (*values[:1], *values[-1:])
        if dtype == dtypes.I32 and not all(-(2**31) <= each < 2**31 for each in ends):
            raise OverflowError(f"The values of {values} do not fit in int32. Set jax_enable_x64.")
        steps = layout.iota(dtype=dtype, size=len(values)) * astype(values.step, dtype)
        return steps + astype(first, dtype)
    if dtypes.KINDS[dtype] != "f":
        return asarray(np.arange(first, last, stride, dtype=dtype))
    # NumPy would round the step to a narrow float once, and then repeat that error.
    stride = 1 if stride is None else stride
    count = math.ceil((last - first) / stride)
    return asarray(float(first) + float(stride) * np.arange(count), dtype)


def _endpoints(
    name: str, start: ArrayLike, stop: ArrayLike, dtype: DTypeLike | None
) -> tuple[Array, Array, DType]:
    """The two ends, broadcast together in the dtype to work in, and the dtype of the result.

    That has at least 32 bits, and 64 for integers, which rounding down would take one too low.
    """
    ends = exact(name, start), exact(name, stop)
    if dtype is None:
        dtype = dtypes.inexact_dtype(dtypes.result_type(*ends))
    dtype = requested_dtype(name, dtype)
    whole = dtypes.KINDS[dtype] not in "fc"
    low, high = broadcast_arrays(
        *[converted(x, dtypes.F64) if whole else widened(astype(x, dtype)) for x in ends]
    )
    return low, high, dtype


def _spaced(low: Array, high: Array, num: int, endpoint: bool, whole: bool = False) -> Array:
    """Evenly spaced values along a new first axis. `whole` keeps whole numbers among them exact."""
    num = static_int(num, "The number of samples")
    if num < 0:
        raise ValueError(f"The number of samples must not be negative, got {num}.")
    if num in (0, 1):
        return layout.broadcast_to(low, (num, *low.shape))
    intervals, shape = num - 1 if endpoint else num, (num, *low.shape)
    counts = layout.iota_along(dtypes.real_dtype(low.dtype), shape, 0)
    low, high = low[None], high[None]
    if whole:
        values = low + (high - low) * counts / intervals
    else:
        fraction = converted(counts / intervals, low.dtype)
        values = low * (1 - fraction) + high * fraction
    return _with_ends(values, low, high, endpoint)


def _with_ends(values: Array, low: Array, high: Array, endpoint: bool) -> Array:
    positions = layout.iota_along(dtypes.I32, values.shape, 0)
    if endpoint:
        values = elementwise.select(positions == values.shape[0] - 1, high, values)
    return elementwise.select(positions == 0, low, values)


@standard_modes(promoted=("start", "stop"))
def linspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, retstep: bool = False,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: Placement = None,
) -> Any:  # fmt: skip
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing."""
    low, high, dtype = _endpoints("linspace", start, stop, dtype)
    whole = dtypes.KINDS[dtype] in "iu"
    values = _spaced(low, high, num, endpoint, whole)
    intervals = values.shape[0] - bool(endpoint)
    values = astype(moveaxis(floor(values) if whole else values, 0, axis), dtype, device=device)
    if not retstep:
        return values
    step = (high - low) / intervals if intervals > 0 else np.nan
    return values, astype(step, dtypes.inexact_dtype(dtype))


@standard_modes(promoted=("start", "stop"))
def logspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: Placement = None,
) -> Array:  # fmt: skip
    """Powers of `base` whose exponents are evenly spaced from `start` to `stop`."""
    low, high, dtype = _endpoints("logspace", start, stop, dtype)
    bases = exact("logspace", base)
    working = dtypes.complex_dtype(low.dtype) if bases.type.kind == "c" else low.dtype
    low, high, bases = broadcast_arrays(*(converted(x, working) for x in (low, high, bases)))
    values = power(bases[None], _spaced(low, high, num, endpoint, dtypes.KINDS[dtype] in "iu"))
    return astype(moveaxis(values, 0, axis), dtype, device=device)


@standard_modes(promoted=("start", "stop"))
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: Placement = None,
) -> Array:  # fmt: skip
    """Values from `start` to `stop`, each a constant multiple of the one before."""
    low, high, dtype = _endpoints("geomspace", start, stop, dtype)
    if low.type.kind == "f":  # The rounding of a logarithm grows with the size of the number.
        low, high = converted(low, dtypes.F64), converted(high, dtypes.F64)
    direction, whole = sign(low), dtypes.KINDS[dtype] in "iu"
    exponents = _spaced(log10(low / direction), log10(high / direction), num, endpoint, whole)
    values = direction[None] * power(like(exponents, 10), exponents)
    if whole:  # Logarithms round, and a whole number must not be cut to the one below.
        values = values * (1 + 2.0**-46)
    values = _with_ends(values, low, high, endpoint)
    return astype(moveaxis(values, 0, axis), dtype, device=device)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index vectors, each along its own axis, which together select a whole block."""
    vectors = [operand("ix_", each) for each in args]
    if any(each.ndim != 1 for each in vectors):
        raise ValueError(f"ix_ needs vectors, got shapes {[each.shape for each in vectors]}.")
    if any(each.type.kind == "b" for each in vectors):
        raise NotImplementedError("ix_ does not support masks. Pass their flatnonzero.")
    return tuple(_along_axes([x if x.size else astype(x, int) for x in vectors]))


def _along_axes(vectors: Sequence[Array]) -> list[Array]:
    axes = range(len(vectors))
    return [expand_dims(x, [k for k in axes if k != axis]) for axis, x in enumerate(vectors)]


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Array]:
    """Coordinate arrays from coordinate vectors. 'xy' indexing swaps the first two axes."""
    vectors = [operand("meshgrid", each) for each in xi]
    if not copy or indexing not in ("xy", "ij") or any(each.ndim != 1 for each in vectors):
        raise ValueError("meshgrid needs vectors, copy=True, and indexing 'xy' or 'ij'.")
    order = list(range(len(vectors)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    grids = _along_axes([vectors[axis] for axis in order])
    grids = [grids[axis] for axis in order]
    return grids if sparse else broadcast_arrays(*grids)


def indices(dimensions: Sequence[int], dtype: DTypeLike | None = None, sparse: bool = False) -> Any:
    """For each axis of a shape, the position along it of every element."""
    vectors = [arange(size, dtype=dtype) for size in as_shape("indices", dimensions)]
    grids = meshgrid(*vectors, sparse=sparse, indexing="ij")
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else array([], int if dtype is None else dtype)


def _from_slice(item: slice) -> Array:
    """The values that a slice stands for. An imaginary step is a number of points."""
    start, stop, step = (
        concrete_value(x, "A grid's slice") for x in (item.start, item.stop, item.step)
    )
    start, step = 0 if start is None else start, 1 if step is None else step
    if np.iscomplexobj(step):
        return linspace(start, stop, int(abs(step)))
    return arange(start, stop, step)


class Grid:
    """Indexed with slices, gives their `meshgrid`: `mgrid` is dense, and `ogrid` is sparse."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    @standard_modes()
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _from_slice(key)
        vectors = list(map(_from_slice, key))
        if not vectors:
            return [] if self.sparse else arange(0)
        dtype = dtypes.result_type(*vectors)
        grids = meshgrid(*[astype(x, dtype) for x in vectors], sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


class Joiner:
    """Indexed with arrays and slices, joins them: `r_` along the first axis, `c_` as columns.

    A leading string 'axis,rank,position' sets the axis, the least rank, and where the axes of a
    smaller operand go. 'r' and 'c' make a vector result a row or a column.
    """

    def __init__(self, *defaults: int) -> None:
        self.defaults = defaults

    def _options(self, directive: str) -> tuple[int, ...]:
        if directive in ("", "r", "c"):
            return self.defaults
        try:
            given = tuple(map(int, directive.split(",")))
        except ValueError:
            given = ()
        if not 0 < len(given) <= 3:
            raise ValueError(f"Cannot read {directive!r}: write 'r', 'c' or up to three integers.")
        return given + self.defaults[len(given) :]

    def __getitem__(self, key: object) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = str(items.pop(0)) if items and isinstance(items[0], str) else ""
        axis, rank, position = self._options(directive)
        parts = []
        for item in items:
            if isinstance(item, str):
                raise ValueError("A string directive must come first in the index.")
            x = with_rank(_from_slice(item) if isinstance(item, slice) else asarray(item), 1)
            added = max(rank - x.ndim, 0)
            before = position % (added + 1)
            parts.append(x.reshape((1,) * before + x.shape + (1,) * (added - before)))
        result = concatenate(parts, axis)
        if directive in ("r", "c") and result.ndim == 1:
            return result[None] if directive == "r" else result[:, None]
        return result

    def __len__(self) -> int:
        return 0


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)
