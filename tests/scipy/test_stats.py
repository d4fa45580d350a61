"""Distributions and summary statistics against JAX."""

import importlib
import inspect
import pickle

import jax.scipy.stats
import numpy as np
import pytest
from library_checks import check_coverage, check_transformed, lines, normal, positive_definite
from oracle import check, check_error, sample

import sunsu
from sunsu.engine.base import settings
from sunsu.scipy import stats
from sunsu.test_util import check_grads

DISTRIBUTIONS = [name for name in stats.__all__ if inspect.ismodule(getattr(stats, name))]
VARIED = {
    "x": np.array([-2.5, -0.2, 0.6, 1.1, 1.9, 4.5]),
    "q": np.array([0.02, 0.2, 0.45, 0.6, 0.85, 0.99]),
    "a": np.array([0.7, 1.0, 2.5, 1.5, 3.0, 6.0]),
    "loc": np.array(0.25),
    "scale": np.array(1.5),
    "points": normal(2, 9),
    "cov": positive_definite(3, 2, 2),
}
INPUTS = VARIED | {
    "k": np.array([-1, 0, 1, 2, 5, 8]),
    "edge": np.array([0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]),
    "ties": np.array([[3, 1, 3, 2], [1, 1, 2, 2], [3, 0, 2, 2]]),
}

# The arguments of each univariate distribution after its first, and those that are only constants.
PARAMETERS = {
    "bernoulli": ("q", "0.25"),
    "beta": ("1.5, 2.5, loc, scale", "1.5, 2.5"),
    "betabinom": ("6, a, scale, 1", "2, 1.5, 2.5"),
    "binom": ("6, q, 1", "2, 0.25"),
    "cauchy": ("loc, scale", ""),
    "chi2": ("a, loc, scale", "3"),
    "expon": ("loc, scale", ""),
    "gamma": ("a, loc, scale", "1.5"),
    "gennorm": ("a", "1.5"),
    "geom": ("q, 1", "0.25"),
    "gumbel_l": ("loc, scale", ""),
    "gumbel_r": ("loc, scale", ""),
    "laplace": ("loc, scale", ""),
    "logistic": ("loc, scale", ""),
    "nbinom": ("a, q, 1", "2, 0.25"),
    "norm": ("loc, scale", ""),
    "pareto": ("a, -loc, scale", "1.5"),
    "poisson": ("a, 1", "1.5"),
    "t": ("a, loc, scale", "3"),
    "truncnorm": ("-0.5, a, loc, scale", "-0.5, 1.5"),
    "uniform": ("loc, scale", ""),
    "vonmises": ("a", "1.5"),
    "wrapcauchy": ("q", "0.25"),
}


def calls(name, parameters, first):
    """A call of every function that JAX has for a distribution."""
    module = getattr(jax.scipy.stats, name)
    functions = [each for each in dir(module) if not each.startswith("_") and each != "entropy"]
    discrete = hasattr(module, "pmf")
    return ", ".join(
        f"st.{name}.{each}({first(each in ('ppf', 'isf'), discrete)}, {parameters})"
        for each in functions
    )


def ordinary(quantile, discrete):
    return "q" if quantile else "k" if discrete else "x"


def inside(quantile, discrete):
    return "q" if quantile else "abs(k) % 2 + 2" if discrete else "q + 0.625"


UNIVARIATE = [calls(name, both[0], ordinary) for name, both in PARAMETERS.items()]
GUMBELS = ["gumbel_l", "gumbel_r"]  # JAX fails to differentiate some of their functions.
INTERIOR = [calls(k, both[0], inside) for k, both in PARAMETERS.items() if k not in GUMBELS]
# JAX has NaN for the Gumbel quantiles of 0 and 1. The tests of accuracy have their values.
BOUNDED = {name: both[1] for name, both in PARAMETERS.items() if name not in GUMBELS}
BOUNDED.pop("cauchy")  # There JAX's are finite.
EDGES = [calls(name, constants, lambda *_: "edge[:4]") for name, constants in BOUNDED.items()]
SCALARS = [
    calls(name, both[1], lambda quantile, _: "0.75" if quantile else "1.0")
    for name, both in PARAMETERS.items()
]

DIFFERENTIABLE = lines("""
    st.dirichlet.logpdf(q[:2], a[:3]), st.dirichlet.pdf(q[:4].reshape(2, 2), a[:3])
    st.multinomial.logpmf(k[1:4], 3, q[:3]), st.multinomial.pmf(k[1:4], 4, q[:3])
    st.multivariate_normal.logpdf(points.T, x[:2], cov[0])
    st.multivariate_normal.pdf(x[:2], points.T[:3], cov)
    st.multivariate_normal.logpdf(x, loc, scale), st.multivariate_normal.logpdf(x, q, scale)
    st.sem(points), st.sem(points, None, 0), st.sem(points, 1, keepdims=True)
    st.gaussian_kde(points)(points[:, :4]), st.gaussian_kde(x, 'silverman', q).logpdf(a)
    st.gaussian_kde(points, 0.5).integrate_gaussian(x[:2], cov[0] + cov[0].T)
    st.gaussian_kde(x).integrate_box_1d(loc, scale), st.gaussian_kde(x, lambda k: 1 / k.n).pdf(a)
    st.gaussian_kde(x).integrate_kde(st.gaussian_kde(a, weights=q))
""")
VALUES = lines("""
    st.poisson.entropy(a), st.poisson.entropy(a * 40), st.poisson.entropy(edge[:3])
    st.mode(ties), st.mode(ties, 1, keepdims=True), st.mode(ties, None), st.mode(x)
    [st.rankdata(ties, m) for m in ('average', 'min', 'max', 'dense', 'ordinal')]
    st.rankdata(ties, axis=0), st.rankdata(edge), st.sem(edge.at[4:].set(np.nan), nan_policy='omit')
    st.gaussian_kde(points).resample(jax.random.key(0), (4,))
    jax.jit(lambda kde: kde.inv_cov)(st.gaussian_kde(points))
    st.truncnorm.logpdf(a + 9, 9.0, np.inf), st.truncnorm.cdf(x, -np.inf, 1.0)
    jax.grad(lambda x: st.norm.logcdf(x).sum())(x * 10), st.norm.logsf(x * 10)
""")
OTHERS = EDGES + SCALARS + DIFFERENTIABLE + VALUES
ERRORS = lines("""
    st.norm.logpdf([1.0])
    st.dirichlet.logpdf(q, a[:3])
    st.multinomial.logpmf(x, 3, q)
    st.multivariate_normal.logpdf(x, q, cov)
    st.mode(ties, nan_policy='omit')
    st.rankdata(x, 'first')
    st.gaussian_kde(x, 'wide')
    st.gaussian_kde(points)(x)
""")


def spelled(case):
    return case.replace("st.", "jsp.stats.")


@pytest.mark.parametrize("case", sample(UNIVARIATE, 2) + sample(OTHERS, 0))
def test_values_match(case):
    check(spelled(case), tolerance=5e-5, **INPUTS)


@pytest.mark.parametrize("case", sample(INTERIOR, 1) + sample(DIFFERENTIABLE, 0))
def test_derivatives_and_batches_match(case):
    check_transformed(spelled(case), VARIED, **INPUTS)


@pytest.mark.parametrize("name", GUMBELS)
def test_gumbel_derivatives_match_differences(name):
    module = getattr(stats, name)
    with settings.override("jax_enable_x64", True):
        for function in module.__all__:
            check_grads(getattr(module, function), (VARIED["q"], 0.25, 1.5), order=1, eps=1e-6)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(spelled(case), **INPUTS)


def test_every_function_has_a_case():
    cases = UNIVARIATE + DIFFERENTIABLE + VALUES
    assert {name for name in dir(jax.scipy.stats) if name[0] != "_"} == set(stats.__all__)
    check_coverage("scipy.stats", "st", cases)
    for name in DISTRIBUTIONS:
        assert getattr(stats, name) is importlib.import_module(f"sunsu.scipy.stats.{name}")
        check_coverage(f"scipy.stats.{name}", f"st.{name}", cases)


@pytest.mark.parametrize("name", sample(PARAMETERS, 3))
def test_functions_pickle_and_run_under_strict_promotion(name):
    module = getattr(stats, name)
    shapes = eval(f"[{PARAMETERS[name][1]}]")
    points = sunsu.numpy.array([0.0, 0.5, 1.0, 30.0, np.inf])
    for function in (getattr(module, each) for each in module.__all__ if each != "entropy"):
        assert pickle.loads(pickle.dumps(function)) is function

        def both(function=function):
            return np.array(sunsu.jvp(lambda x: function(x, *shapes), (points,), (points**0,)))

        expected = both()
        with sunsu.numpy_dtype_promotion("strict"), sunsu.numpy_rank_promotion("raise"):
            np.testing.assert_array_equal(both(), expected)
