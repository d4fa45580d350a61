"""Optimistix: minima, least squares, roots and fixed points, and derivatives through them."""

import cases
import jax
import jax.numpy as jnp
import optax
import optimistix as optx

TOLERANCES = {"rtol": 1e-5, "atol": 1e-5}
TIMES = jnp.linspace(0, 1, 8)


def bowl(y, centre):
    return jnp.sum((y["a"] - centre) ** 2) + jnp.cosh(y["b"] - 1)


def case_minimise():
    start = {"a": jnp.zeros(2), "b": 0.0}
    solvers = optx.BFGS(**TOLERANCES), optx.OptaxMinimiser(optax.sgd(0.3), **TOLERANCES)
    return [optx.minimise(bowl, each, start, jnp.array([1.0, 2])).value for each in solvers]


def case_least_squares_and_its_derivative():
    def fit(scale):
        def residuals(y, scale):
            return y[0] * jnp.exp(-y[1] * TIMES) - scale * jnp.exp(-2 * TIMES)

        solver = optx.LevenbergMarquardt(**TOLERANCES)
        return optx.least_squares(residuals, solver, jnp.ones(2), scale).value

    return jax.jvp(fit, (3.0,), (1.0,))


def case_roots():
    def root(a, solver, **options):
        return optx.root_find(lambda y, a: y**3 - a, solver, 1.0, a, options=options).value

    slopes = jax.vmap(jax.grad(root), (0, None))(jnp.array([2.0, 8]), optx.Newton(**TOLERANCES))
    return slopes, root(5.0, optx.Bisection(**TOLERANCES), lower=0, upper=4)


def case_fixed_point_through_the_iterations():
    def solve(a):
        solver, adjoint = optx.FixedPointIteration(**TOLERANCES), optx.RecursiveCheckpointAdjoint()
        return optx.fixed_point(lambda y, _: a * jnp.cos(y), solver, 0.5, adjoint=adjoint).value

    return jax.value_and_grad(solve)(0.8)


cases.run(globals())
