"""Functions of a matrix by its Schur form: the square root, and any other."""

import functools
from collections.abc import Callable

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.linalg.matrices import adjoint
from sunsu.engine.transforms.vmap import vmap
from sunsu.numpy.linalg.extremes import if_any
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.modes import standard_modes
from sunsu.scipy.linalg.factors import schur

_CIRCLE = np.exp(2j * np.pi * (np.arange(16) + 0.5) / 16)
_SHRINKING = 0.5 ** np.arange(32)


def _fill_above_diagonal(diagonal: Array, entry: Callable[[Array, Array, Array], Array]) -> Array:
    """Build a triangle by columns, upwards. `entry(x, i, j)` sees zeros where x is unfilled."""

    def fill_column(j: Array, x: Array) -> Array:
        return lax.fori_loop(0, j, lambda k, x: x.at[j - 1 - k, j].set(entry(x, j - 1 - k, j)), x)

    return lax.fori_loop(1, len(diagonal), fill_column, jnp.diag(diagonal))


def _square_root(a: Array) -> Array:
    """Bjorck and Hammarling, "A Schur method for the square root of a matrix" (1983)."""
    form, basis = schur(a, "complex")

    def entry(root: Array, i: Array, j: Array) -> Array:
        rest = form[i, j] - root[i] @ root[:, j]
        return jnp.where(rest == 0, 0, rest / (root[i, i] + root[j, j]))

    return basis @ _fill_above_diagonal(jnp.sqrt(jnp.diagonal(form)), entry) @ adjoint(basis)


_square_roots = jit(jnp.vectorize(_square_root, signature="(n,n)->(n,n)"))


@standard_modes()
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix, which is always complex."""
    if blocksize > 1:
        raise NotImplementedError("sqrtm does not support a blocksize above 1.")
    return _square_roots(matrix("sqrtm", A))


@jit
def _parlett(form: Array, values: Array) -> Array:
    """A function of a triangle, from its values on the diagonal: the two must commute."""

    def entry(x: Array, i: Array, j: Array) -> Array:
        gap = form[j, j] - form[i, i]
        return (form[i] @ x[:, j] - x[i] @ form[:, j]) / jnp.where(gap == 0, 1, gap)

    return _fill_above_diagonal(values, entry)


def _crowded(form: Array) -> Array:
    """The eigenvalues so near an earlier one, for their coupling, that `_parlett` would fail."""
    eigenvalues, epsilon = jnp.diagonal(form), float(dtypes.finfo(form.dtype).eps)
    coupling = jnp.abs(jnp.triu(form, 1)).max(initial=0)
    near = jnp.abs(eigenvalues[:, None] - eigenvalues[None]) < epsilon**0.25 * coupling
    is_normal = coupling <= 16 * epsilon * jnp.linalg.norm(form)
    return jnp.triu(near, 1).any(0) & ~is_normal


def _spread_out(func: Callable[[Array], Array], form: Array, crowded: Array) -> Array:
    """Move the crowded eigenvalues apart by a complex step, and average over a circle of steps.

    By Cauchy's formula that is the function at the centre. The radius is the largest for which the
    formula holds on the diagonal, and zero if `func` is not analytic there.
    """
    eigenvalues, real = jnp.diagonal(form), dtypes.real_dtype(form.dtype)
    shares = jnp.where(crowded, jnp.cumsum(crowded) / jnp.maximum(crowded.sum(), 1), 0)
    steps = jnp.asarray(_CIRCLE, form.dtype)[:, None] * shares.astype(real)
    radii = jnp.abs(form).max() * jnp.asarray(_SHRINKING, real)
    centres = func(eigenvalues)
    circles = vmap(vmap(func))(eigenvalues + radii[:, None, None] * steps)
    misses = jnp.abs((circles - centres).mean(1))
    holds = (misses <= 8 * float(dtypes.finfo(real).eps) * jnp.abs(circles).min(1)).all(1)
    radius = jnp.where(holds, radii, 0).max()

    def at(step: Array) -> Array:
        values = func(eigenvalues + radius * step).astype(form.dtype)
        return _parlett(form + jnp.diag(radius * step), values)

    return jnp.mean(vmap(at)(steps), 0)


@standard_modes(callbacks=("func",))
def funm(
    A: ArrayLike, func: Callable[[Array], Array], disp: bool = True
) -> Array | tuple[Array, Array]:
    """Apply a scalar function to a matrix. Without `disp`, give an estimate of the error too."""
    a = matrix("funm", A)
    if a.ndim != 2:
        raise ValueError(f"funm needs one square matrix, not shape {a.shape}.")
    form, basis = schur(a, "complex")
    eigenvalues = jnp.diagonal(form)

    def directly(form: Array, crowded: Array) -> Array:
        return _parlett(form, func(jnp.diagonal(form)).astype(form.dtype))

    crowded = _crowded(form)
    triangle = if_any(crowded, functools.partial(_spread_out, func), directly, form, crowded)
    result = basis @ triangle @ adjoint(basis)
    if disp:
        return result
    gaps = jnp.abs(eigenvalues[:, None] - eigenvalues[None])
    closest = jnp.where(jnp.eye(len(a), dtype=bool), jnp.abs(form[0, 0]), gaps).min()
    epsilon = float(dtypes.finfo(a.dtype).eps)
    coupling = jnp.linalg.norm(jnp.triu(form, 1), 1)
    error = epsilon / jnp.where(closest == 0, epsilon, closest) * coupling
    return result, jnp.where(jnp.isinf(result).any(), jnp.inf, jnp.clip(error, epsilon, 1))
