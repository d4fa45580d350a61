"""Recovers the rates of an epidemic from noisy counts, by differentiating through a Diffrax solver.

    pip install diffrax optax
    sunsu run examples/diffrax_fit.py

It is an ordinary JAX program: `python examples/diffrax_fit.py` runs it on JAX.
"""

import diffrax
import jax
import jax.numpy as jnp
import optax

DAYS = jnp.linspace(0.0, 60.0, 31)
TRUE_RATES = jnp.array([0.35, 0.12])  # Of infection and of recovery, for each day.
STEPS = 300


def change(day, state, rates):
    susceptible, infected = state
    infections = rates[0] * susceptible * infected
    return -infections, infections - rates[1] * infected


def infected_share(rates):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(change),
        diffrax.Tsit5(),
        t0=DAYS[0],
        t1=DAYS[-1],
        dt0=1.0,
        y0=(0.99, 0.01),
        args=rates,
        saveat=diffrax.SaveAt(ts=DAYS),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-7),
    )
    return solution.ys[1]


def main():
    observed = infected_share(TRUE_RATES) + 0.005 * jax.random.normal(jax.random.key(0), DAYS.shape)
    optimizer = optax.adam(0.05)

    def error(log_rates):
        return jnp.mean((infected_share(jnp.exp(log_rates)) - observed) ** 2)

    @jax.jit
    def step(log_rates, state):
        updates, state = optimizer.update(jax.grad(error)(log_rates), state)
        return optax.apply_updates(log_rates, updates), state

    log_rates = jnp.log(jnp.array([0.6, 0.3]))
    state = optimizer.init(log_rates)
    for _ in range(STEPS):
        log_rates, state = step(log_rates, state)
    for name, found, true in zip(("infection", "recovery"), jnp.exp(log_rates), TRUE_RATES):
        print(f"{name}: {found:.3f} a day (true: {true:.3f})")


if __name__ == "__main__":
    main()
