"""What is known about an array without its values, and the placeholders that carry only that."""

import functools
import math
import re
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Self, TypeAlias

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.forks import fork_safe_lock
from sunsu.engine.base.placement.mesh import NO_MESH, get_abstract_mesh
from sunsu.engine.base.placement.shardings import (
    Division,
    NamedSharding,
    PartitionSpec,
    Sharding,
    explicit_part,
    sharding_of,
)
from sunsu.engine.base.sizes import as_size, is_symbolic_dim

Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | Sequence[int] | None  # What a reduction takes for its `axis`.
NO_AXES: frozenset[Hashable] = frozenset()

_interned: "weakref.WeakValueDictionary[Hashable, ArrayType]" = weakref.WeakValueDictionary()
_interning = fork_safe_lock()


class LowType:
    """The protocol of `hijax`, for a type whose values are made of nothing simpler."""

    __slots__ = ()

    def lo_ty(self) -> list[Self]:
        return [self]

    def lower_val(self, value: object) -> list[object]:
        return [value]

    def raise_val(self, value: object) -> object:
        return value


class ManualAxisType:
    """How a value depends on the device, inside `shard_map`. No axis is ever left unreduced."""

    __slots__ = ("varying",)
    unreduced = reduced = NO_AXES
    unreduced_kind = None

    def __init__(self, *, varying: Iterable[Hashable] = (), **others: object) -> None:
        if any(others.values()):
            raise NotImplementedError(f"A type has varying axes only, but got {others}.")
        self.varying = frozenset(varying)

    def update(self, **changes: Iterable[Hashable]) -> "ManualAxisType":
        return ManualAxisType(**{"varying": self.varying, **changes})

    @property
    def empty(self) -> bool:
        return not self.varying

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ManualAxisType) and self.varying == other.varying

    def __hash__(self) -> int:
        return hash(self.varying)

    def __repr__(self) -> str:
        return f"ManualAxisType(varying={self.varying})"


class ArrayType(LowType):
    """A shape and a dtype. Instances are interned, so equal types are the same object.

    A `weak` type came from Python scalars alone and yields to the other operand in promotion.
    `varying` names the mesh axes over which the value differs from device to device.
    `divided` says how the Explicit axes of a mesh cut the array, if any does: see `explicit/`.
    """

    __slots__ = (
        "__weakref__", "divided", "dtype", "kind", "narrow", "ndim", "shape", "size", "varying",
        "weak",
    )  # fmt: skip
    shape: Shape
    dtype: DType
    weak: bool
    varying: frozenset[Hashable]
    divided: NamedSharding | None
    kind: str  # One of the letters in `dtypes.KINDS`.
    narrow: bool  # Whether the dtype only stores: see `primitives/narrow.py`.
    ndim: int
    size: int

    def __new__(
        cls, shape: Shape, dtype: DType, weak: bool = False, varying: frozenset[Hashable] = NO_AXES
    ) -> "ArrayType":
        return _the_type(shape, dtype, weak, varying, None)

    def __reduce__(self) -> tuple[object, ...]:
        return ArrayType, (self.shape, self.dtype, self.weak, self.varying)

    def with_shape(self, shape: Shape) -> "ArrayType":
        return _the_type(shape, self.dtype, self.weak, self.varying, None)

    def with_dtype(self, dtype: DType, weak: bool = False) -> "ArrayType":
        return _the_type(self.shape, dtype, weak, self.varying, self.divided)

    def with_varying(self, varying: frozenset[Hashable]) -> "ArrayType":
        return _the_type(self.shape, self.dtype, self.weak, varying, self.divided)

    def on(self, sharding: Sharding | None) -> "ArrayType":
        """The type of the same values, once they have this sharding."""
        divided = explicit_part(sharding, self.ndim)
        return _the_type(self.shape, self.dtype, self.weak, self.varying, divided)

    def row(self) -> "ArrayType":
        """The type of one slice along the first axis."""
        made = self.with_shape(self.shape[1:])
        return made.on(sharding_of(self.divided.mesh, self.division[1:])) if self.divided else made

    def stacked(self, size: int) -> "ArrayType":
        """The type of `size` such arrays along a new first axis, which is not cut."""
        made = self.with_shape((size, *self.shape))
        if self.divided is None:
            return made
        return made.on(sharding_of(self.divided.mesh, ((), *self.division)))

    def tangent(self) -> "ArrayType":
        """The type of this value's derivatives: itself if inexact, otherwise float0."""
        if self.narrow and (other := getattr(self.dtype, "tangent_dtype", None)) is not None:
            return self.with_dtype(other)
        return self if self.kind in "fc" else self.with_dtype(dtypes.float0)

    to_tangent_aval = to_ct_aval = at_least_vspace = tangent

    def update(
        self,
        shape: Shape | None = None,
        dtype: DType | None = None,
        weak_type: bool | None = None,
        sharding: Sharding | None = None,
    ) -> "ArrayType":
        """A copy with some attributes replaced."""
        made = self if shape is None else self.with_shape(tuple(shape))
        made = made if sharding is None else made.on(sharding)
        dtype = self.dtype if dtype is None else dtypes.canonicalize_dtype(dtype)
        return made.with_dtype(dtype, self.weak if weak_type is None else weak_type)

    def strip_weak_type(self) -> "ArrayType":
        return self.with_dtype(self.dtype)

    def str_short(self, short_dtypes: bool = False) -> str:
        """The type as text, such as `float32[2]`, or with `short_dtypes` `f32[2]`."""
        pattern = r"(?<=^[fiuc])(loat|nt|int|omplex)(?=[1-9])|(?<=^bf)loat"
        return re.sub(pattern, "", str(self)) if short_dtypes else str(self)

    def matches(self, other: "ArrayType") -> bool:
        """Whether the two agree in all but weakness, variance and sharding."""
        return self.shape == other.shape and self.dtype == other.dtype

    @property
    def division(self) -> Division:
        """The Explicit mesh axes that cut each axis."""
        return self.divided.spec.division(self.ndim) if self.divided else ((),) * self.ndim

    @property
    def sharding(self) -> NamedSharding:
        """`division` as JAX gives it. An array that is not cut is whole on the mesh in force."""
        mesh = self.divided.mesh if self.divided else get_abstract_mesh()
        return NamedSharding(mesh if mesh.explicit_axes else NO_MESH, PartitionSpec(*self.division))

    @property
    def weak_type(self) -> bool:
        return self.weak

    @property
    def vma(self) -> frozenset[Hashable]:
        return self.varying

    @property
    def manual_axis_type(self) -> "ManualAxisType":
        return ManualAxisType(varying=self.varying)

    mat = manual_axis_type

    @property
    def nbytes(self) -> int:
        return as_size(self.size * self.dtype.itemsize)

    def __str__(self) -> str:
        name = "float0" if self.kind == "0" else self.dtype.name
        varying = "{V:" + ",".join(sorted(map(str, self.varying))) + "}" if self.varying else ""
        sizes = map(_cut_size, self.shape, self.division) if self.divided else map(str, self.shape)
        return f"{name}[{','.join(sizes)}]{varying}"

    def __repr__(self) -> str:
        return f"ShapedArray({self}{', weak_type=True' if self.weak else ''})"


def _cut_size(size: int, names: tuple[Hashable, ...]) -> str:
    listed = ",".join(map(str, names))
    return f"{size}@({listed})" if len(names) > 1 else f"{size}@{listed}" if names else str(size)


@functools.lru_cache(1024)  # Which answers three times as fast as the weak dictionary.
def _the_type(
    shape: Shape,
    dtype: DType,
    weak: bool,
    varying: frozenset[Hashable],
    divided: NamedSharding | None,
) -> ArrayType:
    key = (shape, dtype, weak, varying, divided)
    if (found := _interned.get(key)) is not None:
        return found
    if dtype not in dtypes.KINDS:
        raise TypeError(f"Arrays cannot have dtype {dtype}: only numbers and bools can.")
    made = object.__new__(ArrayType)
    made.shape = tuple([each if is_symbolic_dim(each) else int(each) for each in shape])
    made.dtype, made.weak, made.varying, made.divided = dtype, bool(weak), varying, divided
    made.kind, made.ndim, made.size = dtypes.KINDS[dtype], len(shape), math.prod(made.shape)
    made.narrow = dtype in dtypes.WIDER
    with _interning:
        return _interned.setdefault(key, made)


class Typed:
    """What arrays share with the placeholders for them."""

    __slots__ = ()
    type: ArrayType

    @property
    def aval(self) -> ArrayType:
        return self.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def dtype(self) -> DType:
        return self.type.dtype


class Placeholder(Typed):
    """Stands in for an array of which only the type is known."""

    __slots__ = ("type",)

    def __init__(self, type: ArrayType) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({self.type})"


class Zero(Placeholder):
    """A tangent or cotangent that is known to be zero, so that no work is spent on it."""

    __slots__ = ()


class Linear(Placeholder):
    """Marks, for a transpose rule, an operand whose cotangent is wanted."""

    __slots__ = ()
