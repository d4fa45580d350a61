"""Minimisation, interpolation, integration and clustering against JAX."""

import jax.scipy.optimize  # noqa: F401
import numpy as np
import pytest
from library_checks import check_coverage, check_transformed, lines, normal
from oracle import check, check_error, sample

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.base import settings
from sunsu.scipy.optimize import minimize

VARIED = {"image": normal(4, 5), "at": normal(2, 9) * 3 + 1, "cube": normal(4, 5, 2)}
INPUTS = VARIED | {
    "ints": np.arange(20).reshape(4, 5) ** 2,
    "rows": np.array([-2.0, 0.0, 1.0, 4.0]),
    "columns": np.array([-3.0, -1.0, 0.5, 2.0, 6.0]),
}

MODES = "('constant', 'nearest', 'wrap', 'mirror', 'reflect')"
DIFFERENTIABLE = lines(f"""
    [jsp.ndimage.map_coordinates(image, at, 1, mode, 0.5) for mode in {MODES}]
    [jsp.ndimage.map_coordinates(image, at, 0, mode) for mode in {MODES}]
    jsp.integrate.trapezoid(image, columns), jsp.integrate.trapezoid(image, dx=0.5, axis=0)
    jsp.interpolate.RegularGridInterpolator((rows, columns), cube, fill_value=None)(at.T)
    jsp.interpolate.RegularGridInterpolator((rows, columns), image, fill_value=2.0)(tuple(at))
    jsp.interpolate.RegularGridInterpolator((rows, columns), image, 'nearest')(at.T)
    jsp.cluster.vq.vq(at.T, cube[0]), jsp.cluster.vq.vq(at[0], rows)
""")
VALUES = lines("""
    jsp.ndimage.map_coordinates(ints, at, 1), jsp.ndimage.map_coordinates(image, ints[:2] % 5, 0)
    jax.jit(lambda f: f(at[0]))(jsp.interpolate.RegularGridInterpolator((rows,), ints))
    jsp.optimize.minimize(lambda x: ((x - rows) ** 2).sum(), image[:, 0], method='BFGS')
    jsp.optimize.minimize(lambda x, c: jnp.cosh(x - c).sum(), rows, (0.5,), method='BFGS')[:5]
    jsp.optimize.minimize(lambda x: (x**4).sum(), rows, method='BFGS', options={'maxiter': 2})
""")
ERRORS = lines("""
    jsp.ndimage.map_coordinates(image, at, 3)
    jsp.ndimage.map_coordinates(image, at[:1], 1)
    jsp.interpolate.RegularGridInterpolator((rows, columns), image, bounds_error=True)
    jsp.interpolate.RegularGridInterpolator((rows, columns), image)(at)
    jsp.optimize.minimize(jnp.sum, rows, method='CG')
    jsp.optimize.minimize(jnp.sum, rows, 1.0, method='BFGS')
""")


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 2))
def test_values_match(case):
    check(case, tolerance=5e-5, **INPUTS)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE, 1))
def test_derivatives_and_batches_match(case):
    check_transformed(case, VARIED, **INPUTS)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(case, **INPUTS)


@pytest.mark.parametrize("name", ["ndimage", "integrate", "interpolate", "cluster.vq", "optimize"])
def test_every_function_has_a_case(name):
    cases = DIFFERENTIABLE + VALUES
    check_coverage(f"scipy.{name}", f"jsp.{name}", cases, lambda name: name == "OptimizeResults")


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_bfgs_follows_the_rosenbrock_valley_from_several_starts():
    with settings.override("jax_enable_x64", True):
        results = sunsu.vmap(lambda x: minimize(rosenbrock, x, method="BFGS"))(normal(4, 3) * 2)
    assert np.all(results.success)
    np.testing.assert_allclose(results.x, 1, atol=1e-5)


@pytest.mark.parametrize(("objective", "status"), [(jnp.sum, 5), (lambda x: x @ x * jnp.nan, 3)])
def test_bfgs_stops_where_there_is_no_minimum(objective, status):
    result = minimize(objective, jnp.ones(2), method="BFGS")
    assert not result.success
    assert result.status == status
