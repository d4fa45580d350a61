"""Samplers at extreme parameters and in 16-bit dtypes, where JAX's streams are wrong."""

import numpy as np
import pytest
from fit_checks import LEVEL, p_value
from oracle import sample
from scipy import special, stats

import sunsu
import sunsu.numpy as jnp
from sunsu import random

N = (40_000,)
KEY = random.key(11)
BF16, F16 = jnp.bfloat16, jnp.float16


def drawn(name, *args, **options):
    return np.asarray(getattr(random, name)(KEY, *args, **options), np.float64)


def truncated(lower, upper, **options):
    return lambda: drawn("truncated_normal", lower, upper, N, **options), stats.truncnorm(
        lower, upper
    )


def evenly(count):
    return stats.randint(0, count)


# A statistic of some draws, and its distribution.
FITS = [
    truncated(6.0, 40.0),
    truncated(-np.inf, -30.0),
    truncated(4.5, 4.6),
    truncated(-1.0, 2.0, mode="high"),
    truncated(20.0, np.inf, mode="high"),
    (lambda: drawn("normal", N, mode="highest"), stats.norm()),
    (lambda: drawn("poisson", 2e9, N), stats.poisson(2e9)),
    (lambda: drawn("poisson", 1e8, N) % 8, evenly(8)),
    (lambda: drawn("poisson", 4.0, N, method="approximate"), stats.poisson(4)),
    (lambda: drawn("poisson", 40.0, N, method="approximate"), stats.poisson(40)),
    (lambda: drawn("binomial", 1e9, 1e-7, N), stats.binom(10**9, 1e-7)),
    (lambda: drawn("binomial", 1e12, 2**-17, N), stats.binom(10**12, 2**-17)),
    (lambda: drawn("binomial", 1000, BF16(0.75), N), stats.binom(1000, 0.75)),
    (
        lambda: drawn("multinomial", 1e9, np.array([1e-7, 1], "f4"), shape=(*N, 2))[:, 0],
        stats.poisson(100),
    ),
    (lambda: drawn("geometric", BF16(2**-9), N), stats.geom(2**-9)),
    (lambda: drawn("categorical", jnp.zeros(200, BF16), shape=N), evenly(200)),
    (lambda: drawn("categorical", jnp.zeros(200, F16), shape=N, mode="highest"), evenly(200)),
    (lambda: drawn("categorical", jnp.full(10, -1e9), shape=N), evenly(10)),
    (lambda: drawn("categorical", jnp.zeros((*N, 99), BF16), replace=False), evenly(99)),
    (lambda: drawn("choice", 1000, N, p=jnp.full(1000, 1e-3, BF16)), evenly(1000)),
    (lambda: drawn("wald", 1e4, N), stats.invgauss(1e4)),
    (lambda: drawn("wald", 1e30, N), stats.levy()),
    (lambda: drawn("generalized_normal", 1000.0, N), stats.uniform(-1, 2)),
    (lambda: drawn("ball", 3, 1000.0, N)[:, 0], stats.uniform(-1, 2)),
    (lambda: drawn("gamma", 0.3, N, method="approximate"), stats.gamma(0.3)),
    (lambda: drawn("triangular", 0, 1e25, 4e25, N), stats.triang(0.25, 0, 4e25)),
    (lambda: drawn("triangular", 0, 1e-25, 4e-25, N), stats.triang(0.25, 0, 4e-25)),
    (lambda: drawn("uniform", N, None, -3e38, 3e38), stats.uniform(-3e38, 6e38)),
]


@pytest.mark.parametrize("case", sample(FITS, 3))
def test_fit(case):
    draw, distribution = case
    assert p_value(draw(), distribution) > LEVEL


HALVES = [
    ("exponential", (), stats.expon()),
    ("laplace", (), stats.laplace()),
    ("logistic", (), stats.logistic()),
    ("cauchy", (), stats.cauchy()),
    ("gumbel", (), stats.gumbel_r()),
    ("maxwell", (), stats.maxwell()),
    ("lognormal", (1.0,), stats.lognorm(1)),
    ("rayleigh", (2.0,), stats.rayleigh(0, 2)),
    ("pareto", (2.0,), stats.pareto(2)),
    ("weibull_min", (2.0, 0.5), stats.weibull_min(0.5, 0, 2)),
    ("wald", (5.0,), stats.invgauss(5)),
    ("gamma", (0.5,), stats.gamma(0.5)),
    ("t", (3.0,), stats.t(3)),
    ("truncated_normal", (3.0, np.inf), stats.truncnorm(3, np.inf)),
]


@pytest.mark.parametrize("case", sample(HALVES, 2))
def test_bfloat16_draws_have_their_tails(case):
    name, args, distribution = case
    values = drawn(name, *args, (200_000,), BF16)
    least = values.min() + abs(values.min()) / 256  # It may have been rounded onto a bound.
    assert distribution.cdf(least) > 1e-9 and distribution.sf(values.max()) > 1e-9
    assert 150 < (values > distribution.isf(1e-3)).sum() < 260


@pytest.mark.parametrize("mode", ["low", "high"])
def test_a_bfloat16_chance_may_be_small(mode):
    assert 150 < drawn("bernoulli", BF16(2**-11), (400_000,), mode).sum() < 250


def test_finer_levels_have_the_leading_digits_of_the_coarse_ones():
    level = drawn("uniform", N, BF16)
    np.testing.assert_array_equal(drawn("bernoulli", BF16(0.25), N), level < 0.25)


@pytest.mark.exhaustive
def test_huge_counts_have_their_variance_and_leave_their_neighbours_alone():
    rates = np.tile(np.array([3e6, 30], np.float32), 200_000)
    counts = np.asarray(sunsu.jit(random.poisson)(KEY, rates), float).reshape(-1, 2)
    np.testing.assert_allclose(counts.var(0), [3e6, 30], rtol=0.01)
    np.testing.assert_allclose(drawn("binomial", 1e9, 0.7, (200_000,)).var(), 2.1e8, rtol=0.01)
    np.testing.assert_allclose(drawn("gamma", 1e12, (200_000,)).var(), 1e12, rtol=0.03)


@pytest.mark.exhaustive
def test_known_and_traced_parameters_give_one_stream():
    for name, args in [
        ("truncated_normal", (-2.0, 2.0)),
        ("truncated_normal", (7.0, 9.0)),
        ("poisson", (1e7,)),
    ]:
        sampler = getattr(random, name)
        mapped = sunsu.vmap(lambda *args, sampler=sampler: sampler(KEY, *args, (9,)))
        np.testing.assert_array_equal(
            mapped(*(jnp.array([x]) for x in args))[0], sampler(KEY, *args, (9,))
        )


def test_draws_stay_inside_their_bounds():
    assert drawn("uniform", N, BF16, 100.0, 101.0).max() < 101
    assert drawn("uniform", N, None, 1e6, 1e6 + 1).max() < 1e6 + 1
    assert drawn("truncated_normal", 4.0, np.inf, N).max() < 7


@pytest.mark.exhaustive
def test_few_degrees_of_freedom_give_no_needless_infinity_or_nan():
    assert np.isinf(drawn("t", 0.1, N)).mean() < 1e-3
    assert not np.isnan(drawn("f", 0.02, 0.02, N)).any()


@pytest.mark.exhaustive
def test_gradients_of_means_in_far_tails():
    slope = sunsu.grad(lambda a: random.loggamma(KEY, a, N).mean())(1e-3)
    np.testing.assert_allclose(slope, special.polygamma(1, 1e-3), rtol=0.02)
    slope = sunsu.grad(lambda lower: random.truncated_normal(KEY, lower, np.inf, N).mean())(6.0)
    mean = stats.truncnorm(6, np.inf).mean()
    np.testing.assert_allclose(slope, mean * (mean - 6), rtol=1e-3)


@pytest.mark.exhaustive
def test_a_singular_covariance_has_a_root():
    column = np.array([0.3, 0.7, 1.1, 1.9], np.float32)
    points = drawn("multivariate_normal", np.zeros(4), np.outer(column, column), N, method="eigh")
    np.testing.assert_allclose(points.std(0), column, rtol=0.02)


@pytest.mark.exhaustive
def test_samplers_run_under_strict_promotion():
    with sunsu.numpy_dtype_promotion("strict"), sunsu.numpy_rank_promotion("raise"):
        strict = drawn("weibull_min", np.ones(3, "f2"), np.int32(2), (2, 3))
    np.testing.assert_array_equal(
        strict, drawn("weibull_min", np.ones(3, "f2"), np.int32(2), (2, 3))
    )
