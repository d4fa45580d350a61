"""The gamma distribution, its reparameterised derivative, and the distributions built on it."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import U32
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike, DType, DTypeLike, Shape, constant
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives import elementwise, streams, transcendental
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.random import is_partitionable, random_fold_in, split_keys
from sunsu.engine.transforms.vmap import vmap
from sunsu.lax.special import random_gamma_grad
from sunsu.numpy.modes import standard_modes
from sunsu.random import approximate
from sunsu.random.basic import fine_normal, fine_uniform, rademacher, subkeys
from sunsu.random.checks import float_parameters, result_dtype, result_shape, working_dtype
from sunsu.random.continuous import fine_exponential
from sunsu.random.entry import keyed


def _child(keys: Array, position: int, count: int) -> Array:
    """The key at `position` in a split of each of `keys` into `count`."""
    if streams.splits_by_folding(keys.dtype, is_partitionable()):
        return random_fold_in(keys, constant(position, U32))
    return streams.columns(split_keys(keys, (count,)))[position]


def _next_normal_keys(redraw: Array, normal_keys: Array, attempt_keys: Array) -> Array:
    """The keys for another normal within the same attempt, or for the first of a new one."""
    if streams.splits_by_folding(normal_keys.dtype, is_partitionable()):  # One block, not two.
        parents = elementwise.select(redraw, normal_keys, attempt_keys)
        return random_fold_in(parents, cast(~redraw, U32))
    return elementwise.select(redraw, _child(normal_keys, 0, 2), _child(attempt_keys, 1, 3))


class _Search(NamedTuple):
    """The state of every element's rejection loop."""

    attempt_keys: Array
    normal_keys: Array
    cube: Array
    accepted: Array


def _accepted_cube(keys: Array, shifted: Array, dtype: DType) -> Array:
    """The V that makes `shifted` * V a gamma number of shape `shifted` + 1/3.

    Marsaglia and Tsang, ACM TOMS 26(3), 2000. Each element has its own keys and all advance in
    step, so the loop vectorises. A pass accepts 95% or more of those that are left.
    """
    slope = (1 / 3) / jnp.sqrt(shifted)
    # One in 36 * shifted is to be rejected. For huge shapes, rounding would reject far more.
    is_huge = shifted > 100 / float(dtypes.finfo(shifted.dtype).eps)

    def attempt(search: _Search) -> _Search:
        normal = fine_normal(_child(search.normal_keys, 1, 2), (), dtype)
        level = fine_uniform(_child(search.attempt_keys, 2, 3), (), dtype)
        root, square = 1 + normal * slope, normal * normal
        cube = root * root * root
        # Both tests are worded so that a NaN parameter is accepted at once.
        rejected = (level >= 1 - 0.0331 * (square * square)) & (
            jnp.log(level) >= square / 2 + shifted * (1 - cube + jnp.log(cube))
        )
        # A root that is not positive draws another normal within the same attempt.
        redraw = root <= 0
        attempt_keys = elementwise.select(
            redraw, search.attempt_keys, _child(search.attempt_keys, 0, 3)
        )
        return _Search(
            attempt_keys,
            _next_normal_keys(redraw, search.normal_keys, attempt_keys),
            jnp.where(search.accepted, search.cube, cube),
            search.accepted | is_huge | ~(redraw | rejected),
        )

    start = _Search(keys, _child(keys, 1, 3), jnp.ones_like(shifted), jnp.zeros(keys.shape, bool))
    cube: Array = while_loop(lambda search: ~search.accepted.all(), attempt, start).cube
    return cube


class _Gamma(NamedTuple):
    """Gamma numbers, and their logarithms, which do not underflow. One not used costs nothing."""

    value: Array
    logarithm: Array

    @property
    def is_normal(self) -> Array:
        """Where `value` is large enough to be divided by."""
        return self.value > float(dtypes.finfo(self.value.dtype).tiny) ** 0.9

    @property
    def divisor(self) -> Array:
        return jnp.where(self.is_normal, self.value, 1)


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def _gamma(keys: Array, alpha: Array, dtype: DType) -> _Gamma:
    # Below 1, draw for alpha + 1 and scale by a uniform number to the power 1 / alpha.
    small = ~(alpha >= 1)
    shifted = jnp.where(small, alpha + 1, alpha) - 1 / 3
    cube = _accepted_cube(_child(keys, 0, 2), shifted, dtype)
    level = fine_uniform(_child(keys, 1, 2), (), dtype)
    boost = jnp.where(small & (level != 0), jnp.log1p(-level) * (1 / alpha), 0)
    return _Gamma(
        shifted * cube * jnp.where(small, jnp.power(1 - level, 1 / alpha), 1),
        jnp.log(shifted) + jnp.log(cube) + boost,
    )


@_gamma.defjvp
@standard_modes()
def _gamma_jvp(
    dtype: DType, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[_Gamma, _Gamma]:
    """Each number moves so that its quantile stays (Figurnov, Mohamed and Mnih, 2018)."""
    keys, alpha = primals
    drawn = _gamma(keys, alpha, dtype)
    # Near zero the distribution function is x ** alpha / gamma(alpha + 1).
    limit = (transcendental.digamma(alpha + 1) - drawn.logarithm) / alpha
    slope = jnp.where(
        drawn.is_normal, random_gamma_grad(alpha, drawn.divisor) / drawn.divisor, limit
    )
    moved = jnp.where(drawn.value == 0, 0, slope * drawn.value)
    return drawn, _Gamma(moved * tangents[1], slope * tangents[1])


def _draw(key: Array, alpha: Array, shape: Shape, dtype: DType, method: str = "exact") -> _Gamma:
    """Gamma numbers for a draw of `dtype`. They and `alpha` have the working dtype."""
    alpha = jnp.broadcast_to(alpha, shape)
    if approximate.is_approximate("a gamma sampler", method):
        logarithm = approximate.log_gamma(key, alpha)
        return _Gamma(jnp.exp(logarithm), logarithm)
    keys = streams.unpooled(split_keys(key, (math.prod(shape),)))
    return _Gamma(*(each.reshape(shape) for each in _gamma(keys, alpha.reshape(keys.shape), dtype)))


@keyed("a", prefixes=True)
def gamma(
    key: Array,
    a: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
) -> Array:
    """Gamma numbers with shape parameter `a` and scale 1, differentiable in `a`."""
    shape, dtype, [a] = float_parameters("gamma", shape, dtype, a)
    return cast(_draw(key, a, shape, dtype, method).value, dtype)


@keyed("a", prefixes=True)
def loggamma(
    key: Array,
    a: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
) -> Array:
    """The logarithms of `gamma`'s numbers, which do not underflow when `a` is small."""
    shape, dtype, [a] = float_parameters("loggamma", shape, dtype, a)
    return cast(_draw(key, a, shape, dtype, method).logarithm, dtype)


@keyed("a", "b", prefixes=True)
def beta(
    key: Array,
    a: ArrayLike,
    b: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
) -> Array:
    """Beta numbers, differentiable in `a` and `b`."""
    shape, dtype, [a, b] = float_parameters("beta", shape, dtype, a, b)
    first, second = (
        _draw(each, alpha, shape, dtype, method).logarithm
        for each, alpha in zip(subkeys(key), (a, b))
    )
    larger = jnp.maximum(first, second)
    first, second = jnp.exp(first - larger), jnp.exp(second - larger)
    return cast(first / (first + second), dtype)


@keyed("alpha")
def dirichlet(
    key: Array, alpha: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Points of the simplex, with the concentrations along the last axis of `alpha`."""
    if not (own := jnp.shape(alpha)):
        raise ValueError("dirichlet takes a vector of concentrations as `alpha`, not a scalar.")
    shape = result_shape("dirichlet", shape, own[:-1]) + own[-1:]
    shape, dtype, [alpha] = float_parameters("dirichlet", shape, dtype, alpha)
    logarithms = _draw(key, alpha, shape, dtype).logarithm
    largest = jnp.max(logarithms, axis=-1, keepdims=True, initial=-math.inf)
    weights = jnp.exp(logarithms - elementwise.stop_gradient(largest))
    return cast(weights / jnp.sum(weights, axis=-1, keepdims=True), dtype)


@keyed("df", prefixes=True)
def chisquare(
    key: Array,
    df: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
) -> Array:
    """Chi-squared numbers with `df` degrees of freedom."""
    shape, dtype, [df] = float_parameters("chisquare", shape, dtype, df)
    return cast(2 * jnp.exp(_draw(key, df / 2, shape, dtype, method).logarithm), dtype)


@keyed("dfnum", "dfden", prefixes=True)
def f(
    key: Array,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """F-distributed numbers: the ratio of two chi-squared ones, each over its own mean."""
    shape, dtype, [dfnum, dfden] = float_parameters("f", shape, dtype, dfnum, dfden)
    bottom, top = (
        _draw(each, df / 2, shape, dtype).logarithm
        for each, df in zip(subkeys(key), (dfden, dfnum))
    )
    # With few degrees of freedom both may underflow, though their ratio does not.
    shift = elementwise.stop_gradient(
        jnp.where(jnp.minimum(top, bottom) < -60, top / 2 + bottom / 2, 0)
    )
    return cast((2 * jnp.exp(top - shift) / dfnum) / (2 * jnp.exp(bottom - shift) / dfden), dtype)


@keyed("df", prefixes=True)
def t(
    key: Array, df: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Student's t numbers with `df` degrees of freedom."""
    shape, dtype, [df] = float_parameters("t", shape, dtype, df)
    normal_key, gamma_key = subkeys(key)
    half = jnp.where(df == math.inf, 2.0**100, df / 2)
    precision = _draw(gamma_key, half, shape, dtype)
    far = jnp.exp((jnp.log(half) - precision.logarithm) / 2)
    spread = jnp.where(precision.is_normal, jnp.sqrt(half / precision.divisor), far)
    return cast(fine_normal(normal_key, shape, dtype) * spread, dtype)


def _generalized_normal(key: Array, p: Array, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    """Its numbers x in the working dtype, and |x| ** p, which underflows often if `p` is large."""
    gamma_key, sign_key = subkeys(key)
    power = _draw(gamma_key, 1 / p, shape, dtype)
    size = jnp.where(power.is_normal, power.divisor ** (1 / p), jnp.exp(power.logarithm / p))
    return rademacher(sign_key, shape, size.dtype) * size, power.value


@keyed("p", prefixes=True)
def generalized_normal(
    key: Array, p: ArrayLike, shape: Shape = (), dtype: DTypeLike | None = None
) -> Array:
    """Numbers with density proportional to exp(-|x| ** p)."""
    shape, dtype, [power] = float_parameters("generalized_normal", shape, dtype, p)
    return cast(_generalized_normal(key, power, shape, dtype)[0], dtypes.result_type(dtype, p))


@keyed("p")
def ball(
    key: Array, d: int, p: ArrayLike = 2, shape: Shape = (), dtype: DTypeLike | None = None
) -> Array:
    """Uniform points of the unit p-norm ball in `d` dimensions (Barthe and others, 2005)."""
    dtype = result_dtype("ball", dtype)
    point_key, slack_key = subkeys(key)
    power = jnp.astype(p, working_dtype(dtype))
    points, powers = _generalized_normal(point_key, power, (*shape, d), dtype)
    total = jnp.sum(powers, axis=-1) + fine_exponential(slack_key, shape, dtype)
    return cast(points / (total ** (1 / power))[..., None], dtypes.result_type(dtype, p))


def gamma_of_keys(keys: Array, a: ArrayLike, log_space: bool) -> Array:
    """What `random_gamma_p` computes. The axes of `keys` are the first ones of `a`."""
    if keys.ndim:
        return vmap(lambda key, a: gamma_of_keys(key, a, log_space))(keys, a)
    return (loggamma if log_space else gamma)(keys, a, dtype=jnp.result_type(a))
