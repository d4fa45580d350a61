"""Distributions over counts: geometric, Poisson, binomial and multinomial.

The loops run over the whole array, with one key for each pass. Elements that another method
serves take part with stand-in parameters. Which ones matters, because the length of a loop is
part of the stream.
"""

import math
from collections.abc import Callable

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import override
from sunsu.engine.control.scan import scan
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike, DType, DTypeLike, Shape, as_array
from sunsu.engine.primitives.cumulative import cumulative
from sunsu.engine.primitives.elementwise import cast, stop_gradient
from sunsu.engine.primitives.random import split_keys
from sunsu.engine.primitives.streams import unpooled
from sunsu.engine.primitives.transcendental import log
from sunsu.random import approximate
from sunsu.random.basic import amended, fine_uniform, standard_normal, subkeys, unit_uniform
from sunsu.random.checks import result_dtype, result_shape, working_dtype
from sunsu.random.entry import keyed

# Beyond these, the rounding of JAX's float32 tests of acceptance distorts the distribution.
_HUGE_RATE, _HUGE_TRIALS = 2**17, 2**20


def _inexact(x: ArrayLike) -> Array:
    return jnp.astype(x, working_dtype(dtypes.inexact_dtype(as_array(x).dtype)))


@keyed("p", prefixes=True)
def geometric(
    key: Array, p: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """The number of trials up to and including the first success, of probability `p`."""
    dtype, p = result_dtype("geometric", dtype, "iu"), as_array(p)
    level = fine_uniform(
        key, result_shape("geometric", shape, p.shape), dtypes.inexact_dtype(p.dtype)
    )
    failures = jnp.floor(jnp.log(level) / jnp.log1p(-_inexact(p)))
    return jnp.where((level == 0) & (p > 0), 1, failures + 1).astype(dtype)


def _transformed_rejection(
    key: Array,
    like: Array,
    wanted: Array | bool,
    propose: Callable[[Array, Array], tuple[Array, Array]],
) -> Array:
    """Repeat `propose(centred, level) -> (count, accepted)` until all `wanted` have accepted.

    As in JAX, an element's last acceptance stands, not its first.
    """

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, counts, finished = state
        key, *keys = subkeys(key, 3)
        first, second = (unit_uniform(each, like.shape, like.dtype) for each in keys)
        proposal, accepted = propose(first - 0.5, second)
        return key, jnp.where(accepted, proposal, counts), finished | accepted

    start = (unpooled(key), jnp.zeros_like(like), ~jnp.broadcast_to(wanted, like.shape))
    counts: Array = while_loop(lambda state: ~state[2].all(), attempt, start)[1]
    return counts


def _small_poisson(key: Array, rate: Array) -> Array:
    """Knuth's method: count the uniform factors that keep a product above exp(-rate)."""

    def multiply(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, counts, log_product = state
        key, subkey = subkeys(key)
        log_factor = jnp.log(unit_uniform(subkey, rate.shape, rate.dtype))
        return key, jnp.where(log_product > -rate, counts + 1, counts), log_product + log_factor

    start = (unpooled(key), jnp.full_like(rate, -1), jnp.zeros_like(rate))
    counts: Array = while_loop(lambda state: (state[2] > -rate).any(), multiply, start)[1]
    return counts


def _rounded_log(x: Array) -> Array:
    """The logarithm of a float32, rounded once from double precision."""
    return cast(log(cast(x, dtypes.F64)), x.dtype)


_LANCZOS = (
    676.5203681218851, -1259.1392167224028, 771.3234287776531, -176.6150291621406,
    12.507343278686905, -0.13857109526572012, 9.984369578019572e-6, 1.5056327351493116e-7,
)  # fmt: skip


def _log_factorial(count: Array) -> Array:
    """Lanczos's formula with g = 7, rounded step by step as JAX rounds it.

    At the stand-in rate of 1e5 one ulp of this is 0.125, and decides whether the loop goes on.
    A more accurate value would put one array in twelve on another stream.
    """
    series = sum((weight / (count + i) for i, weight in enumerate(_LANCZOS, 1)), start=1.0)
    log_base = math.log(7.5) + _rounded_log(count * (1 / 7.5) + 1)
    power = (count + 0.5 - (count + 7.5) / log_base) * log_base
    return power + math.log(2 * math.pi) / 2 + jnp.log(series)


def _large_poisson(key: Array, rate: Array) -> Array:
    """PTRS: Hörmann, Insurance: Mathematics and Economics 12, 1993. `a` and `b` are his."""
    log_rate = _rounded_log(rate)
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b
    envelope, squeeze = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)

    def propose(centred: Array, level: Array) -> tuple[Array, Array]:
        edge = 0.5 - abs(centred)
        count = jnp.floor((2 * a / edge + b) * centred + rate + 0.43)
        outside = (count < 0) | ((edge < 0.013) & (level > edge))
        log_height = jnp.log(level * envelope / (a / (edge * edge) + b))
        below = log_height <= -rate + count * log_rate - _log_factorial(count)
        return count, ((edge >= 0.07) & (level <= squeeze)) | (~outside & below)

    return _transformed_rejection(key, rate, True, propose)


def _huge_poisson(key: Array, rate: Array, dtype: DType) -> Array:
    """Inversion, in double precision so that every count can occur."""
    with override("jax_enable_x64", True):
        normal = standard_normal(key, rate.shape, dtypes.F64)
        return approximate.asymptotic_poisson(normal, cast(rate, dtypes.F64)).astype(dtype)


@keyed("lam", extreme=lambda lam: lam > np.float32(_HUGE_RATE))
def poisson(
    key: Array,
    lam: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    _extreme: bool = True,
) -> Array:
    """Poisson counts with mean `lam`. A negative or NaN mean gives -1."""
    dtype = result_dtype("poisson", dtype, "iuf")
    lam = jnp.broadcast_to(stop_gradient(lam), result_shape("poisson", shape, jnp.shape(lam)))
    if approximate.is_approximate("poisson", method):
        wide = dtypes.F64 if lam.dtype == dtypes.F64 or dtype.itemsize == 8 else dtypes.F32
        normal = standard_normal(key, lam.shape, wide)
        return approximate.poisson(normal, cast(lam, wide)).astype(dtype)
    rate = lam.astype(dtypes.F32)
    large = rate >= 10
    counts = jnp.where(
        large,
        _large_poisson(key, jnp.where(large, rate, 1e5)),
        _small_poisson(key, jnp.where(large, 0, rate)),
    )
    counts = jnp.where(rate == 0, 0, counts).astype(dtype)
    if not _extreme:
        return counts
    huge = (rate > _HUGE_RATE) & jnp.isfinite(lam)
    return amended(counts, huge, lambda: _huge_poisson(key, lam, dtype))


def _small_binomial(key: Array, trials: Array, chance: Array) -> Array:
    """Count the geometric waiting times that fit into the trials."""
    log_failure = jnp.log1p(-chance)

    def wait(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, counts, used = state
        subkey, key = subkeys(key)
        gap = jnp.ceil(jnp.log(unit_uniform(subkey, trials.shape, trials.dtype)) / log_failure)
        return key, jnp.where(used <= trials, counts + 1, counts), used + gap

    start = (unpooled(key), jnp.full_like(trials, -1), jnp.zeros_like(trials))
    counts: Array = while_loop(lambda state: (state[2] <= trials).any(), wait, start)[1]
    return counts


_STIRLING_ERRORS = [
    math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 - math.log(2 * math.pi) / 2
    for k in range(10)
]


def _stirling_error(k: Array) -> Array:
    """log(k!) less Stirling's approximation of it.

    JAX's stream holds this at its value for 9 from there on. That is up to 0.008 too much, in
    four terms that mostly cancel, and changes about one draw in a thousand.
    """
    return jnp.asarray(_STIRLING_ERRORS, k.dtype)[jnp.clip(k, 0, 9).astype(dtypes.I32)]


def _rounded_log_ratio(trials: Array, odds: Array, mode: Array) -> Callable[[Array], Array]:
    """The logarithm of the mass at a count over that at the mode, rounded as JAX rounds it."""
    mode_term = (mode + 0.5) * jnp.log((mode + 1) / (odds * (trials - mode + 1)))
    mode_error = _stirling_error(mode) + _stirling_error(trials - mode)
    return lambda count: (
        mode_term
        + (trials + 1) * jnp.log((trials - mode + 1) / (trials - count + 1))
        + (count + 0.5) * jnp.log(odds * (trials - count + 1) / (count + 1))
        + (mode_error - _stirling_error(count) - _stirling_error(trials - count))
    )


def _accurate_log_ratio(trials: Array, odds: Array, mode: Array) -> Callable[[Array], Array]:
    """The same, with an error that grows with the distance from the mode and not with `trials`."""
    slope = jnp.log(odds * (trials - mode + 1) / (mode + 1))

    def error(k: Array) -> Array:
        return jnp.where(k > 9, (1 / 12 - 1 / (360 * (k + 1) ** 2)) / (k + 1), _stirling_error(k))

    return lambda count: (
        (count - mode) * slope
        - (trials - count + 0.5) * jnp.log1p((mode - count) / (trials - mode + 1))
        - (count + 0.5) * jnp.log1p((count - mode) / (mode + 1))
        + (error(mode) - error(count))  # That of the failures, which are many, hardly changes.
    )


def _large_binomial(key: Array, trials: Array, chance: Array, huge: Array | None = None) -> Array:
    """BTRS: Hörmann, Journal of Statistical Computation and Simulation 46, 1993.

    With `huge`, it draws only those elements, and leaves JAX's rounding.
    """
    deviation = jnp.sqrt(trials * chance * (1 - chance))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    centre, mode = trials * chance + 0.5, jnp.floor((trials + 1) * chance)
    envelope, squeeze, odds = (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b, chance / (1 - chance)
    log_ratio = (_rounded_log_ratio if huge is None else _accurate_log_ratio)(trials, odds, mode)

    def propose(centred: Array, level: Array) -> tuple[Array, Array]:
        edge = 0.5 - abs(centred)
        count = jnp.floor((2 * a / edge + b) * centred + centre)
        below = jnp.log(level * envelope / (a / (edge * edge) + b)) <= log_ratio(count)
        inside = (count >= 0) & (count <= trials)
        return count, ((edge >= 0.07) & (level <= squeeze)) | (inside & below)

    return _transformed_rejection(key, trials, True if huge is None else huge, propose)


def _huge_binomial(key: Array, n: Array, p: Array, huge: Array, dtype: DType) -> Array:
    with override("jax_enable_x64", True):
        trials, p = jnp.floor(cast(n, dtypes.F64)), cast(p, dtypes.F64)
        counts = _large_binomial(key, trials, jnp.minimum(p, 1 - p), huge)
        return cast(jnp.where(p < 0.5, counts, trials - counts), dtype)


def _has_huge_trials(n: np.ndarray, p: np.ndarray) -> np.ndarray:
    return n > np.float32(_HUGE_TRIALS)


@keyed("n", "p", extreme=_has_huge_trials)
def binomial(
    key: Array,
    n: ArrayLike,
    p: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    _extreme: bool = True,
) -> Array:
    """The number of successes in `n` trials of probability `p`, as floats. NaN if invalid."""
    dtype = result_dtype("binomial", dtype)
    shape = result_shape("binomial", shape, jnp.shape(n), jnp.shape(p))
    given, p = (jnp.broadcast_to(stop_gradient(each), shape) for each in (n, _inexact(p)))
    n = given.astype(p.dtype)
    # Both methods count the rarer outcome. `abs` because a chance of -0.0 would wait backwards.
    chance = jnp.where(p < 0.5, p, 1 - p)
    valid, endless = (n >= 0) & (chance >= 0), n == math.inf
    chance = jnp.where(chance >= 0, abs(chance), 0.01)
    large = (n * chance > 10) & ~endless
    trials = jnp.floor(n)
    counts = jnp.where(
        large,
        _large_binomial(key, jnp.where(large, trials, 1e4), jnp.where(large, chance, 0.5)),
        _small_binomial(key, jnp.where(large | endless, 0, trials), chance),
    )
    counts = jnp.where(endless, math.inf, jnp.where(p < 0.5, counts, trials - counts))
    counts = jnp.where(valid, counts, math.nan).astype(dtype)
    if not _extreme:
        return counts
    huge = valid & large & (n > _HUGE_TRIALS * (2.0**29 if p.dtype == dtypes.F64 else 1))
    return amended(counts, huge, lambda: _huge_binomial(key, given, p, huge, dtype))


@keyed("n", "p", extreme=_has_huge_trials)
def multinomial(
    key: Array,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
    _extreme: bool = True,
) -> Array:
    """How `n` trials fall among the outcomes, whose probabilities are the last axis of `p`."""
    if not (p := as_array(p)).ndim:
        raise ValueError("multinomial takes a vector of probabilities as `p`, not a scalar.")
    common = working_dtype(dtypes.inexact_dtype(dtypes.result_type(n, p)))
    shape = result_shape("multinomial", p.shape if shape is None else shape, p.shape)
    chances = jnp.moveaxis(jnp.broadcast_to(p.astype(common), shape), -1, 0)
    remaining = cumulative(chances, axis=0, operation="add", reverse=True)
    conditional = jnp.clip(chances / jnp.where(remaining == 0, 1, remaining), 0, 1)

    def take(trials: Array, outcome: tuple[Array, Array]) -> tuple[Array, Array]:
        counts = binomial(outcome[0], trials, outcome[1], dtype=common, _extreme=_extreme)
        return trials - counts, counts

    outcomes = (split_keys(key, shape[-1:]), conditional)
    trials = jnp.broadcast_to(jnp.astype(n, common), shape[:-1])
    counts = scan(take, trials, outcomes, unroll=unroll)[1]
    return jnp.moveaxis(counts, 0, -1).astype(result_dtype("multinomial", dtype, "fiu"))
