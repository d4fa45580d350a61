"""`Array`: the interface that concrete arrays and tracers share."""

import importlib
from collections.abc import Iterator
from typing import Any

from sunsu.engine.base.dtypes import DType
from sunsu.engine.core.types import ArrayType, Shape


class _Library:
    """The core's one upward reference: array methods are written in `sunsu.numpy.methods`."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(importlib.import_module("sunsu.numpy.methods"), name)
        setattr(self, name, function)
        return function


library = _Library()


def _method(name: str) -> Any:
    def method(self: "Array", *args: Any, **keywords: Any) -> Any:
        return getattr(library, name)(self, *args, **keywords)

    method.__name__ = name
    method.__doc__ = f"The method form of `sunsu.numpy.{name}`."
    return method


def _operators(name: str) -> tuple[Any, Any]:
    """An operator and its reflection. The library answers NotImplemented for foreign operands."""

    def forward(self: "Array", other: Any) -> Any:
        return library.operators[name](self, other)

    def reflected(self: "Array", other: Any) -> Any:
        return library.operators[name](other, self)

    return forward, reflected


def _property(name: str) -> Any:
    return property(_method(name))


class Array:
    """An immutable n-dimensional array, or a traced stand-in for one."""

    __slots__ = ()
    __array_priority__ = 100  # NumPy's operators defer to ours.
    __hash__ = None  # type: ignore[assignment]
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def weak_type(self) -> bool:
        return self.type.weak

    @property
    def aval(self) -> ArrayType:
        return self.type

    @property
    def itemsize(self) -> int:
        return int(self.type.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    def known_value(self) -> "Array | None":
        """The concrete array behind this one, if Python may look at it."""
        raise NotImplementedError

    def __len__(self) -> int:
        if not self.type.ndim:
            raise TypeError("len() of unsized object: this array has no axes.")
        return self.type.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        if not self.type.ndim:
            raise TypeError("iteration over a 0-d array: there is no axis to go along.")
        return iter(library.iterate(self))

    def __reversed__(self) -> Iterator["Array"]:
        return iter(self[::-1])

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "Arrays are immutable, so `x[index] = value` cannot change one. "
            "Write `x = x.at[index].set(value)`, which returns an updated array."
        )

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("true_divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __divmod__, __rdivmod__ = _operators("divmod")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operators("equal")[0]
    __ne__ = _operators("not_equal")[0]

    __neg__, __pos__, __invert__ = map(_method, ("negative", "positive", "invert"))
    __abs__, __round__, __getitem__ = map(_method, ("absolute", "round_builtin", "getitem"))
    __contains__, __array_namespace__ = map(_method, ("contains", "array_namespace"))

    at, T, mT, real, imag = map(_property, ("at", "transpose", "matrix_transpose", "real", "imag"))
    all, any, max, min, ptp = map(_method, ("all", "any", "max", "min", "ptp"))
    sum, prod, mean, std, var = map(_method, ("sum", "prod", "mean", "std", "var"))
    argmax, argmin, cumsum, cumprod = map(_method, ("argmax", "argmin", "cumsum", "cumprod"))
    sort, argsort, argpartition = map(_method, ("sort", "argsort", "argpartition"))
    searchsorted, nonzero, choose = map(_method, ("searchsorted", "nonzero", "choose"))
    astype, view, copy, byteswap = map(_method, ("astype", "view", "copy", "byteswap"))
    clip, round, conj, conjugate = map(_method, ("clip", "round", "conj", "conjugate"))
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, diagonal = map(_method, ("transpose", "swapaxes", "diagonal"))
    take, repeat, compress = map(_method, ("take", "repeat", "compress"))
    dot, trace, to_device = map(_method, ("dot", "trace", "to_device"))
