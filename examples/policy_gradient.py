"""Learns to balance a pole on a cart with REINFORCE.

An episode is a `scan`, a batch of episodes is a `vmap`, and training is another `scan` around
both. Every action is drawn with a key of its own.
"""

import argparse

import matplotlib.pyplot as plt

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn, optim, random

HORIZON, EPISODES, DISCOUNT = 200, 32, 0.98
GRAVITY, FORCE, TOTAL_MASS, POLE_MASS, HALF_LENGTH, TICK = 9.8, 10.0, 1.1, 0.1, 0.5, 0.02


def move(state, push_right):
    """The cart and pole of Barto, Sutton and Anderson (1983), one tick later."""
    _, speed, angle, spin = state
    sine, cosine = jnp.sin(angle), jnp.cos(angle)
    force = jnp.where(push_right, FORCE, -FORCE)
    push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sine) / TOTAL_MASS
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cosine**2 / TOTAL_MASS)
    turn = (GRAVITY * sine - cosine * push) / inertia
    acceleration = push - POLE_MASS * HALF_LENGTH * turn * cosine / TOTAL_MASS
    return state + TICK * jnp.stack([speed, acceleration, spin, turn])


def play(weights, key):
    """One episode: the states, the actions, and a reward of 1 for each tick before the fall."""

    def tick(carry, key):
        state, upright = carry
        action = random.bernoulli(key, nn.sigmoid(state @ weights))
        after = jnp.where(upright, move(state, action), state)
        still_upright = upright & (abs(after[0]) < 2.4) & (abs(after[2]) < 0.21)
        return (after, still_upright), (state, action, upright.astype(float))

    start_key, action_key = random.split(key)
    start = random.uniform(start_key, (4,), minval=-0.05, maxval=0.05)
    return lax.scan(tick, (start, True), random.split(action_key, HORIZON))[1]


def discounted_returns(rewards):
    def add(later, reward):
        total = reward + DISCOUNT * later
        return total, total

    return lax.scan(add, 0.0, rewards, reverse=True)[1]


def surrogate_loss(weights, states, actions, rewards):
    returns = sunsu.vmap(discounted_returns)(rewards)
    advantages = returns - returns.mean(axis=0)
    log_probabilities = nn.log_sigmoid(jnp.where(actions, 1, -1) * (states @ weights))
    return -jnp.mean(rewards * advantages * log_probabilities)


@sunsu.jit
def train(keys):
    optimizer = optim.adam(0.2)

    def update(carry, key):
        weights, state = carry
        episodes = sunsu.vmap(play, (None, 0))(weights, random.split(key, EPISODES))
        change, state = optimizer.update(sunsu.grad(surrogate_loss)(weights, *episodes), state)
        return (optim.apply_updates(weights, change), state), episodes[2].sum(axis=1).mean()

    weights = jnp.zeros(4)
    return lax.scan(update, (weights, optimizer.init(weights)), keys)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200, help="updates of the policy")
    parser.add_argument("--plot", default="policy_gradient.png")
    options = parser.parse_args()

    lengths = train(random.split(random.key(0), options.size))
    print(f"mean ticks upright: {lengths[0]:.1f} at first, {lengths[-1]:.1f} at last")

    plt.plot(lengths)
    plt.gca().set(xlabel="update", ylabel="mean ticks upright", title="Balancing a pole")
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
