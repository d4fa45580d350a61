"""Diffrax: every solver, controller, adjoint, term, path and kind of event, in float64."""

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
from pytest import mark

START = np.array([1.0, -0.5])
TIMES = np.linspace(0, 1, 5)
ADAPTIVE = dfx.PIDController(rtol=1e-5, atol=1e-7)
KNOTS = np.array([0, 0.2, 0.5, 0.6, 0.8, 1])
SAMPLES = np.array([[np.nan, 1], [2, 0.5], [np.nan, -1], [0, np.nan], [1, 3], [2, np.nan]])


def pendulum(t, y, damping):
    return jnp.stack([y[1], -jnp.sin(y[0]) - damping * y[1] + jnp.cos(t)])


PENDULUM = dfx.ODETerm(pendulum)


def solve(solver=None, damping=0.3, terms=PENDULUM, **options):
    options = {"t0": 0, "t1": 1, "dt0": 0.1, "y0": START, "max_steps": 256} | options
    return dfx.diffeqsolve(terms, solver or dfx.Heun(), args=jnp.asarray(damping), **options)


def brownian(shape=(), area=dfx.BrownianIncrement):
    return dfx.VirtualBrownianTree(0, 1, 0.03, shape, jax.random.key(1), area)


@mark.parametrize(
    "name", ["Euler", "Heun", "Midpoint", "Ralston", "LeapfrogMidpoint", "ReversibleHeun"]
)
def case_solver_with_constant_steps(name):
    return solve(getattr(dfx, name)(), saveat=dfx.SaveAt(ts=TIMES)).ys


@mark.parametrize(
    "name",
    ["Bosh3", "Tsit5", "Dopri5", "Dopri8", "ImplicitEuler", "Kvaerno3", "Kvaerno4", "Kvaerno5"],
)
def case_adaptive_solver(name):
    options = {"stepsize_controller": ADAPTIVE, "saveat": dfx.SaveAt(ts=TIMES), "max_steps": 4096}
    solution = solve(getattr(dfx, name)(), dt0=None, **options)
    return solution.ys, solution.stats


@mark.parametrize("name", ["Sil3", "KenCarp3", "KenCarp4", "KenCarp5"])
def case_solver_with_an_explicit_and_an_implicit_part(name):
    terms = dfx.MultiTerm(PENDULUM, dfx.ODETerm(lambda t, y, args: -20 * y))
    # The default root finder reads the rounding of a fused multiply-add as divergence here. JAX
    # fails so too, except with its optimiser off, which is how these numbers are recorded.
    solver = getattr(dfx, name)(root_finder=optx.Chord(1e-9, 1e-9))
    return solve(solver, terms=terms, stepsize_controller=ADAPTIVE, t1=0.2).ys


def case_symplectic_solver():
    terms = dfx.ODETerm(lambda t, v, args: v), dfx.ODETerm(lambda t, x, args: -jnp.sin(x))
    return solve(dfx.SemiImplicitEuler(), terms=terms, y0=(1.0, 0.0)).ys


def case_implicit_solver_with_another_root_finder():
    finder = optx.Newton(1e-9, 1e-9, linear_solver=lx.QR())
    return solve(dfx.ImplicitEuler(root_finder=finder)).ys


@mark.parametrize("name", ["EulerHeun", "ItoMilstein", "StratonovichMilstein"])
def case_solver_for_commutative_noise(name):
    noise = dfx.ControlTerm(lambda t, y, args: 0.2 * jnp.diag(y), brownian((2,)))
    return solve(getattr(dfx, name)(), terms=dfx.MultiTerm(PENDULUM, noise)).ys


@mark.parametrize("name", ["SEA", "SRA1", "ShARK", "GeneralShARK", "SlowRK", "SPaRK"])
def case_stochastic_runge_kutta_solver(name):
    path = brownian((2,), dfx.SpaceTimeLevyArea)
    noise = dfx.ControlTerm(lambda t, y, args: lx.DiagonalLinearOperator(START * (1 + t)), path)
    return solve(getattr(dfx, name)(), terms=dfx.MultiTerm(PENDULUM, noise)).ys


@mark.parametrize("name", ["ALIGN", "ShOULD", "QUICSORT"])
def case_langevin_solver(name):
    friction, mass = jnp.array([2, 0.5]), jnp.array([0.5, 2])
    path = brownian((2,), dfx.SpaceTimeTimeLevyArea)
    terms = dfx.MultiTerm(
        dfx.UnderdampedLangevinDriftTerm(friction, mass, lambda x, args: 2 * x),
        dfx.UnderdampedLangevinDiffusionTerm(friction, mass, path),
    )
    return solve(getattr(dfx, name)(), terms=terms, y0=(START, 0 * START)).ys


def case_half_solver_gives_an_error_estimate():
    controller = dfx.PIDController(1e-2, 1e-3, pcoeff=0.3, icoeff=0.4, dcoeff=0.1, dtmax=0.2)
    solution = solve(dfx.HalfSolver(dfx.Euler()), stepsize_controller=controller)
    return solution.ys, solution.stats


def case_steps_at_given_times():
    saveat = dfx.SaveAt(t0=True, steps=True)
    solution = solve(stepsize_controller=dfx.StepTo(KNOTS), dt0=None, saveat=saveat, max_steps=7)
    return solution.ts, solution.ys


def case_steps_clipped_to_jumps():
    controller = dfx.ClipStepSizeController(ADAPTIVE, TIMES, [0.4], store_rejected_steps=20)
    terms = dfx.ODETerm(lambda t, y, args: jnp.where(t < 0.4, y, -3 * y))
    solution = solve(dfx.Bosh3(), terms=terms, stepsize_controller=controller)
    return solution.ys, solution.stats


def case_dense_output_backwards_in_time():
    solution = solve(dfx.Dopri5(), t0=1, t1=0, dt0=-0.1, saveat=dfx.SaveAt(dense=True))
    return jax.jit(jax.vmap(lambda t: (solution.evaluate(t), solution.derivative(t))))(TIMES)


def case_several_things_are_saved():
    energy = dfx.SubSaveAt(ts=TIMES, fn=lambda t, y, args: jnp.sum(y**2))
    subs = {"energy": energy, "thinned": dfx.SubSaveAt(steps=3, t1=True)}
    solution = solve(saveat=dfx.SaveAt(subs=subs), max_steps=16)
    return solution.ts, solution.ys


def case_a_solve_is_resumed():
    saveat = dfx.SaveAt(t1=True, solver_state=True, controller_state=True, made_jump=True)
    options = {"solver": dfx.Bosh3(), "stepsize_controller": ADAPTIVE}
    first = solve(saveat=saveat, **options)
    kept = {
        name: getattr(first, name) for name in ("solver_state", "controller_state", "made_jump")
    }
    return solve(t0=1, t1=2, y0=first.ys[0], **options, **kept).ys


@mark.parametrize("name", ["Midpoint", "Kvaerno3"])
def case_stepping_by_hand(name):
    options = {} if name == "Midpoint" else {"root_finder": dfx.VeryChord(1e-2, 1e-2)}
    solver, y = getattr(dfx, name)(**options), jnp.asarray(START)
    state = solver.init(PENDULUM, *jnp.array([0, 0.1]), y, 0.3)
    for t in jnp.array([0, 0.1]):
        y, error, _, state, _ = solver.step(PENDULUM, t, t + 0.1, y, 0.3, state, made_jump=False)
    return y, error


@mark.parametrize("name", ["Bosh3", "Kvaerno3", "KenCarp3"])
def case_without_jit(name):
    halves = dfx.MultiTerm(PENDULUM, dfx.ODETerm(lambda t, y, args: -(y**3)))
    options = {"stepsize_controller": dfx.PIDController(1e-2, 1e-2), "t1": 0.1}
    with jax.disable_jit():
        return solve(getattr(dfx, name)(), terms=halves, **options).ys


def case_state_is_a_pytree_of_float32():
    terms = dfx.ODETerm(lambda t, y, args: {"a": -y["b"].sum() * y["a"], "b": y["a"] - y["b"]})
    return solve(terms=terms, y0={"a": jnp.float32(1), "b": jnp.ones((2, 3), "float32")}).ys


def case_complex_state():
    terms = dfx.ODETerm(lambda t, y, args: -1j * np.array([[0, 1], [1, 0.5]]) @ y)
    return solve(dfx.Bosh3(), terms=terms, y0=START + 0j, stepsize_controller=ADAPTIVE).ys


def case_batch_with_different_ends():
    def run(damping, end):
        solution = solve(dfx.Bosh3(), damping, t1=end, stepsize_controller=ADAPTIVE)
        return solution.ys, solution.stats["num_steps"]

    return jax.vmap(run)(np.array([0.1, 5, 1]), np.array([1, 0.0, 3]))


ADJOINTS = {
    "checkpoints": (jax.grad, dfx.RecursiveCheckpointAdjoint(checkpoints=3)),
    "backsolve": (jax.grad, dfx.BacksolveAdjoint()),
    "direct": (jax.grad, dfx.DirectAdjoint()),
    "forward": (jax.jacfwd, dfx.ForwardMode()),
}


@mark.parametrize("name", ADJOINTS)
def case_adjoint(name):
    differentiate, adjoint = ADJOINTS[name]

    def loss(damping, start):
        options = {"adjoint": adjoint, "saveat": dfx.SaveAt(ts=TIMES), "max_steps": 16}
        return jnp.sum(solve(dfx.Euler(), damping, y0=start, **options).ys ** 2)

    return jax.jit(differentiate(loss, (0, 1)))(0.3, START)


def case_implicit_adjoint_of_a_steady_state():
    def rest(level):
        terms = dfx.ODETerm(lambda t, y, level: level - y - y**3)
        event = dfx.Event(dfx.steady_state_event(1e-9, 1e-9, optx.rms_norm))
        options = {"event": event, "t1": 20}
        return solve(dfx.Euler(), level, terms, adjoint=dfx.ImplicitAdjoint(), **options).ys.sum()

    return jax.jit(jax.value_and_grad(rest))(2.0)


def case_neural_equation_is_trained_on_a_batch():
    def loss(network, starts):
        terms = dfx.ODETerm(lambda t, y, args: network(y))
        run = jax.vmap(
            lambda y: solve(dfx.Bosh3(), terms=terms, y0=y, stepsize_controller=ADAPTIVE)
        )
        return jnp.mean(run(starts).ys ** 2)

    network = eqx.nn.MLP(2, 2, 5, 1, jnp.tanh, key=jax.random.key(0))
    return eqx.filter_jit(eqx.filter_value_and_grad(loss))(network, np.stack([START, 2 * START]))


def case_gradient_of_a_stochastic_equation():
    def final(scale):
        noise = dfx.ControlTerm(lambda t, y, args: scale * y, brownian())
        return solve(dfx.Euler(), terms=dfx.MultiTerm(PENDULUM, noise)).ys.sum()

    return jax.jit(jax.value_and_grad(final))(0.4)


def case_boolean_event():
    solution = solve(event=dfx.Event(lambda t, y, args, **_: y[0] < 0.8))
    return solution.ts, solution.ys, solution.event_mask, dfx.is_event(solution.result)


def case_first_of_several_events_and_its_derivative():
    conditions = [lambda t, y, args, **_: y[0] - 0.8, lambda t, y, args, **_: t - 0.9]
    event = dfx.Event(conditions, optx.Newton(1e-10, 1e-10), direction=[False, None])

    def moment(damping):
        solution = solve(dfx.Euler(), damping, event=event)
        return solution.ts[0], solution.event_mask

    return jax.jit(jax.value_and_grad(moment, has_aux=True))(0.3)


@mark.parametrize("area", ["BrownianIncrement", "SpaceTimeLevyArea", "SpaceTimeTimeLevyArea"])
def case_unsafe_brownian_path(area):
    path = dfx.UnsafeBrownianPath((3,), jax.random.key(2), getattr(dfx, area))
    return path.evaluate(0.25, 0.75, use_levy=True)


def case_brownian_tree_of_a_pytree():
    shapes = {"a": jax.ShapeDtypeStruct((2,), "float32"), "b": jax.ShapeDtypeStruct((), float)}
    return jax.vmap(brownian(shapes).evaluate)(TIMES)


def case_missing_values_are_filled():
    options = {"replace_nans_at_start": 0.0}
    return (
        dfx.linear_interpolation(KNOTS, SAMPLES, fill_forward_nans_at_end=True, **options),
        dfx.rectilinear_interpolation(KNOTS, SAMPLES, **options),
    )


@mark.parametrize("kind", ["linear", "cubic"])
def case_controlled_equation(kind):
    if kind == "linear":
        path = dfx.LinearInterpolation(jnp.asarray(KNOTS), jnp.nan_to_num(SAMPLES))
    else:
        options = {"replace_nans_at_start": 0.0, "fill_forward_nans_at_end": True}
        coefficients = dfx.backward_hermite_coefficients(KNOTS, SAMPLES, **options)
        path = dfx.CubicInterpolation(jnp.asarray(KNOTS), coefficients)
    term = dfx.ControlTerm(lambda t, y, args: jnp.outer(jnp.cos(y), START), path)
    return solve(terms=term if kind == "linear" else term.to_ode(), dt0=0.07).ys


def case_solver_from_a_tableau():
    class Kutta(dfx.AbstractERK):
        tableau = dfx.ButcherTableau(
            c=np.array([0.5, 1]),
            b_sol=np.array([1, 4, 1]) / 6,
            b_error=np.array([1, -2, 1]) / 6,
            a_lower=(np.array([0.5]), np.array([-1.0, 2])),
        )
        interpolation_cls = dfx.ThirdOrderHermitePolynomialInterpolation.from_k

        def order(self, terms):
            return 3

    return solve(Kutta(), saveat=dfx.SaveAt(ts=TIMES)).ys


def case_progress_is_printed(capsys):
    jax.block_until_ready(solve(dfx.Euler(), progress_meter=dfx.TextProgressMeter(0.25)))
    jax.effects_barrier()
    return capsys.readouterr().out


def case_progress_bar():
    return solve(dfx.Euler(), progress_meter=dfx.TqdmProgressMeter(2)).ys


def case_too_many_steps_raise(failure):
    return failure("maximum number of solver steps", lambda: solve(dfx.Euler(), max_steps=3))


def case_too_small_a_step_is_reported():
    controller = dfx.PIDController(1e-12, 1e-12, dtmin=0.05, force_dtmin=False)
    solution = solve(stepsize_controller=controller, throw=False)
    return dfx.RESULTS[solution.result], dfx.is_okay(solution.result), solution.ys
