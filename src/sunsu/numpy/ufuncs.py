"""`ufunc`: an elementwise function that can also reduce, accumulate and update."""

import math
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, PyTree
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.cumulative import cumulative
from sunsu.engine.transforms.abstract import eval_shape
from sunsu.numpy import arithmetic, logic, maths, reductions
from sunsu.numpy.creation import asarray, astype, full, stretched
from sunsu.numpy.mapping import vectorize
from sunsu.numpy.operands import converted, many_axes, one_axis, operand, refuse_out, truth
from sunsu.numpy.ranges import arange
from sunsu.numpy.shapes import moveaxis, ravel, with_rank

_Shortcut: TypeAlias = Callable[..., Array] | None


class ufunc:  # noqa: N801
    """A broadcasting function with NumPy's ufunc methods.

    The methods loop over the function. `call`, `reduce`, `accumulate` and `at` replace those loops
    for functions that have something faster.
    """

    def __init__(
        self, func: Callable[..., PyTree], /, nin: int, nout: int, *, name: str | None = None,
        nargs: int | None = None, identity: ArrayLike | None = None, call: _Shortcut = None,
        reduce: _Shortcut = None, accumulate: _Shortcut = None, at: _Shortcut = None,
        reduceat: _Shortcut = None,
    ) -> None:  # fmt: skip
        self.__name__, self.__doc__ = name or getattr(func, "__name__", "ufunc"), func.__doc__
        self._identity, self._counts = identity, (nin, nout, nargs or nin)
        self._call = call or vectorize(func)
        self._reduce, self._accumulate, self._at, self._reduceat = reduce, accumulate, at, reduceat
        self._key = (func, self.__name__, self._counts, call, reduce, accumulate, at, reduceat)

    nin = property(lambda self: self._counts[0])
    nout = property(lambda self: self._counts[1])
    nargs = property(lambda self: self._counts[2])
    identity = property(lambda self: self._identity)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ufunc) or self._key != other._key:
            return False
        return self.identity is other.identity or bool(self.identity == other.identity)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        builtin = globals().get(self.__name__) is self
        return self.__name__ if builtin else super().__reduce_ex__(protocol)

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        if out is not None or where is not None:
            raise NotImplementedError(f"{self.__name__} supports neither out= nor where=.")
        return self._call(*args)

    def _first_argument(self, method: str, a: ArrayLike, out: None = None) -> Array:
        refuse_out(f"{self.__name__}.{method}", out)
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{method} needs a ufunc of two operands and one result, not {self}.")
        return operand(f"{self.__name__}.{method}", a)

    def _working(self, x: Array, dtype: DTypeLike | None) -> Array:
        """`x` in the dtype that a loop over the function carries."""
        if dtype is None:
            dtype = eval_shape(self._call, *[np.zeros((), x.dtype)] * 2).dtype
        return astype(x, dtype)

    def reduce(
        self, a: ArrayLike, axis: Axis = 0, dtype: DTypeLike | None = None, out: None = None,
        keepdims: bool = False, initial: ArrayLike | None = None, where: ArrayLike | None = None,
    ) -> Array:  # fmt: skip
        """Combine the elements along an axis, from first to last."""
        x = self._first_argument("reduce", a, out)
        if self._reduce is not None:
            return self._reduce(x, axis, dtype, keepdims=keepdims, initial=initial, where=where)
        x, axes = self._working(x, dtype), many_axes(axis, x.ndim)
        shape = [size for each, size in enumerate(x.shape) if each not in axes]
        count = math.prod(x.shape[each] for each in axes)
        mask = stretched("reduce", truth("reduce", True if where is None else where), x.shape)
        rows, mask = (moveaxis(y, axes, range(len(axes))).reshape(count, *shape) for y in (x, mask))
        initial = self.identity if initial is None else initial
        if initial is None:
            if where is not None or not count:
                raise ValueError(f"{self} has no identity, so this reduction needs initial=.")
            initial, rows, mask = rows[0], rows[1:], mask[1:]

        def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return logic.where(row[1], astype(self(total, row[0]), x.dtype), total), None

        result = scan(step, full(shape, initial, x.dtype), (rows, mask))[0]
        return reductions.keep_axes(result, x, axes) if keepdims else result

    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """The running results of `reduce`."""
        x = self._first_argument("accumulate", a, out)
        if axis is None or isinstance(axis, tuple):
            raise ValueError(f"accumulate works along one axis, got {axis}.")
        if self._accumulate is not None:
            return self._accumulate(x, one_axis(axis, x.ndim), dtype)
        rows = moveaxis(self._working(x, dtype), axis, 0)

        def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            total = logic.where(row[1] == 0, row[0], astype(self(total, row[0]), rows.dtype))
            return total, total

        totals = scan(step, rows[0], (rows, arange(len(rows))))[1] if len(rows) else rows
        return moveaxis(totals, 0, axis)

    def reduceat(
        self, a: ArrayLike, indices: object, axis: int = 0, dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Array:  # fmt: skip
        """Reduce from each index up to the next. An empty stretch gives its first element."""
        x, starts = self._first_argument("reduceat", a, out), asarray(indices)
        if starts.ndim != 1 or axis is None or isinstance(axis, tuple):
            raise ValueError("reduceat needs a vector of indices and one axis.")
        if self._reduceat is not None:
            return self._reduceat(x, starts, axis, dtype)
        rows = moveaxis(x if dtype is None else astype(x, dtype), axis, 0)
        starts = with_rank(astype(starts, int), x.ndim).T
        stops = starts.at[:-1].set(starts[1:]).at[-1:].set(len(rows))

        def step(totals: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            combined = astype(self(totals, row[0][None]), rows.dtype)
            return logic.where((starts < row[1]) & (row[1] < stops), combined, totals), None

        firsts = converted(rows[starts.ravel()], rows.dtype)
        return moveaxis(scan(step, firsts, (rows, arange(len(rows))))[0], 0, axis)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        """The function of every element of `A` with every element of `B`."""
        x, y = self._first_argument("outer", A), operand("outer", B)
        return self(x.reshape(x.shape + (1,) * y.ndim), with_rank(y, x.ndim + y.ndim))

    def at(
        self, a: ArrayLike, indices: object, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> Array:
        """A copy of `a` with the function applied at an index, once for each time it appears."""
        if inplace:
            raise NotImplementedError("at cannot change an array. Pass inplace=False.")
        x = operand("at", a)
        if self._at is not None:
            return self._at(x, indices, b)
        places = arange(x.size).reshape(x.shape).at[indices].get(mode="fill", fill_value=x.size)
        others = [] if b is None else [ravel(stretched("at", operand("at", b), places.shape))]

        def step(flat: Array, update: tuple[Array, ...]) -> tuple[Array, None]:
            place, *other = update
            return flat.at[place].set(astype(self(flat[place], *other), x.dtype)), None

        return (
            scan(step, ravel(x), (ravel(places), *others))[0].reshape(x.shape)
            if x.size
            else x.copy()
        )


def frompyfunc(
    func: Callable[..., PyTree], /, nin: int, nout: int, *, identity: ArrayLike | None = None
) -> ufunc:
    """A `ufunc` from a traceable function of scalars."""
    return ufunc(func, nin, nout, identity=identity)


def _builtin(
    function: Callable[..., Array], identity: float | None = None, reduce: _Shortcut = None,
    accumulate: _Shortcut = None, at: str | None = None,
) -> ufunc:  # fmt: skip
    """A ufunc for a function that broadcasts already. `at` names a method of `x.at[index]`."""

    def update(x: Array, index: object, values: ArrayLike) -> Array:
        return getattr(x.at[index], str(at))(values)

    return ufunc(
        function, function.__code__.co_argcount, 1, identity=identity, call=function, reduce=reduce,
        accumulate=accumulate, at=update if at else None,
    )  # fmt: skip


def _reducer(operation: str, prepare: Callable[..., Array] = operand) -> Callable[..., Array]:
    def reduce(x: Array, axis: Axis, dtype: DTypeLike | None, **options: Any) -> Array:
        x = prepare("reduce", x if dtype is None else astype(x, dtype))
        return reductions.reduce_with("reduce", operation, x, axis, **options)

    return reduce


def _accumulator(operation: str) -> Callable[..., Array]:
    def accumulate(x: Array, axis: int, dtype: DTypeLike | None) -> Array:
        x = astype(x, x.dtype if dtype is None else dtype)
        wide = converted(x, np.dtype(np.uint8)) if x.type.kind == "b" else x
        return converted(cumulative(wide, axis=axis, operation=operation, reverse=False), x.dtype)

    return accumulate


def _log_reducer(scale: float) -> Callable[..., Array]:
    """Reduces by the logarithm of a sum of exponentials, in the base `exp(scale)`."""

    def reduce(
        x: Array, axis: Axis, dtype: DTypeLike | None, keepdims: bool, initial: Array | None,
        where: Array | None,
    ) -> Array:  # fmt: skip
        x = (x if dtype is None else astype(x, dtype)) * scale
        x = x if where is None else logic.where(where, x, -np.inf)
        peak = elementwise.stop_gradient(x.real.max(axis, keepdims=True, initial=-np.inf))
        peak = logic.where(logic.isfinite(peak), peak, 0)
        result = maths.log(maths.exp(x - peak).sum(axis, keepdims=True)) + peak
        result = result if initial is None else maths.logaddexp(result, initial * scale)
        return (result if keepdims else result.squeeze(many_axes(axis, x.ndim))) / scale

    return reduce


add = _builtin(arithmetic.add, 0, reductions.sum, reductions.cumsum, at="add")
multiply = _builtin(arithmetic.multiply, 1, reductions.prod, reductions.cumprod, at="mul")
subtract = _builtin(arithmetic.subtract, at="subtract")
negative = _builtin(arithmetic.negative)
maximum = _builtin(arithmetic.maximum, None, _reducer("maximum"), _accumulator("maximum"), at="max")
minimum = _builtin(arithmetic.minimum, None, _reducer("minimum"), _accumulator("minimum"), at="min")
bitwise_and = _builtin(logic.bitwise_and, -1, reduce=_reducer("bit_and"))
bitwise_or = _builtin(logic.bitwise_or, 0, reduce=_reducer("bit_or"))
bitwise_xor = _builtin(logic.bitwise_xor, 0, reduce=_reducer("bit_xor"))
logical_and = _builtin(logic.logical_and, True, reduce=_reducer("bit_and", truth))
logical_or = _builtin(logic.logical_or, False, reduce=_reducer("bit_or", truth))
logical_xor = _builtin(logic.logical_xor, False, reduce=_reducer("bit_xor", truth))
logaddexp = _builtin(maths.logaddexp, -np.inf, reduce=_log_reducer(1.0))
logaddexp2 = _builtin(maths.logaddexp2, -np.inf, reduce=_log_reducer(math.log(2)))
