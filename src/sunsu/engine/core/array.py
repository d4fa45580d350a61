"""`Array`: the interface that concrete arrays and tracers share."""

import importlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Self, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import DType
from sunsu.engine.core.types import Typed

if TYPE_CHECKING:
    from sunsu.engine.base.placement.devices import Device
    from sunsu.engine.base.placement.shardings import Sharding
    from sunsu.engine.core.concrete import Shard
    from sunsu.numpy.updates import Indexer

_Method: TypeAlias = Callable[Concatenate["Array", ...], "Array"]
_Operator: TypeAlias = Callable[["Array", "ArrayLike"], "Array"]


_HOMES = {"Jaxpr": "lax.primitives.jaxprs", "translated": "lax.primitives.jaxprs"}
_HOMES |= {"apply_narrow": "engine.primitives.narrow", "gamma_of_keys": "random.gammas"}
_MODULES = {
    "references": "engine.references",
    "parts": "numpy.references",
    "explicit": "engine.explicit",
}


class _Library:
    """The engine's one upward handle: to array methods, JAX's vocabulary and what loads late."""

    def __getattr__(self, name: str) -> Any:
        home = _MODULES.get(name) or _HOMES.get(name, "numpy.methods")
        module = importlib.import_module(f"sunsu.{home}")
        found = module if name in _MODULES else getattr(module, name)
        setattr(self, name, found)
        return found


library = _Library()


def _method(name: str) -> _Method:
    def method(self: "Array", /, *args: object, **keywords: object) -> "Array":
        return getattr(library, name)(self, *args, **keywords)

    method.__name__ = name
    method.__doc__ = f"The method form of `sunsu.numpy.{name}`."
    return method


def _operators(name: str) -> tuple[_Operator, _Operator]:
    """An operator and its reflection. The library answers NotImplemented for foreign operands."""

    def forward(self: "Array", other: "ArrayLike") -> "Array":
        return library.operators[name](self, other)

    def reflected(self: "Array", other: "ArrayLike") -> "Array":
        return library.operators[name](other, self)

    return forward, reflected


class Array(Typed):
    """An immutable n-dimensional array, or a traced stand-in for one."""

    __slots__ = ()
    __array_priority__ = 100  # NumPy's operators defer to ours.
    __hash__ = None  # type: ignore[assignment]

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def weak_type(self) -> bool:
        return self.type.weak

    @property
    def itemsize(self) -> int:
        return int(self.type.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    def known_value(self) -> "Array | None":
        """The concrete array behind this one, if Python may look at it."""
        raise NotImplementedError

    def _check_scalar(self, target: str, kinds: str = "") -> None:
        if self.type.ndim or (kinds and self.type.kind not in kinds):
            what = "an integer scalar" if kinds else "a scalar"
            raise TypeError(f"Only {what} converts to {target}, and this array is {self.type}.")

    def _check_truth(self) -> None:
        if self.type.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.size} elements is ambiguous. "
                "Use a.any() or a.all()."
            )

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

    def __setitem__(self, index: object, value: object) -> None:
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
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")

    def __eq__(self, other: object) -> "Array":  # type: ignore[override]
        return library.operators["equal"](self, other)

    def __ne__(self, other: object) -> "Array":  # type: ignore[override]
        return library.operators["not_equal"](self, other)

    def __divmod__(self, other: "ArrayLike") -> tuple["Array", "Array"]:
        return library.operators["divmod"](self, other)

    def __rdivmod__(self, other: "ArrayLike") -> tuple["Array", "Array"]:
        return library.operators["divmod"](other, self)

    def __contains__(self, value: object) -> bool:
        return library.contains(self, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return library.array_namespace(self, api_version=api_version)

    def nonzero(self, **options: object) -> tuple["Array", ...]:
        """The method form of `sunsu.numpy.nonzero`."""
        return library.nonzero(self, **options)

    @property
    def at(self) -> "Indexer":
        """`x.at[index].set(value)` and its relatives, which return an updated array."""
        return library.at(self)

    @property
    def T(self) -> "Array":
        return library.transpose(self)

    @property
    def mT(self) -> "Array":
        return library.matrix_transpose(self)

    @property
    def real(self) -> "Array":
        return library.real(self)

    @property
    def imag(self) -> "Array":
        return library.imag(self)

    __neg__, __pos__, __invert__ = map(_method, ("negative", "positive", "invert"))
    __abs__, __round__, __getitem__ = map(_method, ("absolute", "round_builtin", "getitem"))
    all, any, max, min, ptp = map(_method, ("all", "any", "max", "min", "ptp"))
    sum, prod, mean, std, var = map(_method, ("sum", "prod", "mean", "std", "var"))
    argmax, argmin, cumsum, cumprod = map(_method, ("argmax", "argmin", "cumsum", "cumprod"))
    sort, argsort, argpartition = map(_method, ("sort", "argsort", "argpartition"))
    searchsorted, choose = map(_method, ("searchsorted", "choose"))
    astype, view, copy, byteswap = map(_method, ("astype", "view", "copy", "byteswap"))
    clip, round, conj, conjugate = map(_method, ("clip", "round", "conj", "conjugate"))
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, diagonal = map(_method, ("transpose", "swapaxes", "diagonal"))
    take, repeat, compress = map(_method, ("take", "repeat", "compress"))
    dot, trace, to_device = map(_method, ("dot", "trace", "to_device"))

    def item(self, *index: int) -> Any:
        """One element, as a Python scalar. Libraries look for this method on the class."""
        raise NotImplementedError

    if TYPE_CHECKING:  # What a concrete array does, and a tracer refuses or lacks.

        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __index__(self) -> int: ...
        def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray: ...
        def tolist(self) -> Any: ...
        def tobytes(self, order: str = "C") -> bytes: ...
        def block_until_ready(self) -> Self: ...
        def is_deleted(self) -> bool: ...
        def delete(self) -> None: ...
        def devices(self) -> set[Device]: ...
        @property
        def device(self) -> Device | Sharding: ...
        @property
        def sharding(self) -> Sharding: ...
        @property
        def addressable_shards(self) -> list[Shard]: ...


ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
