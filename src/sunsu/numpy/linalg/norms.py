"""Norms of vectors and matrices, and the rank and condition number."""

from typing import TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Axis
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives.linalg.norms import euclidean_norm
from sunsu.numpy.linalg.factors import matrix, svd, svdvals
from sunsu.numpy.linalg.solving import inv
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, many_axes

Order: TypeAlias = float | str | None


def _euclidean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    length = euclidean_norm(x, axes=tuple(sorted(axes)))
    return jnp.expand_dims(length, axes) if keepdims else length


def _power_norm(size: Array, power: float, axes: tuple[int, ...], keepdims: bool) -> Array:
    """Dividing by the element with the largest power keeps the sum between 1 and the count."""
    extreme, initial = (jnp.max, 0) if power > 0 else (jnp.min, jnp.inf)
    unit = extreme(ew.stop_gradient(size), axes, keepdims=True, initial=initial)
    unit = jnp.where((unit > 0) & (unit < jnp.inf), unit, 1)
    result = jnp.sum((size / unit) ** power, axes, keepdims=True) ** (1 / power) * unit
    return result if keepdims else result.squeeze(axes)


def vector_norm(
    x: ArrayLike, /, *, axis: Axis = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    """The `ord`-norm of all the elements along `axis`."""
    x = inexact("vector_norm", x)
    axes = many_axes(axis, x.ndim)
    if isinstance(ord, str):
        raise ValueError(f"The order of a vector norm is a number, such as jnp.inf, not {ord!r}.")
    if ord is None or ord == 2:
        return _euclidean(x, axes, keepdims)
    size = jnp.abs(x)
    if ord == jnp.inf:
        return jnp.max(size, axes, keepdims=keepdims, initial=0)
    if ord == -jnp.inf:
        return jnp.min(size, axes, keepdims=keepdims)
    if ord == 0:
        return jnp.sum(x != 0, axes, dtype=size.dtype, keepdims=keepdims)
    if ord == 1:
        return jnp.sum(size, axes, keepdims=keepdims)
    return _power_norm(size, float(ord), axes, keepdims)


def _matrix_norm(x: Array, ord: Order) -> Array:
    if ord is None or ord in ("f", "fro"):
        return _euclidean(x, (x.ndim - 2, x.ndim - 1), keepdims=False)
    if ord == "nuc":
        return svdvals(x).sum(-1)
    if isinstance(ord, str) or abs(ord) not in (1, 2, jnp.inf):
        raise ValueError(f"A matrix norm has order 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}.")
    sizes = svdvals(x) if abs(ord) == 2 else jnp.abs(x).sum(-2 if abs(ord) == 1 else -1)
    return sizes.max(-1, initial=0) if ord > 0 else sizes.min(-1)


def norm(x: ArrayLike, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """A vector norm along one axis, or a matrix norm along two. By default, of all elements."""
    x = inexact("norm", x)
    axes = many_axes(axis, x.ndim)
    if axis is None and ord is None:
        return _euclidean(x, axes, keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm works along one axis or two, not {axes} of shape {x.shape}.")
    result = _matrix_norm(jnp.moveaxis(x, axes, (-2, -1)), ord)
    return jnp.expand_dims(result, axes) if keepdims else result


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """The norm of each matrix in a stack."""
    return norm(x, ord, (-2, -1), keepdims)


@standard_modes()
def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed a threshold: by default, rounding of the largest.

    As in JAX, `rtol` is despite its name the threshold itself, just as `tol` is.
    """
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank takes rtol or tol, but not both.")
    a = inexact("matrix_rank", M)
    if a.ndim < 2:
        return jnp.any(a != 0).astype(dtypes.I32)
    values = svd(a, compute_uv=False, hermitian=hermitian)
    tol = rtol if tol is None else tol
    if tol is None:
        tol = values.max(-1, initial=0) * (max(a.shape[-2:]) * float(dtypes.finfo(a.dtype).eps))
    return jnp.sum(values > jnp.expand_dims(tol, -1), axis=-1)


def cond(x: ArrayLike, p: Order = None) -> Array:
    """The condition number in the matrix norm `p`; infinite for a singular matrix."""
    spectral = p in (None, 2, -2)
    a = matrix("cond", x, square=not spectral)
    if 0 in a.shape[-2:]:
        raise ValueError(f"cond needs matrices that are not empty, and got {a.shape}.")
    if spectral:
        values = svdvals(a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = _matrix_norm(a, p) * _matrix_norm(inv(a), p)
    return jnp.where(jnp.isnan(ratio) & ~jnp.isnan(a).any((-2, -1)), jnp.inf, ratio)
