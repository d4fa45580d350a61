"""`jax.avals`: a short way to write the type of an array, as in `f32[2, 3]`."""

from dataclasses import dataclass

from sunsu.engine.base import dtypes
from sunsu.engine.core import ArrayType, DTypeLike, Shape


@dataclass(frozen=True)
class AvalDType:
    """A dtype that gives a type when it is indexed with a shape."""

    dtype: DTypeLike

    def __getitem__(self, shape: int | Shape) -> ArrayType:
        sizes = shape if isinstance(shape, tuple) else (shape,)
        return ArrayType(sizes, dtypes.canonicalize_dtype(self.dtype))


i2, i4, i8, i16, i32, i64 = (AvalDType(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64))
u2, u4, u8, u16, u32, u64 = (AvalDType(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64))
f16, f32, f64 = (AvalDType(f"float{bits}") for bits in (16, 32, 64))
c64, c128 = AvalDType("complex64"), AvalDType("complex128")
bf16, float0 = AvalDType(dtypes.BF16), AvalDType(dtypes.float0)
bool = bool_ = AvalDType("bool")
