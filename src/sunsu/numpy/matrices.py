"""Diagonals, triangles and other matrices with a pattern."""

from collections.abc import Callable

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import any_negative, max_dim, min_dim
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import asarray, astype, ones
from sunsu.numpy.operands import (
    as_shape,
    converted,
    countable,
    like,
    many_axes,
    numeric,
    operand,
    refuse_out,
    static_int,
)
from sunsu.numpy.ranges import arange
from sunsu.numpy.shapes import moveaxis, ravel, resize


def _rows_and_columns(
    name: str, rows: int, columns: int | None, k: ArrayLike
) -> tuple[Array, Array]:
    """Row numbers plus `k`, and column numbers: they are equal on the kth diagonal."""
    shape = as_shape(name, (rows, rows if columns is None else columns), inferred=True)
    if any_negative(shape):
        raise ValueError(f"{name} needs sizes that are not negative, got {shape}.")
    row, column = (layout.iota_along(dtypes.I32, shape, axis) for axis in (0, 1))
    if type(k) is int and not k:
        return row, column
    if isinstance(k, int | np.integer):
        return row + max_dim(-shape[0], min_dim(int(k), shape[1])), column
    offset = countable(operand(name, k))
    if offset.ndim or offset.type.kind not in "iu":
        raise ValueError(f"{name} needs an integer scalar for k, got {offset.type}.")
    offset = offset.clip(-shape[0] if offset.type.kind == "i" else 0, shape[1])  # No sum overflows.
    return row + converted(offset, dtypes.I32), column


def eye(
    N: int, M: int | None = None, k: ArrayLike = 0, dtype: DTypeLike | None = None, *,
    device: Placement = None,
) -> Array:  # fmt: skip
    """A matrix with ones on its kth diagonal and zeros elsewhere."""
    row, column = _rows_and_columns("eye", N, M, k)
    return astype(row == column, dtype, device=device)


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Array:
    """A matrix with ones on and below its kth diagonal, and zeros above."""
    row, column = _rows_and_columns("tri", N, M, k)
    return astype(row >= column, dtypes.F32 if dtype is None else dtype)


def _triangle(name: str, m: ArrayLike, k: int) -> Array:
    x = operand(name, m)
    if x.ndim < 2:
        raise ValueError(f"{name} needs at least two axes, got {x.type}.")
    row, column = _rows_and_columns(name, x.shape[-2], x.shape[-1], k)
    return elementwise.select(row >= column if name == "tril" else row <= column, x, like(x, 0))


def tril(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros above its kth diagonal."""
    return _triangle("tril", m, k)


def triu(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros below its kth diagonal."""
    return _triangle("triu", m, k)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of the plane of two axes. It becomes the last axis."""
    x, offset = operand("diagonal", a), static_int(offset, "The offset of diagonal")
    if x.ndim < 2:
        raise ValueError(f"diagonal needs at least two axes, got {x.type}.")
    x = moveaxis(x, many_axes((axis1, axis2), x.ndim), (-2, -1))
    rows, columns = x.shape[-2:]
    count = max_dim(0, min_dim(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    flat = x.reshape(*x.shape[:-2], rows * columns)
    return flat[..., start : start + count * (columns + 1) : columns + 1]


def trace(
    a: ArrayLike, offset: ArrayLike = 0, axis1: int = 0, axis2: int = 1,
    dtype: DTypeLike | None = None, out: None = None,
) -> Array:  # fmt: skip
    """The sum along a diagonal."""
    refuse_out("trace", out)
    if isinstance(offset, int | np.integer):
        return diagonal(a, int(offset), axis1, axis2).sum(-1, dtype)
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    return x.sum((-2, -1), dtype, where=eye(x.shape[-2], x.shape[-1], offset, bool))


def diag(v: ArrayLike, k: int = 0) -> Array:
    """The kth diagonal of a matrix, or the matrix with a vector as its kth diagonal."""
    x, k = operand("diag", v), static_int(k, "The k of diag")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, got {x.type}.")
    x = layout.pad_axis(x, 0, max(k, 0), max(-k, 0))
    return elementwise.select(eye(x.size, k=k, dtype=bool), x, like(x, 0))


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix with the flattened `v` as its kth diagonal."""
    return diag(ravel(v), k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    n, ndim = static_int(n, "The n of diag_indices"), static_int(ndim, "The ndim of diag_indices")
    if n < 0 or ndim < 0:
        raise ValueError(f"diag_indices needs arguments that are not negative, got {n}, {ndim}.")
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`."""
    x = operand("diag_indices_from", arr)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(f"A main diagonal needs two or more axes of one size, got {x.type}.")
    return diag_indices(x.shape[0], x.ndim)


def _triangle_indices(
    function: Callable[..., tuple[np.ndarray, ...]], shape: tuple[int, ...], k: int
) -> tuple[Array, Array]:
    if len(shape) != 2:
        raise ValueError(f"{function.__name__}_from needs a matrix, got shape {shape}.")
    n, m, k = (static_int(each, function.__name__) for each in (*shape, k))
    rows, columns = function(n, k, m)
    return asarray(rows), asarray(columns)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The index of the lower triangle of an n by m matrix."""
    return _triangle_indices(np.tril_indices, (n, n if m is None else m), k)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The index of the upper triangle of an n by m matrix."""
    return _triangle_indices(np.triu_indices, (n, n if m is None else m), k)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """The index of the lower triangle of `arr`."""
    return _triangle_indices(np.tril_indices, np.shape(arr), k)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """The index of the upper triangle of `arr`."""
    return _triangle_indices(np.triu_indices, np.shape(arr), k)


def mask_indices(
    n: int, mask_func: Callable[..., Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The index of the elements that a function such as `triu` keeps in an n by n matrix."""
    return mask_func(ones((n, n)), k).nonzero(size=size)


def refuse_in_place(name: str, inplace: bool) -> None:
    """NumPy's function writes to its argument, so callers must show that they expect a copy."""
    if inplace:
        raise ValueError(f"{name} cannot change an array. Pass inplace=False and use the result.")


def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `val`, repeated as needed, along its main diagonal."""
    refuse_in_place("fill_diagonal", inplace)
    if wrap:
        raise NotImplementedError("fill_diagonal does not support wrap=True.")
    x = operand("fill_diagonal", a)
    index = diag_indices(min(x.shape)) if x.ndim == 2 else diag_indices_from(x)
    return x.at[index].set(resize(val, index[0].size) if np.ndim(val) else val)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The Vandermonde matrix, whose columns are `N` successive powers of `x`."""
    x = numeric("vander", x)
    count = x.size if N is None else static_int(N, "The N of vander")
    if x.ndim != 1 or count < 0:
        raise ValueError(f"vander needs a vector and a count that is not negative: {x.type}, {N}.")
    # Unlike powers, repeated products have every derivative at zero.
    factors = elementwise.select(arange(count)[None] > 0, x[:, None], like(x, 1))
    powers = converted(factors.cumprod(1), x.dtype, x.weak_type)
    return powers if increasing else powers[:, ::-1]
