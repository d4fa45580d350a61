"""The Euclidean norm, right even where the squares overflow or underflow."""

import functools
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayType, Primitive, Tangent
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import reductions, shape, transcendental
from sunsu.engine.primitives.linalg.matrices import conjugated, real_part


def _type(x: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
    sizes = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return ArrayType(sizes, dtypes.real_dtype(x.dtype))


@functools.cache
def _limits(dtype: DType) -> tuple[float, float]:
    """The least sum of squares that underflow cannot spoil, and a power of two that cures that."""
    info = np.finfo(dtype)
    return float(info.tiny / info.eps**2), 2.0 ** (3 * info.maxexp // 4 - 8)


def _widened(x: Array) -> Array:
    return ew.cast(x, dtypes.F32) if x.dtype.itemsize == 2 else x


def _values(x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    dtype = dtypes.real_dtype(x.dtype)
    wide = x.astype(np.float32) if x.itemsize == 2 else x

    def squares(x: np.ndarray) -> np.ndarray:
        each = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.asarray(np.add.reduce(each, axes))

    total = squares(wide)
    least, boost = _limits(total.dtype)
    if total.size and not (least <= total.min() and total.max() < np.inf):
        scale = np.where(total < least, boost, np.where(total == np.inf, 1 / boost, 1))
        scale = scale.astype(total.dtype)
        parts = (wide.real, wide.imag) if x.dtype.kind == "c" else (wide,)
        scaled = sum(squares(each * np.expand_dims(scale, axes)) for each in parts)
        return np.asarray(np.sqrt(scaled) / scale, dtype)
    return np.asarray(np.sqrt(total), dtype)


def _expand(x: Array, *, axes: tuple[int, ...]) -> Array:
    """One pass with three sums, after Blue, "A portable Fortran program to find the Euclidean norm
    of a vector" (1978). Where the plain sum will do, the result has its bits.
    """
    parts = [ew.real(x), ew.imag(x)] if x.type.kind == "c" else [_widened(x)]
    least, boost = _limits(parts[0].dtype)

    def squares(scale: float) -> Array:
        scaled = [each if scale == 1 else ew.multiply(each, ew.like(each, scale)) for each in parts]
        return reductions.sum_over(functools.reduce(ew.add, map(ew.multiply, scaled, scaled)), axes)

    plain = squares(1)
    small, large = ew.less(plain, ew.like(plain, least)), ew.equal(plain, ew.like(plain, np.inf))

    def choose(if_small: Array, if_large: Array, otherwise: Array) -> Array:
        return ew.select(small, if_small, ew.select(large, if_large, otherwise))

    root = transcendental.sqrt(choose(squares(boost), squares(1 / boost), plain))
    undo = choose(*(ew.like(plain, each) for each in (1 / boost, boost, 1)))
    return ew.cast(ew.multiply(root, undo), dtypes.real_dtype(x.dtype))


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, axes: tuple[int, ...]
) -> tuple[Array, Array]:
    (x,), length = primals, euclidean_norm(*primals, axes=axes)
    direction = ew.divide(conjugated(x), ew.cast(shape.expand_dims(length, axes), x.dtype))
    change = real_part(ew.multiply(direction, ew.instantiate(tangents[0])))
    return length, ew.cast(reductions.sum_over(change, axes), length.dtype)


# The axes are in ascending order.
euclidean_norm: Primitive = Primitive(
    "euclidean_norm",
    _type,
    evaluate=_values,
    expand=_expand,
    jvp=_jvp,
    batch=lambda size, batched, x, axes: euclidean_norm(x, axes=shape.shifted(axes)),
)
