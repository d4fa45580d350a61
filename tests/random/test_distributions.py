"""A seeded goodness-of-fit test against SciPy for every sampler."""

import numpy as np
import pytest
from fit_checks import LEVEL, p_value
from scipy import stats

from sunsu import random, vmap

N = (20_000,)
CHANCES = np.array([0.1, 0.2, 0.3, 0.4], np.float32)
WEIGHTED = stats.rv_discrete(values=(range(4), [0.1, 0.2, 0.3, 0.4]))
COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]], np.float32)


def norms(points, order=2):
    return np.linalg.norm(np.asarray(points), order, axis=-1)


def first_of_each_row(key):
    return random.permutation(key, np.tile(np.arange(6), (*N, 1)), 1, independent=True)[:, 0]


# A sampler's name, a statistic of its draws, and the distribution of that statistic.
CASES = [
    ("uniform", lambda key: random.uniform(key, N, minval=-1, maxval=3), stats.uniform(-1, 4)),
    ("normal", lambda key: random.normal(key, N), stats.norm()),
    ("randint", lambda key: random.randint(key, N, -3, 10), stats.randint(-3, 10)),
    ("gamma", lambda key: random.gamma(key, 0.4, N), stats.gamma(0.4)),
    ("poisson", lambda key: random.poisson(key, 40, N), stats.poisson(40)),
    ("poisson", lambda key: random.poisson(key, 3, N), stats.poisson(3)),
    ("gamma", lambda key: random.gamma(key, 7, N), stats.gamma(7)),
    ("bits", lambda key: random.bits(key, N, "uint8"), stats.randint(0, 256)),
    ("split", lambda key: random.key_data(random.split(key, N))[:, 0] % 64, stats.randint(0, 64)),
    ("bernoulli", lambda key: random.bernoulli(key, 0.3, N), stats.bernoulli(0.3)),
    ("bernoulli", lambda key: random.bernoulli(key, 0.3, N, "high"), stats.bernoulli(0.3)),
    ("rademacher", lambda key: (random.rademacher(key, N) + 1) // 2, stats.bernoulli(0.5)),
    (
        "truncated_normal",
        lambda key: random.truncated_normal(key, -1, 2, N),
        stats.truncnorm(-1, 2),
    ),
    ("permutation", first_of_each_row, stats.randint(0, 6)),
    ("choice", lambda key: random.choice(key, 4, N, p=CHANCES), WEIGHTED),
    ("categorical", lambda key: random.categorical(key, np.log(CHANCES), shape=N), WEIGHTED),
    ("exponential", lambda key: random.exponential(key, N), stats.expon()),
    ("laplace", lambda key: random.laplace(key, N), stats.laplace()),
    ("logistic", lambda key: random.logistic(key, N), stats.logistic()),
    ("cauchy", lambda key: random.cauchy(key, N), stats.cauchy()),
    ("gumbel", lambda key: random.gumbel(key, N), stats.gumbel_r()),
    ("gumbel", lambda key: random.gumbel(key, N, mode="high"), stats.gumbel_r()),
    ("gumbel", lambda key: random.gumbel(key, N, mode="highest"), stats.gumbel_r()),
    ("lognormal", lambda key: random.lognormal(key, 0.5, N), stats.lognorm(0.5)),
    ("pareto", lambda key: random.pareto(key, 2.5, N), stats.pareto(2.5)),
    ("rayleigh", lambda key: random.rayleigh(key, 2, N), stats.rayleigh(0, 2)),
    ("weibull_min", lambda key: random.weibull_min(key, 2, 3, N), stats.weibull_min(3, 0, 2)),
    ("triangular", lambda key: random.triangular(key, 1, 2, 5, N), stats.triang(0.25, 1, 4)),
    ("wald", lambda key: random.wald(key, 0.7, N), stats.invgauss(0.7)),
    ("maxwell", lambda key: random.maxwell(key, N), stats.maxwell()),
    (
        "double_sided_maxwell",
        lambda key: (lambda x: x * abs(x) / 2)(random.double_sided_maxwell(key, 0, 1, N)),
        stats.dgamma(1.5),
    ),
    (
        "multivariate_normal",
        lambda key: random.multivariate_normal(key, np.ones(2), COVARIANCE, N).sum(-1),
        stats.norm(2, 2),
    ),
    # A coordinate of a uniform point on the sphere in three dimensions is itself uniform.
    ("orthogonal", lambda key: random.orthogonal(key, 3, N)[:, 1, 2], stats.uniform(-1, 2)),
    ("loggamma", lambda key: random.loggamma(key, 0.05, N), stats.loggamma(0.05)),
    ("beta", lambda key: random.beta(key, 0.5, 3, N), stats.beta(0.5, 3)),
    ("dirichlet", lambda key: random.dirichlet(key, 10 * CHANCES, N)[:, 1], stats.beta(2, 8)),
    ("chisquare", lambda key: random.chisquare(key, 3, N), stats.chi2(3)),
    ("f", lambda key: random.f(key, 3, 8, N), stats.f(3, 8)),
    ("t", lambda key: random.t(key, 4, N), stats.t(4)),
    ("generalized_normal", lambda key: random.generalized_normal(key, 3, N), stats.gennorm(3)),
    ("ball", lambda key: norms(random.ball(key, 3, 1.5, N), 1.5), stats.powerlaw(3)),
    ("geometric", lambda key: random.geometric(key, 0.2, N), stats.geom(0.2)),
    ("binomial", lambda key: random.binomial(key, 12, 0.7, N), stats.binom(12, 0.7)),
    ("binomial", lambda key: random.binomial(key, 200, 0.3, N), stats.binom(200, 0.3)),
    (
        "multinomial",
        lambda key: random.multinomial(key, 50, CHANCES, shape=(*N, 4))[:, 2],
        stats.binom(50, 0.3),
    ),
]
DEFAULT_COUNT = 5
NOT_SAMPLERS = {
    "Key",
    "key",
    "PRNGKey",
    "key_data",
    "key_dtype",
    "key_impl",
    "wrap_key_data",
    "clone",
}


def test_every_sampler_has_a_case():
    assert {name for name, *_ in CASES} | NOT_SAMPLERS | {"fold_in"} == set(random.__all__)


@pytest.mark.parametrize(
    "impl", ["threefry2x32", pytest.param("philox4x32", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        pytest.param(*rest, id=name, marks=() if i < DEFAULT_COUNT else pytest.mark.exhaustive)
        for i, (name, *rest) in enumerate(CASES)
    ],
)
def test_fit(draw, distribution, impl):
    values = np.asarray(draw(random.key(11, impl=impl)), np.float64)
    assert values.shape == N
    assert p_value(values, distribution) > LEVEL


def test_folded_keys_give_fresh_numbers():
    def draw(step):
        return random.normal(random.fold_in(random.key(11), step))

    assert p_value(np.asarray(vmap(draw)(np.arange(*N))), stats.norm()) > LEVEL


def test_the_fit_rejects_a_near_miss():
    assert p_value(np.asarray(random.normal(random.key(11), N)), stats.norm(0.05)) < LEVEL
    assert p_value(np.asarray(random.poisson(random.key(11), 40, N)), stats.poisson(40.3)) < LEVEL
