"""Optimistix: every minimiser, root finder, search, descent and adjoint, in float64."""

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optax
import optimistix as optx
import optimistix.compat
from pytest import mark

TIGHT = {"rtol": 1e-11, "atol": 1e-11}
TIMES = np.linspace(0, 1, 7)
CENTRE = np.array([1.0, -0.5])


def valley(y, centre):
    return jnp.sum((y["a"] - centre) ** 2) + jnp.cosh(y["b"] - y["a"][0] * y["a"][1])


def residuals(y, scale):
    return y[0] * jnp.exp(-y[1] * TIMES) - scale / (1 + 2 * TIMES)


def system(y, level):
    return jnp.stack([y[0] + y[1] ** 3 / 9 - level, y[1] - jnp.sin(y[0]) / 2])


class QuasiNewton(optx.AbstractBFGS):
    descent: optx.AbstractDescent
    search: optx.AbstractSearch
    use_inverse: bool = False
    rtol: float = 1e-11
    atol: float = 1e-11
    norm: object = optx.two_norm
    verbose: object = eqx.field(default=lambda **_: None, static=True)


class Gradient(optx.AbstractGradientDescent):
    descent: optx.AbstractDescent
    search: optx.AbstractSearch
    rtol: float = 1e-11
    atol: float = 1e-11
    norm: object = optx.rms_norm


MINIMISERS = {
    "BFGS": optx.BFGS(**TIGHT),
    "BFGS on the Hessian": optx.BFGS(**TIGHT, use_inverse=False),
    "DFP": optx.DFP(**TIGHT),
    "LBFGS": optx.LBFGS(**TIGHT, history_length=3),
    "LBFGS on the Hessian": optx.LBFGS(**TIGHT, use_inverse=False, history_length=3),
    "NelderMead": optx.NelderMead(**TIGHT),
    "GradientDescent": optx.GradientDescent(0.1, **TIGHT),
    "Adam": optx.OptaxMinimiser(optax.adam(0.1), **TIGHT),
    "BestSoFar": optx.BestSoFarMinimiser(optx.GradientDescent(0.7, **TIGHT)),
    "dogleg": QuasiNewton(optx.DoglegDescent(), optx.ClassicalTrustRegion()),
    "damped": QuasiNewton(optx.DampedNewtonDescent(), optx.ClassicalTrustRegion()),
    "Newton descent": QuasiNewton(optx.NewtonDescent(optx.two_norm), optx.LearningRate(0.2)),
    "Armijo": Gradient(optx.SteepestDescent(), optx.BacktrackingArmijo()),
    "linear trust region": Gradient(optx.SteepestDescent(), optx.LinearTrustRegion()),
} | {
    name: optx.NonlinearCG(**TIGHT, method=getattr(optx, name))
    for name in ("polak_ribiere", "fletcher_reeves", "hestenes_stiefel", "dai_yuan")
}
FITTERS = {
    "GaussNewton": optx.GaussNewton(**TIGHT),
    "matrix-free": optx.GaussNewton(**TIGHT, linear_solver=lx.Normal(lx.CG(**TIGHT))),
    "LevenbergMarquardt": optx.LevenbergMarquardt(**TIGHT),
    "IndirectLevenbergMarquardt": optx.IndirectLevenbergMarquardt(**TIGHT),
    "Dogleg": optx.Dogleg(**TIGHT),
    "BestSoFar": optx.BestSoFarLeastSquares(optx.GaussNewton(**TIGHT)),
    "a minimiser": optx.BFGS(**TIGHT),
}
FINDERS = {
    "Newton": optx.Newton(**TIGHT),
    "Newton with GMRES": optx.Newton(**TIGHT, linear_solver=lx.GMRES(**TIGHT)),
    "Chord": optx.Chord(**TIGHT),
    "BestSoFar": optx.BestSoFarRootFinder(optx.Newton(**TIGHT)),
    "least squares": optx.LevenbergMarquardt(**TIGHT),
}
ITERATIONS = {
    "plain": optx.FixedPointIteration(**TIGHT),
    "damped": optx.FixedPointIteration(**TIGHT, damp=0.3),
    "BestSoFar": optx.BestSoFarFixedPoint(optx.FixedPointIteration(**TIGHT)),
    "a root finder": optx.Newton(**TIGHT),
}


# A wrong step may still converge, so these two stop early and return where the solver has got to.
@mark.parametrize("name", MINIMISERS)
def case_minimiser(name):
    start = {"a": np.array([0.2, 0.4]), "b": np.array(1.0)}
    solution = optx.minimise(valley, MINIMISERS[name], start, CENTRE, max_steps=9, throw=False)
    return solution.value, solution.stats["num_steps"]


@mark.parametrize("name", FITTERS)
def case_least_squares(name):
    options = {"max_steps": 4, "throw": False}
    return optx.least_squares(residuals, FITTERS[name], np.ones(2), 3.0, **options).value


@mark.parametrize("name", FINDERS)
def case_root_finder(name):
    return optx.root_find(system, FINDERS[name], np.zeros(2), 1.5).value


@mark.parametrize("name", ITERATIONS)
def case_fixed_point(name):
    solution = optx.fixed_point(lambda y, _: jnp.cos(y[::-1]) / 2, ITERATIONS[name], CENTRE)
    return solution.value, solution.stats["num_steps"]


def case_least_squares_by_reverse_mode():
    solver = FITTERS["LevenbergMarquardt"]
    return optx.least_squares(residuals, solver, np.ones(2), 3.0, {"jac": "bwd"}).value


def case_bisection_widens_its_interval():
    solver = optx.Bisection(**TIGHT, expand_if_necessary=True)
    return optx.root_find(lambda y, _: y**3 - 30, solver, 1.0, None, {"lower": 0, "upper": 2}).value


def case_golden_search():
    solver, bounds = optx.GoldenSearch(1e-4, 1e-4), {"lower": 0, "upper": 3}
    return optx.minimise(lambda y, _: jnp.cosh(y - 1.2), solver, 1.0, None, bounds).value


def case_newton_within_bounds():
    bounds = {"lower": 0.5, "upper": 9.0}
    return optx.root_find(lambda y, _: jnp.log(y), FINDERS["Newton"], 8.0, None, bounds).value


def case_float32_with_an_auxiliary_result():
    def function(y, _):
        return jnp.sum((y - 2) ** 2), {"twice": 2 * y}

    solution = optx.minimise(function, optx.BFGS(1e-5, 1e-5), np.ones(3, "float32"), has_aux=True)
    return solution.value, solution.aux


def root(level, **options):
    return optx.root_find(system, FINDERS["Newton"], np.zeros(2), level, **options).value


DERIVATIVES = {
    "forward": jax.jacfwd(root),
    "reverse": jax.jacrev(root),
    "second": jax.hessian(root),
    "batched": lambda level: jax.vmap(jax.jacrev(root))(level * TIMES),
    "through the steps": jax.jacrev(
        lambda level: root(level, adjoint=optx.RecursiveCheckpointAdjoint(4))
    ),
    "with another solver": jax.jacrev(lambda x: root(x, adjoint=optx.ImplicitAdjoint(lx.SVD()))),
    "of a fit": jax.jacrev(
        lambda scale: optx.least_squares(residuals, FITTERS["GaussNewton"], CENTRE**2, scale).value
    ),
    "of a minimum": jax.grad(
        lambda x: (
            optx.minimise(lambda y, x: y**2 + jnp.exp(x * y), MINIMISERS["BFGS"], 0.0, x).value
        )
    ),
}


@mark.parametrize("name", DERIVATIVES)
def case_derivative(name):
    return jax.jit(DERIVATIVES[name])(1.5)


def case_network_is_fitted():
    arrays, rest = eqx.partition(
        eqx.nn.MLP("scalar", "scalar", 3, 1, jnp.tanh, key=jax.random.key(0)), eqx.is_array
    )

    def errors(arrays, _):
        return jax.vmap(eqx.combine(arrays, rest))(TIMES) - np.sin(3 * TIMES)

    solver = FITTERS["LevenbergMarquardt"]
    return optx.least_squares(errors, solver, arrays, max_steps=6, throw=False).value


def case_stepping_by_hand():
    solver, y = optx.Bisection(1e-3, 1e-3), jnp.array(1.0)
    shared = {"args": None, "options": {"lower": 0, "upper": 2}, "tags": frozenset()}
    shared["fn"] = lambda y, _: (y - jnp.tanh(y + 1), None)
    state = solver.init(y=y, f_struct=jax.ShapeDtypeStruct((), float), aux_struct=None, **shared)
    step = eqx.filter_jit(eqx.Partial(solver.step, **shared))
    while not solver.terminate(y=y, state=state, **shared)[0]:
        y, state, _ = step(y=y, state=state)
    return y


def case_interface_of_scipy():
    found = optx.compat.minimize(lambda y: jnp.sum((y - CENTRE) ** 2), jnp.ones(2), method="BFGS")
    return found.x, found.success


def case_norms_and_their_gradients_at_zero():
    norms = optx.max_norm, optx.rms_norm, optx.two_norm
    return [jax.jit(jax.vmap(jax.value_and_grad(f)))(np.outer([0, 1], CENTRE)) for f in norms]


def case_failure_raises(failure):
    return failure("maximum number of steps", lambda: root(1.5, max_steps=1))


def case_failure_is_reported_for_each_of_a_batch():
    def succeeds(a):
        options = {"throw": False, "max_steps": 30}
        solution = optx.root_find(lambda y, a: y**2 - a, FINDERS["Newton"], 1.3, a, **options)
        return solution.result == optx.RESULTS.successful

    return jax.vmap(succeeds)(np.array([2.0, -1]))
