"""Determinants, from the LU factorisation."""

from typing import Any, NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.linalg import elimination, orthogonal, triangular
from sunsu.engine.primitives.linalg.matrices import identity_like, transposed
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.linalg.solving import inv
from sunsu.numpy.operands import ArrayLike


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def _diagonal(a: Array) -> Array:
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def _parity(flips: Array, like: Array) -> Array:
    """-1 where an odd number of `flips` are set, and otherwise 1."""
    return (1 - 2 * (flips.sum(-1) & 1)).astype(like.dtype)


def _exchange_sign(pivots: Array, like: Array) -> Array:
    rows = shape.iota_along(pivots.dtype, pivots.shape, pivots.ndim - 1)
    return _parity(pivots != rows, like)


def _from_diagonal(sign: Array, diagonal: Array) -> tuple[Array, Array]:
    singular = jnp.any(diagonal == 0, axis=-1)
    if diagonal.type.kind == "c":
        sign = sign * jnp.prod(jnp.sign(diagonal), axis=-1)
    else:
        sign = sign * _parity(diagonal < 0, diagonal)
    logarithm = jnp.log(jnp.abs(diagonal)).sum(-1)
    return jnp.where(singular, 0, sign), jnp.where(singular, -jnp.inf, logarithm)


@custom_jvp
def _signed_logarithm(a: Array) -> tuple[Array, Array]:
    factors, pivots, _ = elimination.lu(a)
    return _from_diagonal(_exchange_sign(pivots, a), _diagonal(factors))


@_signed_logarithm.defjvp
def _signed_logarithm_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    sign, logarithm = _signed_logarithm(*primals)
    change = (transposed(inv(*primals)) * tangents[0]).sum((-2, -1))
    if sign.type.kind == "c":
        return (sign, logarithm), (1j * change.imag * sign, change.real)
    return (sign, logarithm), (jnp.zeros_like(sign), change)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude, by "lu" or by "qr"."""
    a = matrix("slogdet", a)
    if method in (None, "lu"):
        return SlogdetResult(*_signed_logarithm(a))
    if method != "qr":
        raise ValueError(f"slogdet has the methods 'lu' and 'qr', not {method!r}.")
    if a.type.kind == "c":
        raise NotImplementedError("slogdet with method='qr' needs a real matrix.")
    packed, scales = orthogonal.reflectors(a, pivoting=False)
    return SlogdetResult(*_from_diagonal(_parity(scales != 0, a), _diagonal(packed)))


@custom_jvp
def _determinant(a: Array) -> Array:
    sign, logarithm = _signed_logarithm(a)
    return sign * jnp.exp(logarithm).astype(sign.dtype)


@_determinant.defjvp
def _determinant_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _determinant(*primals), (transposed(_adjugate(*primals)) * tangents[0]).sum((-2, -1))


def _adjugate(a: Array) -> Array:
    """`det(a) * inv(a)`, without dividing by the last pivot, which a singular matrix makes zero."""
    if not a.size:
        return a
    factors, pivots, order = elimination.lu(a)
    diagonal = _diagonal(factors)
    minor = (_exchange_sign(pivots, a) * diagonal[..., :-1].prod(-1))[..., None, None]
    identity = identity_like(a)
    factors = jnp.where(minor == 0, identity, factors.at[..., -1, -1].set(1))
    x = triangular.solve_left(factors, elimination.take_rows(identity, order), True, unit=True)
    x = x.at[..., :-1, :].multiply(diagonal[..., -1:, None])
    return minor * triangular.solve_left(factors, x, lower=False)


def det(a: ArrayLike) -> Array:
    """The determinant."""
    a = matrix("det", a)
    if a.shape[-1] not in (2, 3):
        return _determinant(a)
    m = [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-1])]
    if len(m) == 2:
        return m[0][0] * m[1][1] - m[0][1] * m[1][0]
    terms = [m[0][j] * (m[1][j - 2] * m[2][j - 1] - m[1][j - 1] * m[2][j - 2]) for j in range(3)]
    return terms[0] + terms[1] + terms[2]
