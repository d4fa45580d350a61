"""Diffrax: stiff, stochastic and controlled equations, events, and each way to differentiate."""

import cases
import diffrax as dfx
import jax
import jax.numpy as jnp
import optimistix as optx

decay = dfx.ODETerm(lambda t, y, rate: -rate * y + jnp.sin(t))
ADAPTIVE = dfx.PIDController(rtol=1e-6, atol=1e-6)


def final(rate, solver=None, **options):
    solution = dfx.diffeqsolve(decay, solver or dfx.Heun(), 0, 1, 0.05, 1.0, rate, **options)
    return solution.ys[-1]


def case_dense_output_under_vmap():
    def solve(rate):
        options = {"saveat": dfx.SaveAt(dense=True), "stepsize_controller": ADAPTIVE}
        solution = dfx.diffeqsolve(
            decay, dfx.Tsit5(), 0, 2, None, 1.0, rate, max_steps=64, **options
        )
        return solution.evaluate(0.7), solution.derivative(1.3)

    return jax.vmap(solve)(jnp.array([0.5, 3.0]))


def case_adjoints():
    return (
        jax.grad(final)(2.0),
        jax.grad(final)(2.0, adjoint=dfx.BacksolveAdjoint()),
        jax.jacfwd(final)(2.0, adjoint=dfx.ForwardMode()),
        jax.hessian(final)(2.0, dfx.Euler(), adjoint=dfx.DirectAdjoint(), max_steps=32),
    )


def case_stiff():
    def field(t, y, args):
        return jnp.stack([-200 * (y[0] - jnp.cos(t)), y[0] - y[1]])

    controller, term = dfx.PIDController(rtol=1e-5, atol=1e-5), dfx.ODETerm(field)
    return dfx.diffeqsolve(
        term, dfx.Kvaerno3(), 0, 1, 1e-3, jnp.zeros(2), stepsize_controller=controller
    ).ys


def case_event():
    fall = dfx.ODETerm(lambda t, y, args: jnp.stack([y[1], -9.8]))
    event = dfx.Event(lambda t, y, args, **_: y[0], optx.Newton(1e-5, 1e-5))
    solution = dfx.diffeqsolve(fall, dfx.Heun(), 0, jnp.inf, 0.1, jnp.array([5.0, 0]), event=event)
    return solution.ts, solution.result == dfx.RESULTS.event_occurred


def case_stochastic():
    noise = dfx.VirtualBrownianTree(0, 1, 1e-2, (), jax.random.key(0), dfx.SpaceTimeLevyArea)
    terms = dfx.MultiTerm(decay, dfx.ControlTerm(lambda t, y, args: 0.3, noise))
    saveat = dfx.SaveAt(ts=jnp.linspace(0, 1, 4))
    return dfx.diffeqsolve(terms, dfx.ShARK(), 0, 1, 0.1, 1.0, 2.0, saveat=saveat).ys


def case_controlled():
    times = jnp.linspace(0, 1, 6)
    values = jnp.stack([times, jnp.sin(3 * times).at[2].set(jnp.nan)], 1)
    path = dfx.CubicInterpolation(times, dfx.backward_hermite_coefficients(times, values))
    term = dfx.ControlTerm(lambda t, y, args: jnp.outer(jnp.cos(y), jnp.array([1.0, 2])), path)
    return dfx.diffeqsolve(term.to_ode(), dfx.Midpoint(), 0, 1, 0.1, jnp.ones(2)).ys


def case_too_many_steps():
    try:
        final(2.0, max_steps=3)
    except RuntimeError as error:
        return "maximum number of solver steps" in str(error)


cases.run(globals())
