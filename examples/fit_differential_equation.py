"""Recovers the four rates of a predator-prey model from noisy counts, by gradient descent.

The model is integrated by a `scan` of Runge-Kutta steps, and `grad` goes back through all of them.
"""

import argparse

import matplotlib.pyplot as plt

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, optim, random

TRUE_RATES, START = (1.1, 0.4, 0.3, 0.9), (4.0, 1.5)
STEPS, STEP_SIZE = 100, 0.1


def slope(populations, rates):
    prey, predators = populations
    birth, predation, growth, death = rates
    return jnp.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])


def simulate(rates):
    def step(state, _):
        first = slope(state, rates)
        second = slope(state + STEP_SIZE / 2 * first, rates)
        third = slope(state + STEP_SIZE / 2 * second, rates)
        fourth = slope(state + STEP_SIZE * third, rates)
        state = state + STEP_SIZE / 6 * (first + 2 * second + 2 * third + fourth)
        return state, state

    return lax.scan(step, jnp.array(START), length=STEPS)[1]


def loss(log_rates, counts):
    return jnp.mean(jnp.log(simulate(jnp.exp(log_rates)) / counts) ** 2)


def fit(counts, updates):
    optimizer = optim.adam(0.03)

    def update(carry, _):
        log_rates, state = carry
        value, gradient = sunsu.value_and_grad(loss)(log_rates, counts)
        change, state = optimizer.update(gradient, state)
        return (optim.apply_updates(log_rates, change), state), value

    guess = jnp.log(jnp.array([0.8, 0.5, 0.5, 1.0]))
    (log_rates, _), losses = lax.scan(update, (guess, optimizer.init(guess)), length=updates)
    return jnp.exp(log_rates), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="steps of gradient descent")
    parser.add_argument("--plot", default="fit_differential_equation.png")
    options = parser.parse_args()

    noise = 0.1 * random.normal(random.key(0), (STEPS, 2))
    counts = simulate(jnp.array(TRUE_RATES)) * jnp.exp(noise)
    rates, losses = sunsu.jit(fit, static_argnums=1)(counts, options.size)
    print(f"loss {losses[-1]:.4f}, rates", *(f"{rate:.3f}" for rate in rates))

    times = STEP_SIZE * jnp.arange(1, STEPS + 1)
    plt.plot(times, counts, ".")
    plt.gca().set_prop_cycle(None)
    plt.plot(times, simulate(rates), label=["prey", "predators"])
    plt.gca().set(xlabel="time", ylabel="population", title="Noisy counts and the fitted model")
    plt.legend()
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
