"""The gamma distribution, its reparameterised derivative, and the distributions built on it."""

import functools
import math
from typing import Any, NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import U32
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, Shape, constant
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.primitives import elementwise, special, transcendental
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.random import cipher, random_split
from sunsu.random.basic import rademacher, standard_normal, subkeys, unit_uniform
from sunsu.random.checks import float_parameters, result_dtype, result_shape
from sunsu.random.continuous import exponential
from sunsu.random.entry import keyed


def _child(keys: Array, position: Any) -> Array:
    """The key at `position` in a split of each of `keys`."""
    position = constant(position, U32) if isinstance(position, int) else position
    return cipher(keys, constant(0, U32), position, purpose="derive")


class _Search(NamedTuple):
    """The state of every element's rejection loop."""

    attempt_keys: Array
    normal_keys: Array
    cube: Array
    accepted: Array


def _accepted_cube(keys: Array, shifted: Array) -> Array:
    """The V that makes `shifted` * V a gamma number of shape `shifted` + 1/3.

    Marsaglia and Tsang, ACM TOMS 26(3), 2000. Each element has its own keys and all advance in
    step, so the loop vectorises. A pass accepts 95% or more of those that are left.
    """
    slope = (1 / 3) / jnp.sqrt(shifted)

    def attempt(search: _Search) -> _Search:
        normal = standard_normal(_child(search.normal_keys, 1), (), shifted.dtype)
        level = unit_uniform(_child(search.attempt_keys, 2), (), shifted.dtype)
        root, square = 1 + normal * slope, normal * normal
        cube = root * root * root
        # Both tests are worded so that a NaN parameter is accepted at once.
        rejected = (level >= 1 - 0.0331 * (square * square)) & (
            jnp.log(level) >= square / 2 + shifted * (1 - cube + jnp.log(cube))
        )
        # A root that is not positive draws another normal within the same attempt.
        redraw = root <= 0
        attempt_keys = elementwise.select(
            redraw, search.attempt_keys, _child(search.attempt_keys, 0)
        )
        parents = elementwise.select(redraw, search.normal_keys, attempt_keys)
        return _Search(
            attempt_keys,
            _child(parents, cast(~redraw, U32)),
            jnp.where(search.accepted, search.cube, cube),
            search.accepted | ~(redraw | rejected),
        )

    start = _Search(keys, _child(keys, 1), jnp.ones_like(shifted), jnp.zeros(keys.shape, bool))
    cube: Array = while_loop(lambda search: ~search.accepted.all(), attempt, start).cube
    return cube


@functools.partial(custom_jvp, nondiff_argnums=(2,))
def _gamma(keys: Array, alpha: Array, logarithm: bool) -> Array:
    # Below 1, draw for alpha + 1 and scale by a uniform number to the power 1 / alpha.
    small = ~(alpha >= 1)
    shifted = jnp.where(small, alpha + 1, alpha) - 1 / 3
    cube = _accepted_cube(_child(keys, 0), shifted)
    level = unit_uniform(_child(keys, 1), (), alpha.dtype)
    if logarithm:
        boost = jnp.where(small & (level != 0), jnp.log1p(-level) * (1 / alpha), 0)
        return jnp.log(shifted) + jnp.log(cube) + boost
    return shifted * cube * jnp.where(small, jnp.power(1 - level, 1 / alpha), 1)


def _log_slope(alpha: Array, drawn: Array) -> Array:
    """d log(x) / d alpha with the quantile of x held fixed (Figurnov, Mohamed and Mnih, 2018)."""
    dtype = alpha.dtype
    drawn = jnp.maximum(drawn, float(dtypes.finfo(dtype).tiny))
    # The terms of the log density cancel, too much for single precision once alpha is large.
    alpha, drawn = cast(alpha, dtypes.F64), cast(drawn, dtypes.F64)
    power = elementwise.multiply(alpha, transcendental.log(drawn))
    exponent = elementwise.subtract(elementwise.add(drawn, transcendental.lgamma(alpha)), power)
    slope = elementwise.multiply(special.igamma_grad_a(alpha, drawn), transcendental.exp(exponent))
    return -cast(slope, dtype)


@_gamma.defjvp
def _gamma_jvp(logarithm: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    keys, alpha = primals
    drawn = _gamma(keys, alpha, logarithm)
    slope = _log_slope(alpha, jnp.exp(drawn)) if logarithm else _log_slope(alpha, drawn) * drawn
    return drawn, slope * tangents[1]


def _draw(key: Array, alpha: Array, shape: Shape, logarithm: bool) -> Array:
    keys = random_split(key, shape=(math.prod(shape),))
    drawn: Array = _gamma(keys, jnp.broadcast_to(alpha, shape).reshape(keys.shape), logarithm)
    return drawn.reshape(shape)


@keyed("a", prefixes=True)
def gamma(key: Array, a: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """Gamma numbers with shape parameter `a` and scale 1, differentiable in `a`."""
    shape, dtype, a = float_parameters("gamma", shape, dtype, a)
    return _draw(key, a, shape, False)


@keyed("a", prefixes=True)
def loggamma(key: Array, a: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """The logarithms of `gamma`'s numbers, which do not underflow when `a` is small."""
    shape, dtype, a = float_parameters("loggamma", shape, dtype, a)
    return _draw(key, a, shape, True)


@keyed("a", "b", prefixes=True)
def beta(key: Array, a: Any, b: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """Beta numbers, differentiable in `a` and `b`."""
    shape, dtype, a, b = float_parameters("beta", shape, dtype, a, b)
    first, second = (_draw(k, alpha, shape, True) for k, alpha in zip(subkeys(key), (a, b)))
    larger = jnp.maximum(first, second)
    first, second = jnp.exp(first - larger), jnp.exp(second - larger)
    return first / (first + second)


@keyed("alpha")
def dirichlet(key: Array, alpha: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """Points of the simplex, with the concentrations along the last axis of `alpha`."""
    if not alpha.ndim:
        raise ValueError("dirichlet takes a vector of concentrations as `alpha`, not a scalar.")
    shape = result_shape("dirichlet", shape, alpha.shape[:-1]) + alpha.shape[-1:]
    logarithms = loggamma(key, alpha, shape, result_dtype("dirichlet", dtype))
    largest = jnp.max(logarithms, axis=-1, keepdims=True, initial=-math.inf)
    weights = jnp.exp(logarithms - elementwise.stop_gradient(largest))
    return weights / jnp.sum(weights, axis=-1, keepdims=True)


@keyed("df", prefixes=True)
def chisquare(key: Array, df: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """Chi-squared numbers with `df` degrees of freedom."""
    shape, dtype, df = float_parameters("chisquare", shape, dtype, df)
    return 2 * jnp.exp(_draw(key, df / 2, shape, True))


@keyed("dfnum", "dfden", prefixes=True)
def f(key: Array, dfnum: Any, dfden: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """F-distributed numbers: the ratio of two chi-squared ones, each over its own mean."""
    shape, dtype, dfnum, dfden = float_parameters("f", shape, dtype, dfnum, dfden)
    denominator_key, numerator_key = subkeys(key)
    numerator = chisquare(numerator_key, dfnum, shape, dtype) / dfnum
    return numerator / (chisquare(denominator_key, dfden, shape, dtype) / dfden)


@keyed("df", prefixes=True)
def t(key: Array, df: Any, shape: Shape | None = None, dtype: Any = None) -> Array:
    """Student's t numbers with `df` degrees of freedom."""
    shape, dtype, df = float_parameters("t", shape, dtype, df)
    normal_key, gamma_key = subkeys(key)
    precision = _draw(gamma_key, df / 2, shape, False)
    return standard_normal(normal_key, shape, dtype) * jnp.sqrt(df / 2 / precision)


@keyed("p", prefixes=True)
def generalized_normal(key: Array, p: Any, shape: Shape = (), dtype: Any = None) -> Array:
    """Numbers with density proportional to exp(-|x| ** p)."""
    dtype = result_dtype("generalized_normal", dtype)
    gamma_key, sign_key = subkeys(key)
    return rademacher(sign_key, shape, dtype) * gamma(gamma_key, 1 / p, shape, dtype) ** (1 / p)


@keyed("p")
def ball(key: Array, d: int, p: Any = 2, shape: Shape = (), dtype: Any = None) -> Array:
    """Uniform points of the unit p-norm ball in `d` dimensions (Barthe and others, 2005)."""
    dtype = result_dtype("ball", dtype)
    point_key, slack_key = subkeys(key)
    points = generalized_normal(point_key, p, (*shape, d), dtype)
    total = jnp.sum(abs(points) ** p, axis=-1) + exponential(slack_key, shape, dtype)
    return points / (total ** (1 / p))[..., None]
