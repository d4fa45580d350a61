"""Complex products, written as real matrix products."""

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, Shape
from sunsu.engine.primitives.elementwise import add, imag, make_complex, real, subtract
from sunsu.engine.primitives.products import dot

_FEW_ELEMENTS = 512


def complex_dot(
    lhs: Array, rhs: Array, *, dtype: DType, **axes: tuple[Shape, Shape]
) -> Array | None:
    if lhs.type.kind != "c" or dtypes.KINDS[dtype] != "c" or lhs.size + rhs.size < _FEW_ELEMENTS:
        return None

    def product(left: Array, right: Array) -> Array:
        return dot(left, right, dtype=dtypes.real_dtype(dtype), **axes)

    a, b, c, d = real(lhs), imag(lhs), real(rhs), imag(rhs)
    return make_complex(subtract(product(a, c), product(b, d)), add(product(a, d), product(b, c)))
