"""Differential equations, polynomials, grids and signals, where mathematics is the oracle."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.signal
from library_checks import normal

import sunsu
import sunsu.numpy as jnp
from sunsu.experimental.ode import odeint
from sunsu.scipy import ndimage, signal
from sunsu.scipy.interpolate import RegularGridInterpolator
from sunsu.scipy.spatial.transform import Rotation


def test_an_ode_has_a_second_reverse_derivative():
    def final(rate):
        return odeint(lambda y, t: rate * t * y, 1.0, jnp.array([0.0, 1.0]))[-1]

    np.testing.assert_allclose(sunsu.grad(sunsu.grad(final))(0.6), np.exp(0.3) / 4, rtol=1e-4)


@pytest.mark.exhaustive
def test_an_ode_takes_integer_arguments_under_grad():
    def final(rate):
        return odeint(lambda y, t, k, n: -k * n * y, 1.0, jnp.array([0.0, 1.0]), rate, 3)[-1]

    np.testing.assert_allclose(sunsu.grad(final)(0.5), -3 * np.exp(-1.5), rtol=1e-4)


@pytest.mark.exhaustive
def test_an_ode_that_runs_out_of_steps_gives_nan():
    assert np.isnan(odeint(lambda y, t: -y, 1.0, jnp.array([0.0, 10.0]), mxstep=2)[1])


ODES = {
    "a repeated first time": (lambda y, t: -y, 1.0, [0, 0, 1], [1, 1, np.exp(-1)]),
    "a late clock": (lambda y, t: -8 * y, 1.0, [5e4, 5e4 + 0.25], [1, np.exp(-2)]),
    "a huge slope": (lambda y, t: 1e20 + y, 0.0, [0, 1], [0, 1e20 * (np.e - 1)]),
    "no slope past the end": (lambda y, t: jnp.sqrt(1 - t), 0.0, [0, 1], [0, 2 / 3]),
    "no slope half way": (lambda y, t: jnp.sqrt(1 - t), 0.0, [0, 2], [0, np.nan]),
    "a pole": (lambda y, t: y * y, 1.0, [0, 0.5, 2], [1, 2, np.nan]),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ODES)
def test_an_ode_is_solved_or_gives_nan(name):
    slope, start, times, want = ODES[name]
    np.testing.assert_allclose(odeint(slope, start, jnp.array(times, float)), want, rtol=1e-4)


@pytest.mark.parametrize("unroll", [None, 1])
def test_a_polynomial_has_its_limits_at_infinity(unroll):
    got = jnp.polyval(jnp.array([-2.0, 0, 1, 5]), jnp.array([np.inf, -np.inf, 1]), unroll=unroll)
    assert got.tolist() == [-np.inf, np.inf, 4]


@pytest.mark.parametrize(
    ("dividend", "remainder"),
    [
        ([3, 1, np.nan], [np.nan]),
        ([3, 1, np.inf], [np.inf]),
        ([3e-9, 1e-9, 5e-9], [5e-9]),
        ([1e9 / 7, 1e9 / 21, 5e9], [5e9]),
        ([0.3, 0.7, 0.2], []),
    ],
)
def test_trimming_a_remainder_removes_only_rounding(dividend, remainder):
    _, got = jnp.polydiv(jnp.array(dividend), jnp.array([3.0, 1.0]), trim_leading_zeros=True)
    np.testing.assert_allclose(got, remainder, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_fit_at_any_scale(scale):
    x = np.arange(1.0, 8)
    got = jnp.polyfit(x * scale, 2 * x * x - x + 3, 2)
    np.testing.assert_allclose(got, [2 / scale**2, -1 / scale, 3], rtol=1e-3)


@pytest.mark.parametrize("scale", [1e-20, 1e15])
def test_roots_at_any_scale(scale):
    np.testing.assert_allclose(jnp.roots(jnp.array([1, -scale])), [scale], rtol=1e-6)


def test_calculus_on_columns_of_coefficients():
    p = normal(3, 3)
    np.testing.assert_allclose(
        jnp.polyder(p), np.transpose([np.polyder(each) for each in p.T]), 1e-6
    )


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_a_grid_may_descend_or_have_one_point(method):
    grid, values = (np.array([4.0, 1.0, 0.0]), np.array([2.0])), normal(3, 1)
    points = np.array([[3.0, 2], [0.2, 2], [4, 2], [5, 2], [1, 3], [np.nan, 2]])
    want = scipy.interpolate.RegularGridInterpolator(grid, values, method, False)(points)
    np.testing.assert_allclose(RegularGridInterpolator(grid, values, method)(points), want, 1e-6)


def test_the_last_pixel_is_not_spoiled_by_a_nan_outside():
    got = ndimage.map_coordinates(jnp.arange(3.0), [jnp.array([0, 2, 2.5])], 1, cval=np.nan)
    np.testing.assert_array_equal(got, [0, 2, np.nan])


@pytest.mark.parametrize("axis", [0, -1])
def test_a_function_that_detrends_sees_scipys_axes(axis):
    x = normal(12, 10)
    options = {"nperseg": 4, "axis": axis, "detrend": lambda d: d - d.mean(axis, keepdims=True)}
    np.testing.assert_allclose(
        signal.stft(x, **options)[2], scipy.signal.stft(x, **options)[2], atol=1e-6
    )


def test_rotations_by_tiny_angles_and_from_huge_quaternions():
    angles = Rotation.from_rotvec(jnp.array([1e-9, 0, 0])).as_euler("xyx")
    np.testing.assert_allclose(angles[0] + angles[2], 1e-9, rtol=1e-5)
    np.testing.assert_allclose(
        Rotation.from_quat(jnp.array([3e30, 0, 0, 4e30])).quat, [0.6, 0, 0, 0.8], 1e-6
    )


@pytest.mark.parametrize("beta", [0.0, 6.0, 200.0])
def test_a_kaiser_window_of_any_sharpness(beta):
    np.testing.assert_allclose(jnp.kaiser(7, beta), np.kaiser(7, beta), rtol=1e-4, atol=1e-37)


def test_a_blackman_window_ends_in_zeros():
    window = jnp.blackman(9)
    assert window[0] == window[-1] == 0
    np.testing.assert_allclose(window, np.blackman(9), atol=1e-6)
