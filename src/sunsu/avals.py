"""`jax.avals`: a short way to write the type of an array, as in `f32[2, 3]`."""

from collections.abc import Hashable
from dataclasses import dataclass

from sunsu.engine.base import dtypes
from sunsu.engine.base.placement.mesh import get_abstract_mesh
from sunsu.engine.base.placement.shardings import sharding_of
from sunsu.engine.core import ArrayType, DTypeLike


@dataclass(frozen=True)
class MeshAxis:
    """An axis of the mesh in force. In `f32[8 @ axis, 3]`, it cuts the first axis of the array."""

    name: Hashable

    def __rmatmul__(self, size: "int | _CutSize") -> "_CutSize":
        before = size if isinstance(size, _CutSize) else _CutSize(size, ())
        return _CutSize(before.size, (*before.names, self.name))


@dataclass(frozen=True)
class _CutSize:
    size: int
    names: tuple[Hashable, ...]


@dataclass(frozen=True)
class AvalDType:
    """A dtype that gives a type when it is indexed with a shape."""

    dtype: DTypeLike

    def __getitem__(self, shape: int | _CutSize | tuple[int | _CutSize, ...]) -> ArrayType:
        given = shape if isinstance(shape, tuple) else (shape,)
        axes = [each if isinstance(each, _CutSize) else _CutSize(each, ()) for each in given]
        mesh, division = get_abstract_mesh(), tuple(each.names for each in axes)
        names = set[Hashable]().union(*division)
        if others := names.difference(mesh.explicit_axes):
            raise ValueError(f"{others} must be Explicit axes of the mesh in force, {mesh}.")
        made = ArrayType(tuple(x.size for x in axes), dtypes.canonicalize_dtype(self.dtype))
        return made.on(sharding_of(mesh, division)) if names else made


i2, i4, i8, i16, i32, i64 = (AvalDType(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64))
u2, u4, u8, u16, u32, u64 = (AvalDType(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64))
f16, f32, f64 = (AvalDType(f"float{bits}") for bits in (16, 32, 64))
c64, c128 = AvalDType("complex64"), AvalDType("complex128")
bf16, float0 = AvalDType(dtypes.BF16), AvalDType(dtypes.float0)
bool = bool_ = AvalDType("bool")
