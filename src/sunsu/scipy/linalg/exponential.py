"""The matrix exponential and its derivatives, by scaling and squaring.

Higham, "The scaling and squaring method for the matrix exponential revisited" (2005).
"""

import functools
import math
from collections.abc import Sequence

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, ArrayType, Operand, Primitive, Tangent, Zero
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives.linalg.matrices import batch_natively, identity_like, on_diagonal
from sunsu.engine.transforms.derivatives import jvp
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import converted, promote_inexact

# The degree of a Pade approximant, and the 1-norm up to which it is exact to rounding.
_PADE = {dtypes.F32: (7, 3.925724783138660), dtypes.F64: (13, 5.371920351148152)}


def _pade_parts(a: Array, degree: int) -> tuple[Array, Array]:
    """The even and the odd terms of the numerator. The denominator is their difference."""
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    square = a @ a
    powers = [identity_like(a), square, square @ square]
    powers.append(powers[2] @ square)

    def combine(coefficients: list[float]) -> Array:
        total = functools.reduce(jnp.add, map(jnp.multiply, coefficients, powers))
        return total + powers[3] @ combine([0, *coefficients[4:]]) if coefficients[4:] else total

    return combine(weights[::2]), a @ combine(weights[1::2])


def _squarings(a: Array) -> Array:
    """How often each matrix must be halved for the approximant to hold."""
    _, reach = _PADE[dtypes.real_dtype(a.dtype)]
    size = jnp.linalg.matrix_norm(lax.stop_gradient(a) / reach, ord=1, keepdims=True)
    return jnp.ceil(jnp.log2(jnp.where(size < jnp.inf, jnp.maximum(size, 1), 1)))


@standard_modes()
def _scale_and_square(a: Array) -> Array:
    """The running power is kept as `rest + diag(ones)`, with a one for each diagonal entry that has
    not yet decayed. Adding them at once would round away the slow rates of a stiff matrix.
    """
    squarings, diagonal = _squarings(a), on_diagonal(a)
    even, odd = _pade_parts(a * 0.5**squarings, _PADE[dtypes.real_dtype(a.dtype)][0])

    def square(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, rest, ones = state
        decayed = ones * (jnp.abs(jnp.linalg.diagonal(rest)[..., None] + 1) < 0.5)
        rest, ones = rest + jnp.where(diagonal, decayed, 0), ones - decayed
        squared = rest @ rest + (ones + ones.mT) * rest
        return count + 1, jnp.where(count < squarings, squared, rest), ones

    most = squarings.max(initial=0)
    start = jnp.zeros_like(most), jnp.linalg.solve(even - odd, 2 * odd)
    ones = jnp.ones((*a.shape[:-1], 1), most.dtype)
    _, rest, ones = lax.while_loop(lambda state: state[0] < most, square, (*start, ones))
    return jnp.add(rest, jnp.where(diagonal, ones, 0))


@jit
def _derivative(a: Array, *directions: Array) -> Array:
    if not directions:
        return _scale_and_square(a)
    return jvp(lambda a: _derivative(a, *directions[1:]), (a,), directions[:1])[1]


def _jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    a, *directions = primals
    terms = [
        exponential(a, tangent, *(each for k, each in enumerate(directions, 1) if k != position))
        for position, tangent in enumerate(tangents)
        if not isinstance(tangent, Zero)
    ]
    return exponential(*primals), functools.reduce(ew.add, terms)


def _transpose(cotangent: Array, *operands: Operand) -> list[Array | None]:
    result = exponential(*(each.mT for each in operands if isinstance(each, Array)), cotangent)
    return [None if isinstance(each, Array) else result for each in operands]


# `exponential(a, *directions)` is the derivative of exp(a) along each of the directions in turn. It
# is symmetric in them, and its transpose is the same at `a.T`. So reverse mode stores no squares,
# and their number needs no bound.
exponential: Primitive = Primitive(
    "matrix_exponential",
    lambda a, *directions: ArrayType(a.shape, a.dtype),
    execute=_derivative,
    expand=_derivative,
    jvp=_jvp,
    transpose=_transpose,
)
exponential.batch = batch_natively(exponential)


def _exponent(name: str, value: ArrayLike) -> Array:
    a = matrix(name, value)
    if dtypes.real_dtype(a.dtype) not in _PADE:
        raise TypeError(f"{name} does not support dtype {a.dtype}. Cast to float32 with astype.")
    return converted(a, a.dtype)


def expm(
    A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None
) -> Array:
    """The matrix exponential. With `max_squarings`, NaN for norms above `8 * 2**max_squarings`."""
    a = _exponent("expm", A)
    if max_squarings is None:
        return exponential(a)
    return jnp.where(_squarings(a) > max_squarings + 1, jnp.nan, exponential(a))


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Array | tuple[Array, Array]:
    """`expm(A)` (if `compute_expm`), and its derivative in the direction `E`."""
    a, e = (_exponent("expm_frechet", each) for each in promote_inexact("expm_frechet", A, E))
    if a.shape[-1] != e.shape[-1]:
        raise ValueError(f"expm_frechet needs equal shapes, not {a.shape} and {e.shape}.")
    a, e = jnp.broadcast_arrays(a, e)
    return (exponential(a), exponential(a, e)) if compute_expm else exponential(a, e)
