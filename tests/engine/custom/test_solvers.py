"""Implicit solves, Krylov methods and odeint, against closed forms."""

import functools

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.experimental.ode import odeint
from sunsu.scipy.sparse.linalg import bicgstab, cg, gmres

pytestmark = pytest.mark.usefixtures("x64")

RANDOM = np.random.default_rng(0)
GENERAL = RANDOM.normal(size=(6, 6)) + 4 * np.eye(6)
COMPLEX = GENERAL + 1j * RANDOM.normal(size=(6, 6))
B = RANDOM.normal(size=6)
SYSTEMS = {
    "cg": (cg, GENERAL @ GENERAL.T),
    "cg complex": (cg, COMPLEX @ COMPLEX.conj().T),
    "cg preconditioned": (
        functools.partial(cg, M=np.diag(1 / np.arange(1, 7))),
        GENERAL @ GENERAL.T,
    ),
    "bicgstab": (bicgstab, GENERAL),
    "bicgstab complex": (bicgstab, COMPLEX),
    "bicgstab identity": (bicgstab, np.eye(6)),
    "gmres": (gmres, GENERAL),
    "gmres identity": (gmres, np.eye(6)),
    "gmres restarted": (functools.partial(gmres, restart=3, solve_method="incremental"), COMPLEX),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_krylov_solutions(name, run):
    solver, matrix = SYSTEMS[name]
    solve = run(lambda matrix, b: solver(matrix, b, tol=1e-11)[0])
    b = B.astype(matrix.dtype)
    np.testing.assert_allclose(solve(matrix, b), np.linalg.solve(matrix, b), atol=1e-9)
    assert not np.any(solve(matrix, 0 * b))


@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_krylov_gradients_on_pytrees_under_vmap(name, run):
    solver, matrix = SYSTEMS[name]

    def loss(matrix, b):
        x, _ = solver(lambda x: {"x": matrix @ x["x"]}, {"x": b}, tol=1e-12)
        return x["x"] @ B

    sides = np.stack([B, B[::-1]])
    by_matrix, by_b = run(sunsu.vmap(sunsu.grad(loss, (0, 1)), (None, 0)))(matrix, sides)
    adjoint = np.linalg.solve(matrix.T, B)
    expected = [-np.outer(adjoint, np.linalg.solve(matrix, b)) for b in sides]
    np.testing.assert_allclose(by_matrix, expected, atol=1e-9)
    np.testing.assert_allclose(by_b, [adjoint] * 2, atol=1e-9)


def test_higher_derivatives_of_an_opaque_linear_solve(run):
    def loss(shift):
        matrix = GENERAL + shift * jnp.eye(6)

        def on_host(matrix):
            def solve(_, b):
                args = lax.stop_gradient(matrix), b
                return sunsu.pure_callback(np.linalg.solve, b, *args, vmap_method="sequential"), 7

            return solve

        solvers = on_host(matrix), on_host(matrix.T)
        x, aux = lax.custom_linear_solve(lambda x: matrix @ x, B, *solvers, has_aux=True)
        return x.sum() + aux

    expected = 2 * (np.linalg.matrix_power(GENERAL, -3) @ B).sum()
    for second in (sunsu.grad(sunsu.grad(loss)), sunsu.hessian(loss)):
        np.testing.assert_allclose(run(second)(0.0), expected, rtol=1e-9)


def cube_root(a):
    def newton(f, x):
        return lax.while_loop(lambda x: abs(f(x)) > 1e-13, lambda x: x - f(x) / (3 * x * x), x)

    return lax.custom_root(lambda x: x**3 - a, 1.0, newton, lambda g, y: y / g(1.0))


def test_custom_root(run):
    a = np.array([8.0, 0.5])
    second = sunsu.vmap(sunsu.value_and_grad(sunsu.grad(cube_root)))
    np.testing.assert_allclose(run(second)(a), [a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)])


ERRORS = [
    (ValueError, "square", lambda: cg(np.ones((2, 3)), np.ones(2))),
    (ValueError, "matching", lambda: cg(GENERAL, B, B[:2])),
    (ValueError, "solve_method", lambda: gmres(GENERAL, B, solve_method="other")),
    (ValueError, "output shapes", lambda: lax.custom_linear_solve(abs, B, lambda _, b: b[:2])),
    (
        TypeError,
        "transpose_solve required",
        lambda: sunsu.grad(lambda b: lax.custom_linear_solve(lambda x: x, b, lambda _, b: b))(1.0),
    ),
    (TypeError, "floating-point", lambda: odeint(lambda y, t: y, 1.0, np.arange(3))),
]


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_odeint_interpolates_an_oscillator(run):
    times = np.linspace(0, 3, 40)
    path = run(
        lambda: odeint(lambda y, t: {"x": y["v"], "v": -y["x"]}, {"x": 1.0, "v": 0.0}, times)
    )()
    np.testing.assert_allclose([path["x"], path["v"]], [np.cos(times), -np.sin(times)], atol=2e-7)


def test_odeint_gradients(run):
    def solved(start, times, rate, scale):
        return odeint(lambda y, t, rate: -rate * scale * t * y, start, times, rate).sum()

    def exact(start, times, rate, scale):
        return (start * jnp.exp(-rate * scale * (times**2 - times[0] ** 2) / 2)).sum()

    args = 2.0, np.array([0.3, 0.8, 1.5]), 0.7, 1.2
    found = run(sunsu.grad(solved, (0, 1, 2, 3)))(*args)
    for each, expected in zip(found, sunsu.grad(exact, (0, 1, 2, 3))(*args)):
        np.testing.assert_allclose(each, expected, atol=1e-6)
