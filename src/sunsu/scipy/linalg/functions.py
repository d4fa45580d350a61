"""Functions of matrices: the exponential, the square root, and any other by its Schur form."""

import functools
import math
from collections.abc import Callable
from typing import Any

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.linalg.matrices import adjoint, identity_like
from sunsu.engine.transforms.derivatives import jvp
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy.linalg.factors import schur
from sunsu.scipy.linalg.solving import solve_triangular

# The degree of a Pade approximant, and the 1-norm up to which it is exact to rounding. Higham,
# "The scaling and squaring method for the matrix exponential revisited" (2005).
_PADE = {dtypes.F32: (7, 3.925724783138660), dtypes.F64: (13, 5.371920351148152)}


def _pade_parts(a: Array, degree: int) -> tuple[Array, Array]:
    """The even and the odd terms of the numerator. The denominator is their difference."""
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    square = a @ a
    powers = [identity_like(a), square, square @ square]
    powers.append(powers[2] @ square)

    def combine(coefficients: list[float]) -> Any:
        total: Any = sum(weight * power for weight, power in zip(coefficients, powers))
        return total + powers[3] @ combine([0, *coefficients[4:]]) if coefficients[4:] else total

    return combine(weights[::2]), a @ combine(weights[1::2])


@functools.partial(jit, static_argnums=(1, 2))
def _exponential(a: Array, upper_triangular: bool, max_squarings: int) -> Array:
    degree, reach = _PADE[dtypes.real_dtype(a.dtype)]
    size = jnp.linalg.matrix_norm(lax.stop_gradient(a), ord=1, keepdims=True)
    squarings = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)
    even, odd = _pade_parts(a / (2**squarings).astype(a.dtype), degree)
    result = (solve_triangular if upper_triangular else jnp.linalg.solve)(even - odd, even + odd)

    def square_if_due(k: Array, x: Array) -> Array:
        due = k < squarings
        return lax.cond(due.any(), lambda x: jnp.where(due, x @ x, x), lambda x: x, x)

    # A loop of fixed length can be differentiated in reverse.
    result = lax.fori_loop(0, max_squarings + 1, square_if_due, result)
    return jnp.where(squarings > max_squarings + 1, jnp.nan, result)


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential; NaN if the norm of `A` is above about `8 * 2**max_squarings`."""
    a = matrix("expm", A)
    if dtypes.real_dtype(a.dtype) not in _PADE:
        raise TypeError(f"expm does not support dtype {a.dtype}. Cast to float32 with astype.")
    return _exponential(a, upper_triangular, max_squarings)


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` (if `compute_expm`), and its derivative in the direction `E`."""
    a, direction = promote_inexact("expm_frechet", A, E)
    if a.shape[-2:] != direction.shape[-2:]:
        raise ValueError(f"expm_frechet needs equal shapes, not {a.shape} and {direction.shape}.")
    a, direction = jnp.broadcast_arrays(a, direction)
    results = jvp(expm, (a,), (direction,))
    return results if compute_expm else results[1]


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


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """Apply a scalar function to a matrix. Without `disp`, give an estimate of the error too."""
    a = matrix("funm", A)
    if a.ndim != 2:
        raise ValueError(f"funm needs one square matrix, not shape {a.shape}.")
    form, basis = schur(a, "complex")
    eigenvalues = jnp.diagonal(form)
    result = basis @ _parlett(form, func(eigenvalues).astype(form.dtype)) @ adjoint(basis)
    if disp:
        return result
    gaps = jnp.abs(eigenvalues[:, None] - eigenvalues[None])
    closest = jnp.where(jnp.eye(len(a), dtype=bool), jnp.abs(form[0, 0]), gaps).min()
    epsilon = float(dtypes.finfo(a.dtype).eps)
    error = (
        epsilon / jnp.where(closest == 0, epsilon, closest) * jnp.linalg.norm(jnp.triu(form, 1), 1)
    )
    return result, jnp.where(jnp.isinf(result).any(), jnp.inf, jnp.clip(error, epsilon, 1))
