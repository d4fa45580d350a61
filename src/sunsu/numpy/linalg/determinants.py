"""Determinants, from the LU factorisation."""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, ArrayLike, ArrayType, Primitive, from_buffer
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.linalg import elimination, orthogonal
from sunsu.engine.primitives.linalg.matrices import batch_natively, identity_like, transposed
from sunsu.engine.transforms.derivatives import jvp, vjp
from sunsu.numpy.linalg.extremes import if_any
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.linalg.solving import inv
from sunsu.numpy.modes import standard_modes

Pair: TypeAlias = tuple[Array, Array]

_WRITTEN_OUT = 3  # The largest determinant that is a polynomial in the code.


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


def _from_diagonal(sign: Array, diagonal: Array) -> Pair:
    singular = jnp.any(diagonal == 0, axis=-1)
    if diagonal.type.kind == "c":
        sign = sign * jnp.prod(jnp.sign(diagonal), axis=-1)
    else:
        sign = sign * _parity(diagonal < 0, diagonal)
    logarithm = jnp.log(jnp.abs(diagonal)).sum(-1)
    return jnp.where(singular, 0, sign), jnp.where(singular, -jnp.inf, logarithm)


@custom_jvp
@standard_modes()
def _signed_logarithm(a: Array) -> Pair:
    factors, pivots, _ = elimination.lu(a)
    return _from_diagonal(_exchange_sign(pivots, a), _diagonal(factors))


@_signed_logarithm.defjvp
@standard_modes()
def _signed_logarithm_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    sign, logarithm = _signed_logarithm(*primals)
    change = (transposed(inv(*primals)) * tangents[0]).sum((-2, -1))
    if sign.type.kind == "c":
        return (sign, logarithm), (1j * change.imag * sign, change.real)
    return (sign, logarithm), (jnp.zeros_like(sign), change)


@standard_modes()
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


def _product(pivots: Array) -> Array:
    """The product along the last axis. Where a part of it could overflow, logarithms are added."""
    sizes = jnp.abs(pivots)
    logarithms = jnp.log(sizes)
    safe = jnp.abs(logarithms).sum(-1) < -math.log(dtypes.finfo(pivots.dtype).tiny)
    phases = pivots / ew.replace_zero(sizes) if pivots.type.kind == "c" else jnp.sign(pivots)
    product = jnp.where(safe[..., None], pivots, phases).prod(-1)
    return product * jnp.exp(jnp.where(safe, 0, logarithms.sum(-1)))


def _by_minors(a: Array) -> Array:
    m = [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-1])]
    if len(m) < 3:
        return m[0][0] * m[1][1] - m[0][1] * m[1][0] if len(m) == 2 else m[0][0]
    terms = [m[0][j] * (m[1][j - 2] * m[2][j - 1] - m[1][j - 1] * m[2][j - 2]) for j in range(3)]
    return terms[0] + terms[1] + terms[2]


def _by_elimination(a: Array) -> Array:
    factors, pivots, _ = elimination.lu(a)
    diagonal = _diagonal(factors)
    product = (
        diagonal.prod(-1) if surely_at_least(_WRITTEN_OUT, a.shape[-1]) else _product(diagonal)
    )
    return _exchange_sign(pivots, a) * product + 0  # Which turns -0 into 0.


@custom_jvp
@standard_modes()
def _determinant(a: Array) -> Array:
    # Expansion by minors is exact for small integers. But at size 3 its error grows with the square
    # of the condition number, so it needs twice the precision.
    size, wide = a.shape[-1], dtypes.C128 if a.type.kind == "c" else dtypes.F64
    if surely_at_least(_WRITTEN_OUT - 1, size) or (size == _WRITTEN_OUT and a.dtype != wide):
        return ew.cast(_by_minors(ew.cast(a, wide, a.type.weak)), a.dtype, a.type.weak)
    return _by_elimination(a)


@_determinant.defjvp
@standard_modes()
def _determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    (a,), (a_dot,) = primals, tangents
    if surely_at_least(_WRITTEN_OUT, a.shape[-1]):
        return _determinant(a), jvp(_by_minors, primals, tangents)[1]
    sizes = jnp.abs(_diagonal(elimination.lu(ew.stop_gradient(a))[0]))
    singular = sizes.min(-1) <= float(dtypes.finfo(a.dtype).eps) * sizes.max(-1)
    cofactors = if_any(singular, singular_cofactors, _regular_cofactors, a)
    return _determinant(a), (cofactors * a_dot).sum((-2, -1))


def _regular_cofactors(a: Array) -> Array:
    """`det(a) * inv(a).T`, with the least pivot moved across so that neither factor overflows."""
    factors, pivots, order = elimination.lu(a)
    diagonal = _diagonal(factors)
    is_least = jnp.arange(a.shape[-1]) == jnp.argmin(jnp.abs(diagonal), -1, keepdims=True)
    least = ew.stop_gradient(jnp.where(is_least, diagonal, 0).sum(-1, keepdims=True))
    others = _exchange_sign(pivots, a) * _product(diagonal / jnp.where(is_least, least, 1))
    inverse = elimination.substitute(factors, order, identity_like(a) * least[..., None], False)
    return others[..., None, None] * transposed(inverse)


@standard_modes()
def _singular_cofactors(a: Array) -> Array:
    """Complete pivoting leaves what is singular in the last corner, whose determinant is written
    out. So no vanishing pivot is divided by, and derivatives of the cofactors are right too.
    """
    rows, columns = jnp.vectorize(_complete_pivoting, signature="(n,n)->(n),(n)")(
        ew.stop_gradient(a)
    )
    split = a.shape[-1] - _WRITTEN_OUT
    inversions = (jnp.triu(each[..., :, None] > each[..., None, :]) for each in (rows, columns))
    sign = _parity(jnp.logical_xor(*inversions).sum(-1), a)

    def ordered(a: Array) -> Array:
        m = jnp.take_along_axis(a, rows[..., :, None], -2)
        return jnp.take_along_axis(m, columns[..., None, :], -1)

    # The size of the leading block's determinant stays out of the derivative, which could overflow.
    # Where even that is zero, so are the first three derivatives of the whole.
    weight = _by_elimination(ew.stop_gradient(ordered(a)[..., :split, :split]))[..., None, None]

    def relative_determinant(a: Array) -> Array:
        m = ordered(a)
        leading = m[..., :split, :split]
        leading = jnp.where(weight == 0, identity_like(leading), leading)
        solved = elimination.solve(leading, m[..., :split, split:])
        corner = m[..., split:, split:] - m[..., split:, :split] @ solved
        pivots = _diagonal(elimination.lu(leading)[0])
        return sign * (pivots / ew.stop_gradient(pivots)).prod(-1) * _by_minors(corner)

    value, pull_back = vjp(relative_determinant, a)
    return jnp.multiply(weight, pull_back(jnp.ones_like(value))[0])


def _complete_pivoting(a: Array) -> Pair:
    """The order of the rows, and of the columns, in which each pivot is the largest entry left."""

    def eliminate(state: Pair, _: None) -> tuple[Pair, Pair]:
        m, free = state
        row, column = divmod(jnp.argmax(jnp.where(free, jnp.abs(m), -1)), a.shape[0])
        m = m - jnp.outer(m[:, column] / ew.replace_zero(m[row, column]), m[row])
        return (m, free.at[row].set(False).at[:, column].set(False)), (row, column)

    rows, columns = scan(eliminate, (a, jnp.ones(a.shape, bool)), length=a.shape[0])[1]
    return rows, columns


# Few programs ever run it, so for real matrices the compiler has a short routine in its place.
singular_cofactors = Primitive(
    "singular_cofactors",
    lambda a: ArrayType(a.shape, a.dtype),
    evaluate=lambda a: np.asarray(_singular_cofactors(from_buffer(ArrayType(a.shape, a.dtype), a))),
    expand=_singular_cofactors,
    jvp=functools.partial(jvp, _singular_cofactors),
)
singular_cofactors.batch = batch_natively(singular_cofactors)


def det(a: ArrayLike) -> Array:
    """The determinant."""
    a = matrix("det", a)
    return _determinant(a) if a.shape[-1] else jnp.ones(a.shape[:-2], a.dtype)
