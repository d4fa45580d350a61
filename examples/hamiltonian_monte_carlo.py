"""Hamiltonian Monte Carlo on a banana-shaped density, with many chains at once.

One chain is a `scan` over transitions, each holding a `fori_loop` of leapfrog steps. `vmap` turns
it into many, and `jit` turns the whole nest into one native call.
"""

import argparse

import matplotlib.pyplot as plt

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random

STEP_SIZE, LEAPFROG_STEPS = 0.15, 15


def log_density(position):
    """x is standard normal, and y is normal around x squared. So the mean is (0, 1)."""
    x, y = position
    return -0.5 * x**2 - 0.5 * ((y - x**2) / 0.7) ** 2


def energy(position, momentum):
    return 0.5 * momentum @ momentum - log_density(position)


def leapfrog(_, state):
    position, momentum = state
    position = position + 0.5 * STEP_SIZE * momentum
    momentum = momentum + STEP_SIZE * sunsu.grad(log_density)(position)
    return position + 0.5 * STEP_SIZE * momentum, momentum


def transition(position, key):
    momentum_key, accept_key = random.split(key)
    start = position, random.normal(momentum_key, position.shape)
    end = lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, start)
    accepted = jnp.log(random.uniform(accept_key)) < energy(*start) - energy(*end)
    position = jnp.where(accepted, end[0], position)
    return position, (position, accepted)


def chain(key, draws):
    start_key, run_key = random.split(key)
    _, trace = lax.scan(transition, random.normal(start_key, (2,)), random.split(run_key, draws))
    return trace


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="draws for each chain")
    parser.add_argument("--chains", type=int, default=32)
    parser.add_argument("--plot", default="hamiltonian_monte_carlo.png")
    options = parser.parse_args()

    sample = sunsu.jit(sunsu.vmap(lambda key: chain(key, options.size)))
    positions, accepted = sample(random.split(random.key(0), options.chains))
    x, y = positions[:, options.size // 5 :].reshape(-1, 2).T  # The first fifth is warm-up.
    print(f"acceptance {accepted.mean():.3f}, mean x {x.mean():.3f}, mean y {y.mean():.3f}")

    plt.plot(x, y, ".", markersize=1, alpha=0.3)
    plt.gca().set(xlabel="x", ylabel="y", title=f"Draws from {options.chains} chains")
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
