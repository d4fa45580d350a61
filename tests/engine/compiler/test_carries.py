"""Carries that are permuted, shared and updated in place give what a Python loop gives."""

import itertools

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax

MOVES = {
    "kept": lambda i, x, y: x,
    "updated": lambda i, x, y: x.at[i].set(y[i + 1] + 7),
    "rewritten": lambda i, x, y: x + y,
    "stencil": lambda i, x, y: jnp.roll(x, 1) - y,
}


def run(moves, order, steps, *state):
    def step(i, state):
        return tuple(MOVES[m](i, state[n], state[n - 1]) for m, n in zip(moves, order))

    return lax.fori_loop(0, steps, step, state)


def check(moves, order):
    state = [np.arange(600, dtype="float32") % (5 + n) for n in range(len(order))]
    donating = sunsu.jit(lambda state, steps: run(moves, order, steps, *state), donate_argnums=0)
    for steps in (0, 1, 4):
        with sunsu.disable_jit():
            expected = run(moves, order, steps, *map(jnp.array, state))
        np.testing.assert_array_equal(donating(list(map(jnp.array, state)), steps), expected)


@pytest.mark.parametrize("moves", list(itertools.product(MOVES, repeat=2)), ids="-".join)
def test_two_carries_that_trade_places(moves):
    check(moves, (1, 0))


@pytest.mark.exhaustive
@pytest.mark.parametrize("order", [(1, 2, 0), (2, 0, 1), (1, 0, 0), (2, 2, 1)], ids=str)
def test_three_carries_that_rotate_or_are_shared(order):
    for moves in itertools.product(["kept", "updated", "stencil"], repeat=3):
        check(moves, order)


@pytest.mark.parametrize("count", [32, 33, pytest.param(700, marks=pytest.mark.exhaustive)])
def test_many_carries_are_swapped_in_a_loop_that_is_cut_into_functions(count):
    def step(i, state):
        return [jnp.roll(x, 1) + y[0] for x, y in zip(state, state[1:] + state[:1])]

    state = [np.arange(512, dtype="float32") % (2 + n) for n in range(count)]
    expected = step(2, step(1, step(0, state)))
    np.testing.assert_array_equal(lax.fori_loop(0, 3, step, state), expected)
