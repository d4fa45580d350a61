"""The special functions: compiled against SciPy, and their edges against JAX."""

import jax
import mpmath
import numpy as np
import pytest
from engine.compiler.maths.kernels import compiled

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.primitives import special, transcendental

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

_random = np.random.default_rng(0)


def evaluator(name):
    return getattr(special if hasattr(special, name) else transcendental, name).evaluate


def spread(low, high, count=3000):
    return np.exp(_random.uniform(np.log(low), np.log(high), count))


def near(a):
    return abs(a + 4 * np.sqrt(a) * _random.normal(size=a.shape))


_SHAPES, _LARGE, _HUGE = spread(0.01, 100), spread(100, 1e5, 300), spread(1e6, 1e7, 50)
_GAMMA_CASES = [
    ([_SHAPES, spread(1e-3, 500)], 1e-11),
    ([_LARGE, near(_LARGE)], 1e-9),
]

# Operands, and the relative error allowed in float64.
CASES = [
    *((name, *case) for name in ("igamma", "igammac", "igamma_grad_a") for case in _GAMMA_CASES),
    ("igamma_grad_a", [_HUGE, near(_HUGE)], 1e-12),
    ("zeta", [1 + spread(1e-3, 60), spread(1e-2, 1e4)], 1e-13),
    ("zeta", [np.round(spread(2, 9)), -spread(1e-2, 50) // 1 + 0.3], 1e-13),
    ("polygamma", [np.round(spread(1, 20)) - 1, spread(1e-2, 1e4)], 1e-13),
    ("polygamma", [np.float64(1), _random.uniform(-9, 30, 3000)], 1e-14),
    ("polygamma", [np.float64(2), spread(1e-2, 1e4)], 1e-14),
    ("betainc", [spread(0.01, 300), spread(0.01, 300), _random.random(3000)], 1e-9),
    ("betainc", [_HUGE * 1e5, _HUGE * 3e5, 0.25 + _random.normal(0, 5e-7, 50)], 1e-8),
    ("bessel_i0e", [np.append(spread(1e-9, 1e9), _random.uniform(-40, 40, 3000))], 3e-15),
    ("bessel_i1e", [np.append(spread(1e-9, 1e9), _random.uniform(-40, 40, 3000))], 3e-15),
]
ARITY = {name: len(arrays) for name, arrays, _ in CASES}


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(("name", "arrays", "tolerance"), CASES)
def test_compiled_matches_eager(name, arrays, tolerance, dtype):
    arrays = [each.astype(dtype) for each in arrays]
    expected = evaluator(name)(*arrays).astype(dtype)
    tolerance, tiny = max(tolerance, 2 * np.finfo(dtype).eps), np.finfo(dtype).tiny ** 0.9
    np.testing.assert_allclose(compiled(name, *arrays), expected, tolerance, tiny)


@pytest.mark.parametrize(
    ("a", "x"), [(0.01, 0.3), (2.5, 7), (40, 31), (2e6, 2.002e6), (1e6, 998e3)]
)
def test_incomplete_gamma_and_its_slope_match_mpmath(a, x):
    def upper(a):
        return mpmath.gammainc(a, x, regularized=True)

    with mpmath.workdps(40):
        step = mpmath.mpf(1) / 2**30 if a < 1e3 else 1  # mpmath is quick at whole huge shapes.
        value, slope = float(upper(a)), float((upper(a - step) - upper(a + step)) / (2 * step))
    arrays = np.array([[a], [x]], F64)
    np.testing.assert_allclose(compiled("igammac", *arrays), value, 1e-11)
    np.testing.assert_allclose(
        compiled("igamma_grad_a", *arrays), slope, 1e-12 if a < 1e3 else 1e-6
    )


@pytest.mark.parametrize("name", ARITY)
def test_edges_agree_compiled_eagerly_and_with_jax(name):
    values = np.array([-2, -1.25, 0, 0.5, 1, 2, 3, np.inf, np.nan], F32)
    arrays = [each.ravel() for each in np.meshgrid(*[values] * ARITY[name])]
    eager = evaluator(name)(*arrays)
    np.testing.assert_allclose(compiled(name, *arrays), eager, 1e-6)
    # JAX has NaN for some limits that exist, and poles where zeta's series diverges anyway.
    finite = np.isfinite(arrays).all(0) & ((arrays[0] > 0) | (name not in ("igamma", "zeta")))
    finite &= (name != "polygamma") | (arrays[0] != 0) | (arrays[-1] != 0)  # digamma(0) is -inf.
    expected = np.asarray(getattr(jax.lax, name)(*arrays))
    np.testing.assert_allclose(eager[finite], expected[finite], 1e-4)
