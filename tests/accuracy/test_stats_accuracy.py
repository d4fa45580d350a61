"""Every function of every distribution, with two derivatives, against mpmath."""

import inspect
from dataclasses import replace
from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from accuracy.sweep import REAL, Row, assert_covered, check, grid, signed

import sunsu
import sunsu.numpy as jnp
from sunsu.scipy import stats

SIZES = [1e-30, 3e-5, 0.3, 1.3, 5.3, 19.1, 110.1, 810.1, 3e9, 2e21]
LINE, HALF = grid(signed(SIZES)), grid(SIZES)
SHORT = grid(signed(SIZES[:-2]))
LEVELS = grid([1e-100, 1e-17, 1e-9, 0.003, 0.3, 0.49997, 0.7, 0.9993, 1 - 2e-7, 1 - 3e-13])
ENDS = {  # What each function is below the support, and above it.
    "logpdf": (-inf, -inf), "pdf": (0, 0), "cdf": (0, 1),
    "logcdf": (-inf, 0), "sf": (1, 0), "logsf": (0, -inf),
}  # fmt: skip


def logarithm_of(share, rest):
    return lambda *args: mp.log1p(-rest(*args)) if share(*args) > 0.5 else mp.log(share(*args))


def continuous(
    name, points, log_density, below=None, above=None, *, off=(), extreme=(), edges=None, **options
):
    """A row for each function of a distribution but its quantiles. `off` is off its support.

    At the `extreme` points, the terms of the other derivatives cancel. Only that by `x` is checked.
    """
    module, shapes = getattr(stats, name), points[0][1:]
    references = {
        "logpdf": log_density,
        "pdf": lambda *args: mp.exp(log_density(*args)),
        "cdf": below,
        "sf": above,
        "logcdf": logarithm_of(below, above),
        "logsf": logarithm_of(above, below),
    }
    for each in sorted(references.keys() & set(module.__all__)):
        flat = [0] * 9 if (name, each) != ("norm", "logpdf") else []
        ends = {(x, *shapes): (ENDS[each][x > 0], *flat) for x in (-inf, inf, *off)}
        ends |= {(nan, *shapes): nan} | (edges or {}).get(each, {})
        settings = {"units": 128, "backward": 8} | options
        if "pdf" not in each and shapes:
            settings["wrt"] = (0,)
        row = Row(
            f"{name}.{each}", getattr(module, each), references[each], points, ends, **settings
        )
        yield row
        if extreme:
            yield replace(
                row, name=f"{row.name} extreme", points=extreme, edges={}, order=1, wrt=(0,)
            )


def quantile(name, reference, low, high, shapes=(), **options):
    points = [(*level, *shapes) for level in LEVELS]
    edges = {(q, *shapes): x for q, x in ((0, low), (1, high), (-0.5, nan), (1.5, nan), (nan, nan))}
    function = getattr(getattr(stats, name.split(".")[0]), name.split(".")[1].split()[0])
    return Row(name, function, reference, points, edges, **{"units": 32, "backward": 4} | options)


def discrete(name, points, log_mass, edges, **options):
    module, shapes = getattr(stats, name), points[0][1:]
    off = {(k, *shapes): 0 for k in (-1, 0.5, 1.5, inf, -inf)} | {(nan, *shapes): nan} | edges
    logs = {k: np.log(v) if v != 0 else -inf for k, v in off.items() if not isinstance(v, tuple)}
    options = {"units": 128, "backward": 4, "wrt": range(1, len(shapes) + 1)} | options
    yield Row(f"{name}.logpmf", module.logpmf, log_mass, points, logs, **options)
    yield Row(
        f"{name}.pmf", module.pmf, lambda *args: mp.exp(log_mass(*args)), points, off, **options
    )


def log_normal(x):
    return -x * x / 2 - mp.log(2 * mp.pi) / 2


def normal_mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def truncated_quantile(q, a, b):
    """Newton's method, from SciPy's value."""
    z = mp.mpf(scipy.stats.truncnorm.ppf(float(q), float(a), float(b)))
    for _ in range(9):
        z -= (normal_mass(a, z) - q * normal_mass(a, b)) / mp.npdf(z)
    return z


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_choose(n, k):
    return -mp.log(n + 1) - log_beta(k + 1, n - k + 1)


def log_gamma_density(x, a):
    return (a - 1) * mp.log(x) - x - mp.loggamma(a)


def gamma_below(x, a):
    return mp.gammainc(a, 0, x, regularized=True)


def gamma_above(x, a):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def beta_below(x, a, b):
    return mp.betainc(a, b, 0, x, regularized=True)


def gennorm_below(x, beta):
    if abs(x) ** beta < 1:
        return (1 + mp.sign(x) * gamma_below(abs(x) ** beta, 1 / beta)) / 2
    tail = gamma_above(abs(x) ** beta, 1 / beta) / 2
    return tail if x < 0 else 1 - tail


def poisson_entropy(mu):
    terms = (k * mp.log(mu) - mu - mp.loggamma(k + 1) for k in range(int(3 * mu) + 90))
    return -mp.fsum(mp.exp(each) * each for each in terms)


GAMMAS = [(1.3, 3), (1e-12, 0.5), (1e-9, 7), (25, 20), (900, 3), (5, 300)]
BETAS = [(0.3, 2, 3), (1e-9, 0.5, 3), (1e-9, 1e-3, 1), (0.9993, 3, 0.5), (0.45, 40, 60)]
BETAS += [(0.01, 200, 30), (0.99, 3, 200)]
TRUNCATED = [(0.3, -1, 2), (1.9, -1, 2), (8.1, 8, 9), (1e-7, -1e-6, 2e-6)]
TRUNCATED += [(-30, -40, 3), (30, -3, 40), (1.1, 1, 1.2)]
ROWS = [
    *continuous("norm", LINE, log_normal, mp.ncdf, lambda x: mp.ncdf(-x)),
    *continuous(
        "cauchy", LINE, lambda x: -mp.log(mp.pi * (1 + x * x)),
        lambda x: mp.atan2(1, -x) / mp.pi, lambda x: mp.atan2(1, x) / mp.pi,
    ),
    *continuous("expon", HALF, lambda x: -x, lambda x: -mp.expm1(-x), lambda x: mp.exp(-x),
        off=[-1]),
    *continuous(
        "laplace", LINE, lambda x: -abs(x) - mp.log(2),
        lambda x: mp.exp(x) / 2 if x < 0 else 1 - mp.exp(-x) / 2,
    ),
    *continuous(
        "logistic", LINE, lambda x: -2 * mp.log(2 * mp.cosh(x / 2)), mp.sigmoid,
        lambda x: mp.sigmoid(-x)
    ),
    *continuous("uniform", grid([1e-30, 0.3]), lambda x: 0 * x, lambda x: x, off=[-1, 2]),
    *continuous(
        "gumbel_l", SHORT, lambda x: x - mp.exp(x),
        lambda x: -mp.expm1(-mp.exp(x)), lambda x: mp.exp(-mp.exp(x)),
    ),
    *continuous(
        "gumbel_r", SHORT, lambda x: -x - mp.exp(-x),
        lambda x: mp.exp(-mp.exp(-x)), lambda x: -mp.expm1(-mp.exp(-x)),
    ),
    *continuous(
        "pareto", grid([1.3, 1.0001, 19.1, 2e21], [2.5, 0.03, 400]),
        lambda x, b: mp.log(b) - (b + 1) * mp.log(x), lambda x, b: 1 - x**-b, lambda x, b: x**-b,
        off=[-1],
        extreme=[(1.3, 1e-6)],
    ),
    *continuous(
        "gamma", GAMMAS, log_gamma_density, gamma_below, gamma_above, off=[-1],
        extreme=[(0.3, 1e-6), (110, 3)],
        edges={"pdf": {(0, 3): (0, 0, 0), (0, 1): (1, -1), (0, 0.5): inf, (1, -1): nan}},
    ),
    *continuous(
        "chi2", GAMMAS[:3], lambda x, df: log_gamma_density(x / 2, df / 2) - mp.log(2),
        lambda x, df: gamma_below(x / 2, df / 2), lambda x, df: gamma_above(x / 2, df / 2),
        off=[-1],
        edges={"pdf": {(0, 2): 0.5}},
    ),
    *continuous(
        "beta", BETAS, lambda x, a,
        b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        beta_below, lambda x, a, b: beta_below(1 - x, b, a) if x > 0.1 else 1 - beta_below(x, a, b),
        off=[-1, 2], absolute=32,
        edges={"pdf": {(0, 3, 2): (0, 0, 0, 0), (1, 3, 1): 3}, "sf": {(0, 2, 2): 1, (1, 2, 2): 0}},
    ),
    *continuous(
        "t", grid([0.5, -1e-9, 19.1, 2e21], [3, 9, 60]),
        lambda x, df: -log_beta(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(x * x / df),
        extreme=grid([0.5, 19.1, 2e21], [1e-3, 1e7, 1e20]),
        edges={"logpdf": {(0.5, inf): float(log_normal(0.5))}},
    ),
    *continuous(
        "gennorm", grid([0.3, -1.3, -5.3, 19.1], [1.5, 0.3, 100]),
        lambda x, beta: mp.log(beta / 2) - mp.loggamma(1 / beta) - abs(x) ** beta, gennorm_below,
        extreme=grid([-0.003, -1e-9, 1e-30], [1.5, 0.3, 100]),
        edges={"cdf": {(0, 2): (0.5, np.pi**-0.5, 0), (0, 1): (0.5, 0.5)}},
    ),
    *continuous(
        "vonmises", grid([0.3, 3e-5, -2.9], [1.5, 1e-9, 810.1, 3e9]),
        lambda x, kappa: kappa * mp.cos(x) - mp.log(2 * mp.pi * mp.besseli(0, kappa)), absolute=4,
        edges={"logpdf": {(0, 0): (-np.log(2 * np.pi), 0, 1)}},
    ),
    *continuous(
        "wrapcauchy", grid([0.3, 3e-5, 5.3], [0.3, 1e-9, 0.9]),
        lambda x, c: mp.log((1 - c * c) / (2 * mp.pi * (1 + c * c - 2 * c * mp.cos(x)))),
        off=[-1, 7], extreme=grid([0.3, 3e-5], [0.99993]), absolute=16,
    ),
    *continuous(
        "truncnorm", TRUNCATED, lambda x, a, b: log_normal(x) - mp.log(normal_mass(a, b)),
        lambda x, a, b: normal_mass(a, x) / normal_mass(a, b),
        lambda x, a, b: normal_mass(x, b) / normal_mass(a, b), off=[-2, 3], absolute=16,
        extreme=[(-100.01, -200, -100), (2.00003, 2, 2.0001)],
        edges={"cdf": {(0, -inf, inf): (0.5, (2 * np.pi) ** -0.5), (0, 1, -1): nan}},
    ),
    # The slope of these is exp(z**2 / 2), which multiplies the rounding of z by up to 450.
    quantile("norm.ppf", lambda q: truncated_quantile(q, -mp.inf, mp.inf), -inf, inf, units=256),
    quantile("norm.isf", lambda q: -truncated_quantile(q, -mp.inf, mp.inf), inf, -inf, units=256),
    quantile("cauchy.ppf", lambda q: -mp.cot(mp.pi * q), -inf, inf),
    quantile("cauchy.isf", lambda q: mp.cot(mp.pi * q), inf, -inf),
    quantile("expon.ppf", lambda q: -mp.log1p(-q), 0, inf),
    quantile("logistic.ppf", lambda q: mp.log(q / (1 - q)), -inf, inf),
    quantile("logistic.isf", lambda q: -mp.log(q / (1 - q)), inf, -inf),
    quantile("uniform.ppf", lambda q: q, 0, 1),
    quantile("gumbel_l.ppf", lambda q: mp.log(-mp.log1p(-q)), -inf, inf),
    quantile("gumbel_r.ppf", lambda q: -mp.log(-mp.log(q)), -inf, inf),
    quantile("pareto.ppf", lambda q, b: mp.exp(-mp.log1p(-q) / b), 1, inf, (2.5,)),
    quantile("truncnorm.ppf", truncated_quantile, -1, 2, (-1, 2), order=1),
    quantile("truncnorm.ppf far", truncated_quantile, 30, 50, (30, 50), order=1, units=2048),
    quantile("truncnorm.isf", lambda q, a, b: -truncated_quantile(q, -b, -a), 9, 0.5, (0.5, 9),
        order=1),
    *discrete(
        "bernoulli", grid([0, 1], [0.3, 1e-12, 0.9993]), lambda k,
        p: mp.log(p) if k else mp.log1p(-p),
        {(2, 0.3): 0, (0, 0): 1, (1, 0): (0, 1), (0, 2): nan},
    ),
    *discrete(
        "geom", grid([1, 7, 3e9], [0.3, 1e-12]), lambda k, p: (k - 1) * mp.log1p(-p) + mp.log(p),
        {(0, 0.3): 0, (1, 1): 1, (2, 1): (0, -1, -2), (3, 1): (0, 0, 2)},
    ),
    *discrete(
        "poisson", [(3, 2.5), (0, 1e-12), (2, 1e-12), (40, 30), (100, 49), (1e7, 1.001e7),
         (1e12, 1.000002e12)],
        lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1),
        {(0, 0): 1, (1, 0): (0, 1, -2), (2, 0): (0, 0, 1), (3, inf): 0, (3, -1): nan}, backward=0,
        units=512,
    ),
    *discrete(
        "binom", [(2, 6, 0.3), (0, 1e9, 1e-12), (3, 1e9, 2e-9), (1e7 - 2, 1e7, 1 - 2e-7),
         (3001000, 1e7, 0.3)],
        lambda k, n, p: log_choose(n, k) + k * mp.log(p) + (n - k) * mp.log1p(-p),
        {(7, 6, 0.3): 0, (0, 0, 0.3): 1, (0, 6, 0): 1, (6, 6, 1): 1, (1, 6, 0): (0, 6, -60)},
        wrt=(2,),
    ),
    *discrete(
        "nbinom", [(2, 2.5, 0.3), (0, 1e-9, 0.3), (3, 0.01, 0.3), (3, 1e7, 1 - 2e-7),
         (1e7, 2, 2e-7), (7001000, 3e6, 0.3)],
        lambda k, n, p: -log_beta(n, k + 1) - mp.log(n + k) + n * mp.log(p) + k * mp.log1p(-p),
        {(0, 3, 1): 1, (1, 3, 1): (0, 0, -3)},
    ),
    *discrete(
        "betabinom", [(2, 6, 1.5, 2.5), (2, 6, 1e7, 3e7), (0, 6, 1e-9, 2), (3e6, 1e7, 2, 3),
         (3e6, 1e7, 3e6, 7e6)],
        lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
        {(7, 6, 1, 1): 0, (0, 0, 2, 3): 1, (1, 6, 0, 1): nan}, wrt=(2, 3), absolute=64,
    ),
    Row(
        "poisson.cdf", stats.poisson.cdf, lambda k, mu: gamma_above(mu, mp.floor(k) + 1),
        [(2.5, 3), (0, 1e-9), (2, 60), (300, 310)],
        {(inf, 3): (1, 0, 0), (-0.5, 3): (0, 0, 0), (-inf, 3): (0, 0, 0), (0, 0): 1, (nan, 3): nan},
        wrt=(1,), units=128,
    ),
    Row(
        "poisson.entropy", stats.poisson.entropy, poisson_entropy, grid([1e-9, 0.3, 19.1, 99, 101]),
        {(0,): 0, (inf,): inf, (-1,): nan}, order=1, units=128, absolute=64,
    ),
]  # fmt: skip
DEFAULT = {"cauchy.ppf", "gumbel_r.logsf", "poisson.pmf", "t.logpdf"}
COMPILED = DEFAULT | {
    "norm.pdf",
    "gamma.logpdf",
    "binom.logpmf",
    "cauchy.logcdf",
    "truncnorm.ppf far",
}


@pytest.mark.parametrize(
    ("row", "dtype", "compiled"),
    [
        pytest.param(
            row,
            dtype,
            compiled,
            id=f"{row.name}-{dtype}-{'compiled' if compiled else 'eager'}",
            marks=() if row.name in DEFAULT and not compiled else pytest.mark.exhaustive,
        )
        for row in ROWS
        for dtype in REAL
        for compiled in (False, True)[: 1 + (row.name in COMPILED)]
    ],
)
def test_accuracy(row, dtype, compiled):
    check(row, dtype, compiled)


def test_the_slope_by_many_degrees_of_freedom_is_right_in_their_logarithm():
    slope = sunsu.grad(lambda log_df: stats.t.logpdf(0.5, jnp.exp(log_df)))
    assert abs(slope(np.log(1e7))) < 1e-6


def test_every_function_has_a_row():
    vectors = {"dirichlet", "multinomial", "multivariate_normal"}
    modules = {name for name in stats.__all__ if inspect.ismodule(getattr(stats, name))} - vectors
    names = [f"{name}.{each}" for name in modules for each in getattr(stats, name).__all__]
    assert_covered(names, ROWS, exempt=["bernoulli.cdf", "bernoulli.ppf"])


SIMPLEX, COUNTS = np.array([0.25, 0.125, 0.625]), np.array([2501000, 1250000, 6249000])
AGAINST_SCIPY = [
    ("gamma.logpdf", (1.0003e7, 1e7)),
    ("chi2.logpdf", (2e8 + 32768, 2e8)),
    ("beta.logpdf", (0.25 + 2**-13, 2e6, 6e6)),
    ("binom.logpmf", (3001000, 10**7, 0.3125 - 2**-7 - 2**-8 - 2**-11)),
    ("nbinom.logpmf", (3001000, 1e6, 0.25)),
    ("poisson.logpmf", (10**7 + 3000, 1e7)),
    ("poisson.logpmf", (2.5, 3.0, 0.5)),
    ("beta.sf", (2.0**-30, 2.0, 2.0**33)),
    ("gamma.logsf", (200.0, 2.0)),
    ("truncnorm.logpdf", (100 + 2**-7, 100.0, inf)),
    ("truncnorm.ppf", (0.25, -inf, -50.0)),
    ("norm.logpdf", (0.0, 0.0, 1e-30)),
    ("t.logpdf", (1e30, 3.0, 0.0, 1e25)),
    ("dirichlet.logpdf", (SIMPLEX, COUNTS.astype(float))),
    ("dirichlet.logpdf", (np.array([0, 0.25, 0.75]), np.array([1.0, 2, 3]))),
    ("multinomial.logpmf", (COUNTS, 10**7, SIMPLEX)),
    ("multinomial.logpmf", (np.array([3, 0, 40]), 43, np.array([0.25, 0, 0.75]))),
    ("multinomial.logpmf", (np.array([-1, 2, 2]), 3, SIMPLEX)),
]


@pytest.mark.parametrize(("name", "args"), AGAINST_SCIPY)
def test_float32_keeps_its_digits_at_extreme_parameters(name, args):
    ours, theirs = (
        getattr(getattr(each, name.split(".")[0]), name.split(".")[1])
        for each in (stats, scipy.stats)
    )
    with sunsu.numpy_dtype_promotion("strict" if "multinomial" in name else "standard"):
        np.testing.assert_allclose(ours(*args), theirs(*args), rtol=3e-6)


@pytest.mark.parametrize(
    "name", ["norm.cdf", "norm.pdf", "logistic.sf", "gumbel_r.cdf", "expon.pdf"]
)
def test_an_infinite_point_adds_nothing_to_a_gradient(name):
    function = getattr(getattr(stats, name.split(".")[0]), name.split(".")[1])
    gradient = sunsu.grad(lambda x, loc, scale: function(x, loc, scale).sum(), (1, 2))
    with_ends = gradient(jnp.array([-inf, 0.75, inf]), 0.25, 2.0)
    np.testing.assert_array_equal(with_ends, gradient(jnp.array([0.75]), 0.25, 2.0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_only_once(dtype):
    found = stats.binom.logpmf(jnp.asarray(60, dtype), 200, 0.25)
    assert found.dtype == dtype
    assert found == jnp.asarray(scipy.stats.binom.logpmf(60, 200, 0.25), dtype)


def test_vectors_at_infinity_and_far_intervals():
    cov = np.array([[2.0, 0.5], [0.5, 1.0]])
    assert stats.multivariate_normal.logpdf(np.array([inf, inf]), np.zeros(2), cov) == -inf
    data = np.array([-1.0, 0.0, 1.0])
    expected = scipy.stats.gaussian_kde(data).integrate_box_1d(-9, -8)
    np.testing.assert_allclose(stats.gaussian_kde(data).integrate_box_1d(8, 9), expected, rtol=1e-4)
