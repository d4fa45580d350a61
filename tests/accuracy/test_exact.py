"""Elementwise functions whose results are exact: against NumPy, bit for bit."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn
from sunsu.scipy import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [0, 0.001, 0.3, 0.5, 1, 2, 2.5, 3, 1000.7, 60000, np.inf]
VALUES = np.array([np.nan, *SIZES, *(-np.array(SIZES, float))])
FUNCTIONS = {
    "spacing": lambda np, x: np.spacing(x),
    "modf": lambda np, x: np.modf(x),
    "frexp": lambda np, x: np.frexp(x),
    "ldexp": lambda np, x: np.ldexp(x, 3),
    "signbit": lambda np, x: np.signbit(x[1:]),
    "nextafter": lambda np, x: np.nextafter(x[2:12], -x[2:12]),
    "divmod": lambda np, x: np.divmod(x[2:5], x[-5]),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bits_match_numpy(name, dtype):
    x = VALUES.astype(dtype)
    want = np.array(FUNCTIONS[name](np, x), float)
    for transform in (lambda function: function, sunsu.jit):
        got = np.array(transform(lambda x: FUNCTIONS[name](jnp, x))(jnp.asarray(x)), float)
        if name == "spacing" and dtype == "float32":
            want[12] = -want[1]  # NumPy steps up from -0.0, and JAX away from zero.
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


def test_rounding_to_decimals_does_not_overflow():
    x = np.float32([3e38, -1e37])
    np.testing.assert_array_equal(jnp.round(x, 3), x)


def test_the_remainder_moves_with_the_quotient_that_it_took():
    # In float32, 1 / 0.1 rounds to 10, though 0.1 goes into 1 only nine times.
    assert sunsu.grad(jnp.fmod, 1)(1.0, 0.1) == -9


def test_small_factorials_and_binomials_are_whole_in_float32():
    assert special.factorial(jnp.arange(8)).tolist() == [1, 1, 2, 6, 24, 120, 720, 5040]
    assert special.comb(20, jnp.array([0, 3, 10])).tolist() == [1, 1140, 184756]


def test_standardize_does_not_feel_a_large_offset():
    got = nn.standardize(jnp.array([0.0, 1.0, 2.0]) + 3e4, epsilon=0)
    np.testing.assert_allclose(got, np.sqrt(1.5) * np.array([-1, 0, 1]), 1e-6)


@pytest.mark.parametrize("compare", [lax.lt, lax.le, lax.gt, lax.ge])
def test_lax_gives_complex_numbers_no_order(compare):
    with pytest.raises(TypeError, match="complex64"):
        compare(jnp.array([1j]), jnp.array([2 + 0j]))


def test_polynomial_starts_from_the_constant_term():
    x = jnp.array([0.0, 2.0])
    assert lax.polynomial(x, [1, 0.5, 3]).tolist() == [1, 14]
    assert lax.polynomial(x, []).tolist() == [0, 0]


@pytest.mark.parametrize(
    "function",
    [
        special.gamma,
        special.dawsn,
        lambda x: special.sici(x)[0],
        lambda x: special.gammainc(x, x),
        lambda x: nn.logsumexp(x, 0, x),
        lambda x: abs(x * nn.initializers.he_normal()(sunsu.random.key(0), (2, 2), complex).real),
    ],
)
def test_strict_modes_judge_only_the_caller(function):
    with sunsu.numpy_dtype_promotion("strict"), sunsu.numpy_rank_promotion("raise"):
        shape = sunsu.eval_shape(sunsu.grad(lambda x: function(x).sum()), jnp.ones((2, 2)))
    assert (shape.shape, shape.dtype) == ((2, 2), np.float32)


def test_float64_inside_survives_a_derivative_taken_after_tracing():
    slope = sunsu.grad(sunsu.jit(lambda a: special.betainc(a, 1.0, 0.25)))(3.0)
    assert slope.dtype == np.float32
    np.testing.assert_allclose(slope, 0.25**3 * np.log(0.25), 1e-6)


def test_integrals_run_without_jit():
    with sunsu.disable_jit():
        np.testing.assert_allclose(special.expi(-2.0), -0.04890051070806112, 1e-6)
