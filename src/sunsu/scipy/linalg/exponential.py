"""The matrix exponential and its derivatives, by scaling and squaring.

Higham, "The scaling and squaring method for the matrix exponential revisited" (2005).
"""

import functools
import math
from collections.abc import Callable, Sequence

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

# The degrees of Pade approximants, and the 1-norms up to which they are exact to rounding. Those of
# the lower degrees are cut by enough for the derivative to be exact too.
_REACHES = {
    dtypes.F32: {3: 0.3, 5: 1.45, 7: 3.925724783138660},
    dtypes.F64: {3: 0.0106, 5: 0.199, 7: 0.78, 13: 5.371920351148152},
}
_CHOOSY_FROM = 32  # Rows. The products of a smaller matrix cost less than choosing which to make.


def _weights(degree: int, count: int, scale: float = 1) -> list[float]:
    """The first coefficients of the numerator, for the exponential of `scale` times a matrix."""
    own = [math.comb(degree, k) / math.perm(2 * degree, k) * scale**k for k in range(degree + 1)]
    return own + [0] * (count - len(own))


def _norm(a: Array) -> Array:
    return jnp.linalg.matrix_norm(lax.stop_gradient(a), ord=1, keepdims=True)


def _pade_parts(a: Array) -> tuple[Array, Array, Array]:
    """The even and the odd terms of the numerator, and how often the quotient must be squared.

    A large matrix gets the least degree that will do. And where its powers show that the norm
    overstates it, one halving is undone (Al-Mohy and Higham, "A new scaling and squaring algorithm
    for the matrix exponential", 2009). More could spoil the quotient's rounding.
    """
    reaches, (excess, squarings) = _REACHES[dtypes.real_dtype(a.dtype)], _squarings(a)
    *lower, top = reaches
    is_choosy, shrink = a.shape[-1] >= _CHOOSY_FROM, jnp.exp2(-squarings)
    a, size = a * shrink, excess * shrink * reaches[top]

    def beyond(degree: int, products: Callable[[], list[Array]], count: int = 1) -> list[Array]:
        """Products whose weight is zero up to this degree."""
        if not is_choosy:
            return products()
        is_needed = jnp.any(size > reaches[degree])
        return lax.cond(is_needed, products, lambda: [jnp.zeros_like(a)] * count)

    square = a @ a
    (fourth,) = beyond(3, lambda: [square @ square])
    (sixth,) = beyond(5, lambda: [fourth @ square])
    weights: Sequence[ArrayLike] = _weights(top, top + 1)
    if is_choosy:
        half = reaches[top] / 2
        is_overscaled = (squarings > 0) & (_norm(fourth) <= half**4) & (_norm(sixth) <= half**6)
        choice = sum((size > reaches[each] for each in lower), is_overscaled.astype(dtypes.I32))
        table = [*(_weights(each, top + 1) for each in reaches), _weights(top, top + 1, scale=2)]
        weights = list(jnp.asarray(table, size.dtype).T[:, choice])
        squarings = squarings - is_overscaled

    powers = identity_like(a), square, fourth, sixth
    parts = [_combination(weights[first:8:2], powers) for first in (0, 1)]
    if top > 7:
        high = [weights[first::2] for first in (8, 9)]
        rest = beyond(7, lambda: [sixth @ _combination(each, powers[1:]) for each in high], count=2)
        parts = list(map(jnp.add, parts, rest))
    return parts[0], a @ parts[1], squarings


def _combination(weights: Sequence[ArrayLike], powers: Sequence[Array]) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, weights, powers))


def _squarings(a: Array) -> tuple[Array, Array]:
    """Each matrix's norm over the approximant's reach, and so how often it must be halved."""
    excess = _norm(a * (1 / max(_REACHES[dtypes.real_dtype(a.dtype)].values())))
    return excess, jnp.ceil(jnp.log2(jnp.where(excess < jnp.inf, jnp.maximum(excess, 1), 1)))


@standard_modes()
def _scale_and_square(a: Array) -> Array:
    """The running power is kept as `rest + diag(ones)`, with a one for each diagonal entry that has
    not yet decayed. Adding them at once would round away the slow rates of a stiff matrix.
    """
    (even, odd, squarings), diagonal = _pade_parts(a), on_diagonal(a)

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
    if dtypes.real_dtype(a.dtype) not in _REACHES:
        raise TypeError(f"{name} does not support dtype {a.dtype}. Cast to float32 with astype.")
    return converted(a, a.dtype)


def expm(
    A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None
) -> Array:
    """The matrix exponential. With `max_squarings`, NaN for norms above `8 * 2**max_squarings`."""
    a = _exponent("expm", A)
    if max_squarings is None:
        return exponential(a)
    return jnp.where(_squarings(a)[1] > max_squarings + 1, jnp.nan, exponential(a))


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Array | tuple[Array, Array]:
    """`expm(A)` (if `compute_expm`), and its derivative in the direction `E`."""
    a, e = (_exponent("expm_frechet", each) for each in promote_inexact("expm_frechet", A, E))
    if a.shape[-1] != e.shape[-1]:
        raise ValueError(f"expm_frechet needs equal shapes, not {a.shape} and {e.shape}.")
    a, e = jnp.broadcast_arrays(a, e)
    return (exponential(a), exponential(a, e)) if compute_expm else exponential(a, e)
