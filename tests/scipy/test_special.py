"""The special functions: against JAX for types, edges and derivatives, and SciPy for accuracy."""

import itertools

import numpy as np
import pytest
import scipy.special
from library_checks import check_coverage, check_transformed, lines
from oracle import check, check_error, sample

import sunsu
from sunsu.engine.base import settings
from sunsu.scipy import special

VARIED = {
    "x": np.array([-4.3, -1.2, -0.4, 0.3, 1.7, 5.5]),
    "y": np.array([0.2, 0.9, 1.3, 2.5, 4.1, 9.5]),
    "w": np.array([1.4, 0.6, 3.2, 12.5, 0.8, 2.2]),
    "p": np.array([0.001, 0.1, 0.35, 0.55, 0.8, 0.97]),
    "z": np.array([0.5 + 1j, -2.3 + 0.4j, 3 - 2j, -0.7 - 1.5j]),
}
INPUTS = VARIED | {
    "n": np.arange(6),
    "edge": np.array([0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]),
}

DIFFERENTIABLE = lines("""
    s.beta(y / 2, w / 2), s.betaln(p, w / 2)
    s.betainc(2.5, 1.5, p)
    s.boxcox(y, x), s.boxcox1p(y, x), s.boxcox(y, 0.0)
    s.comb(y + w, w), s.comb(y, w, repetition=True), s.factorial(x)
    s.dawsn(x), s.erfcx(x / 2), s.wofz(z), s.fresnel(x)
    s.digamma(x), s.gamma(x), s.gammaln(x), s.gammasgn(x), s.polygamma(n, y)
    s.loggamma(y)
    s.entr(y), s.kl_div(y, w), s.rel_entr(p, y), s.xlogy(x, y), s.xlog1py(x, y)
    s.erf(x), s.erfc(x), s.erfinv(p), s.expit(x), s.logit(p)
    s.exp1(y), s.expn(n + 1, y)
    s.expi(y)
    s.gammainc(w, y), s.gammaincc(w, y)
    s.hyp1f1(w, y, p * 3)
    s.hyp2f1(0.7, y, w, p / 2)
    s.i0(x), s.i0e(x), s.i1(x), s.i1e(x)
    s.ndtr(x), s.log_ndtr(x), s.log_ndtr(x * 9), s.ndtri(p)
    s.logsumexp(x), s.logsumexp(x, b=y), s.softmax(x), s.log_softmax(x.reshape(2, 3), axis=0)
    s.logsumexp(x.reshape(2, 3), 1, x.reshape(2, 3), True, True), s.logsumexp(x, where=n > 2)
    s.multigammaln(y + 1, 3), s.poch(y, w), s.zeta(y + 1, w)
    s.owens_t(x, w), s.owens_t(p, x)
    s.sici(x)
    s.sph_harm_y(n, n % 3 - n // 2, y / 4, x, n_max=5)
""")
VALUES = lines("""
    s.gamma(z), s.loggamma(z), s.spence(y), s.betaln(y * 100, w), s.beta(x, p)
    s.bernoulli(0), s.bernoulli(9)
    s.bessel_jn(y + 3, v=3, n_iter=25)
    s.gammaln(n), s.erf(n), s.xlogy(n, n), s.factorial(n), s.comb(5, n), s.entr(n), s.expit(n)
    s.gamma(edge), s.gammasgn(edge), s.gammaln(edge), s.entr(edge), s.logit(edge)
    s.ndtr(edge), s.log_ndtr(edge), s.erfinv(edge), s.erfcx(edge), s.dawsn(edge[:3])
    s.ndtri(edge[:2]), s.sici(edge), s.spence(edge[:3]), s.exp1(edge[:3]), s.fresnel(edge)
    s.rel_entr(edge[:3, None], edge[:3]), s.kl_div(edge[:3, None], edge[:3])
    s.xlogy(edge[:3, None], edge)
    s.gammaln(2.0), s.gamma(2.5), s.ndtr(1.0), s.ndtri(0.3), s.log_ndtr(1.0), s.xlogy(1.0, 2.0)
    s.logit(0.2), s.expit(1.0), s.betaln(1.0, 2.0), s.entr(0.5), s.i0(1.0), s.multigammaln(3.0, 2)
    s.hyp1f1(edge[:3, None], edge[:2], 1.0), s.hyp2f1(1.0, 2.0, n - 1.0, 0.5)
""")
ERRORS = lines("""
    s.gammaln([1.0])
    s.polygamma(1.5, y)
    s.bernoulli(-1)
    s.factorial(n, exact=True)
    s.fresnel(z)
    s.log_ndtr(x, 31)
    s.gammasgn(z)
""")


def spelled(case):
    return case.replace("s.", "jsp.special.")


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 3))
def test_values_match_jax(case):
    check(spelled(case), tolerance=1e-4, **INPUTS)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE, 1, seed=2))
def test_derivatives_and_batches_match_jax(case):
    check_transformed(spelled(case), VARIED, tolerance=1e-7, **INPUTS)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(spelled(case), **INPUTS)


def test_every_function_has_a_case():
    check_coverage("scipy.special", "s", DIFFERENTIABLE + VALUES)


def grid(*axes):
    return [np.array(each) for each in zip(*itertools.product(*axes))]


POSITIVE = np.geomspace(1e-6, 60, 150)
SIGNED = np.concatenate([-POSITIVE, POSITIVE])
PLANE = (SIGNED[::9, None] + 1j * SIGNED[::9]).ravel()

# The operands, and the relative error allowed in units of the dtype's epsilon.
RANGES = {
    "betaln": (grid([0.3, 2.5, 40], [4.5, 9, 100, 1e9]), 500),
    "dawsn": ([SIGNED], 200),
    "erfcx": ([np.concatenate([SIGNED[SIGNED > -6], [1e4, 1e12]])], 100),
    "exp1": ([POSITIVE], 50),
    "expi": ([SIGNED], 500),
    "expn": (grid([0, 1, 2, 7, 30], [0, *POSITIVE[::5]]), 100),
    "fresnel": ([SIGNED], 100),
    "hyp1f1": (grid([-3, 0.5, 2.25], [0.75, 4], [-2000, -90, -7, 0, 0.3, 12, 60]), 20000),
    "hyp2f1": (grid([-2, 0.5, 1], [1, 2.5], [2, 3.5], [-50, -1, 0, 0.5, 0.9, 0.9999]), 1000),
    "log_ndtr": ([SIGNED[(SIGNED > -10) & (SIGNED < 8)]], 200),
    "loggamma": ([PLANE], 500),
    "ndtr": ([SIGNED[SIGNED > -10]], 200),
    "ndtri": ([np.concatenate([np.geomspace(1e-35, 0.49, 99), 1 - POSITIVE[:100]])], 10),
    "owens_t": (grid([0, 0.1, -1, 3, 7], [0, 0.01, 0.6, -1, 3, 50]), 200),
    "poch": (grid([-3, -2.5, 0, 1.5, 6], [0, 1, 2, 4]), 200),
    "sici": ([POSITIVE], 2000),
    "spence": ([POSITIVE], 20),
    "wofz": ([PLANE[np.abs(PLANE) < 6]], 200),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", RANGES)
def test_accuracy_against_scipy(name, dtype):
    operands, units = RANGES[name]
    narrowed = [
        x.astype(np.result_type(dtype, 1j) if x.dtype.kind == "c" else dtype) for x in operands
    ]
    want = getattr(scipy.special, name)(
        *(x.astype(np.result_type(x, np.float64)) for x in narrowed)
    )
    with settings.override("jax_enable_x64", True):
        got = getattr(special, name)(*narrowed)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(np.array(got), want, units * limits.eps, limits.tiny)


@pytest.mark.parametrize(
    ("function", "operand", "slope"),
    [
        (special.loggamma, VARIED["z"], scipy.special.digamma),
        (special.spence, VARIED["y"], lambda x: np.log(x) / (1 - x)),
        (lambda x: special.expn(0, x), VARIED["y"], lambda x: -np.exp(-x) * (1 + x) / x**2),
        (
            lambda x: special.betaln(x, 950.0),
            VARIED["w"],
            lambda x: scipy.special.digamma(x) - scipy.special.digamma(x + 950),
        ),
    ],
)
def test_derivatives_that_jax_lacks_or_rounds(function, operand, slope):
    with settings.override("jax_enable_x64", True):
        (got,) = sunsu.vjp(function, operand)[1](np.ones_like(operand))
    np.testing.assert_allclose(got, slope(operand), rtol=1e-12)


def test_bessel_recurrence_survives_small_arguments():
    z = np.array([0, 1e-3, 1, 12], np.float32)
    want = scipy.special.jv(np.arange(4)[:, None], z.astype(float))
    np.testing.assert_allclose(special.bessel_jn(z, v=3), want, rtol=1e-5)


@pytest.mark.exhaustive
def test_series_have_second_derivatives_in_reverse():
    curvature = sunsu.grad(sunsu.grad(lambda x: special.hyp2f1(1.0, 1.5, 2.0, x)))(0.9)
    np.testing.assert_allclose(curvature, 1.25 * scipy.special.hyp2f1(3, 3.5, 4, 0.9), rtol=1e-4)
