"""Gathers, searches, running totals and tables in loops: their results, and the code for them."""

import re

import numpy as np
import pytest
from engine.compiler.test_structure import floats, generated, kernels, largest_in_loops, loops

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.ir.expr import Op


@pytest.mark.parametrize("dtype", ["float32", "int8", "complex64"])
def test_a_gather_whose_lanes_are_mostly_consecutive(dtype):
    def shifted(x, shift):
        return x[jnp.arange(101) - shift] + x[(jnp.arange(101) + shift) % 37]

    x, compiled = jnp.arange(101).astype(dtype), sunsu.jit(shifted)
    for shift in (0, 3, -5, 100, 150, -200):
        np.testing.assert_array_equal(compiled(x, shift), shifted(x, shift))


def test_the_counter_of_a_loop_needs_no_bounds_checks():
    def table(x):
        return lax.fori_loop(1, 100, lambda i, x: x.at[i].add(x[i - 1]), x)

    (loop,) = loops(generated(table, floats(100)))
    assert not [n for each in kernels(loop.body) for n in each.nodes if isinstance(n, Op)]
    np.testing.assert_array_equal(sunsu.jit(table)(jnp.ones(100)), np.arange(1, 101))


@pytest.mark.parametrize(("start", "stride"), [(-3, 2), (9, -4), (2**31 - 5, 1), (7, 0)])
@pytest.mark.parametrize("reverse", [False, True])
def test_counters_that_leave_the_table_or_their_dtype(start, stride, reverse):
    def run(x):
        first = jnp.array(start, "int32")
        return lax.scan(lambda i, _: (i + stride, (i, x[i])), first, length=9, reverse=reverse)

    with sunsu.disable_jit():
        expected = run(jnp.arange(6.0))
    sunsu.tree.map(np.testing.assert_array_equal, sunsu.jit(run)(jnp.arange(6.0)), expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 4, 300])
def test_a_compiled_search_agrees_with_numpy(side, length):
    table = np.float32([-np.inf, *np.arange(length) // 3, np.inf, np.nan, np.nan])
    values = np.float32([*np.arange(-2, 102, 0.5), -0.0, np.inf, -np.inf, np.nan])
    found = sunsu.jit(jnp.searchsorted, static_argnums=2)(table, values, side)
    np.testing.assert_array_equal(found, np.searchsorted(table, values, side))


@pytest.mark.parametrize("length", range(12))
def test_a_search_bisects_even_an_unsorted_table(length):
    def bisected(value):
        low, high = 0, length
        for _ in range(length.bit_length()):
            middle = (low + high) // 2
            low, high = (middle, high) if table[middle] < value else (low, middle)
        return high

    table, values = np.random.default_rng(length).permutation(length), np.arange(-1, 13)
    assert jnp.searchsorted(table, values).tolist() == list(map(bisected, values))


@pytest.mark.parametrize("running", [lax.cumprod, lax.cummax, lax.cummin])
def test_running_complex_operations_are_native(running):
    def both(x):
        return running(x, 0), running(x, 1, reverse=True)

    x = jnp.exp(0.3j * jnp.sin(jnp.arange(33.0))).reshape(3, 11)
    assert not generated(both, x).host_calls
    for found, expected in zip(sunsu.jit(both)(x), both(x)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_vectors_of_routines_have_a_power_of_two_lanes():
    def routines(x):
        return x.cumsum(0), x.cumsum(1), x.sort(0), x.sort(1), lax.top_k(x, 3)

    lanes = re.findall(r"<(\d+) x ", generated(routines, floats(7, 23)).text)
    assert all(int(each).bit_count() == 1 for each in lanes)


def triangle(x, start, stop):
    def row(i, x):
        def cell(j, x):
            return x.at[j + 1].add(x[j - 1] % 5 + x[i - j])

        return lax.fori_loop(i % 4, i, cell, x)

    return lax.fori_loop(1, 9, row, lax.fori_loop(start, stop, row, x))


@pytest.mark.parametrize("ends", [(0, 6), (-4, 3), (9, 15), (5, 5)])
def test_loops_whose_bounds_are_traced(ends):
    with sunsu.disable_jit():
        expected = triangle(jnp.arange(20), *ends)[:12]
    np.testing.assert_array_equal(sunsu.jit(triangle)(jnp.arange(20), *ends)[:12], expected)


def intervals(x, slack):
    """The cheapest way to split each interval. With `slack`, the loops leave the table."""

    def width(length, table):
        def start(i, table):
            def split(k, best):
                return jnp.minimum(best, table[i, k] + table[k + 1, i + length] + x[k - i])

            best = lax.fori_loop(i - slack[0], i + length + slack[1], split, 999)
            return table.at[i, i + length].set(best)

        return lax.fori_loop(0, len(x) - length + slack[2], start, table)

    return lax.fori_loop(1, len(x), width, jnp.zeros((len(x), len(x)), int))


@pytest.mark.parametrize("slack", [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_counters_that_limit_each_other_need_bounds_checks_only_if_they_stray(slack):
    x = jnp.arange(5) ** 2 % 7
    with sunsu.disable_jit():
        expected = intervals(x, slack)
    np.testing.assert_array_equal(sunsu.jit(intervals, static_argnums=1)(x, slack), expected)
    body = generated(lambda x: intervals(x, slack), x).report.body
    operations = (n for each in kernels(body) for n in each.nodes if isinstance(n, Op))
    checks = [
        n for n in operations if n.name in ("select", "within") or n.operands[-1].bounds == (4, 4)
    ]
    assert bool(checks) == any(slack)


@pytest.mark.parametrize("size", [7, 8])
def test_a_periodic_index_needs_no_bounds_checks(size):
    def lookup(x, index):
        return x[index % size] + x[(index + 1) % size]

    x, index = jnp.arange(size) ** 2, jnp.array([*range(-50, 50), 2**31 - 1, -(2**31)], "int32")
    np.testing.assert_array_equal(sunsu.jit(lookup)(x, index), lookup(x, index))
    nodes = (n for each in kernels(generated(lookup, x, index).report.body) for n in each.nodes)
    assert not [n for n in nodes if isinstance(n, Op) and n.name in ("minimum", "maximum")]


RECURRENCES = {
    "forwards": lambda i, x: x.at[i].set(x[i - 1] % 7 + x[i]),
    "backwards": lambda i, x: x.at[79 - i].set(x[80 - i] % 7 + x[78 - i]),
    "two cells": lambda i, x: x.at[i].set(x[i - 1] % 7 + 1).at[i - 1].set(x[i + 1]),
    "read afterwards": lambda i, x: (y := x.at[i].set(x[i - 1] + 1)).at[0].add(y[i - 1]),
    "one cell": lambda i, x: x.at[3].set(x[3] % 7 + x[i]),
    "a moving place": lambda i, x: x.at[i + (x[0] & 1)].set(x[i + (x[0] & 1) - 1] + 1),
}


@pytest.mark.parametrize("step", RECURRENCES.values(), ids=RECURRENCES)
def test_a_cell_that_reads_the_one_before(step):
    def run(x):
        return lax.fori_loop(1, 20, step, x)

    with sunsu.disable_jit():
        expected = run(jnp.arange(80))
    np.testing.assert_array_equal(sunsu.jit(run)(jnp.arange(80)), expected)


def test_the_cell_before_is_not_loaded_again():
    (loop,) = loops(
        generated(lambda x: lax.fori_loop(1, 80, RECURRENCES["forwards"], x), floats(80))
    )
    assert len([x for each in kernels(loop.body) for x in each.loads if x.buffer.size == 80]) == 1


def test_a_counter_that_wraps_around_is_not_taken_to_be_positive():
    def step(state):
        count, steps, total = state
        return count + 2**30, steps + 1, total + (count < 0)

    def run(limit):
        return lax.while_loop(lambda s: (s[0] < limit) & (s[1] < 4), step, (0, 0, 0))[2]

    assert sunsu.jit(run)(2**31 - 1) == 2


GUARDED = {
    "set": lambda x, i, keep: jnp.where(keep, x.at[i].set(7), x),
    "reversed": lambda x, i, keep: jnp.where(keep, x, x.at[i, 1].max(9).at[i + 1].add(2)),
    "colliding": lambda x, i, keep: jnp.where(keep, x.at[jnp.array([i, i, -1])].add(1), x),
    "by column": lambda x, i, keep: jnp.where(keep ^ (jnp.arange(8) < 3), x.at[i].set(1), x),
}


@pytest.mark.parametrize("update", GUARDED.values(), ids=GUARDED)
def test_an_update_that_may_be_discarded_is_made_in_place(update):
    def run(x):
        return lax.fori_loop(0, 12, lambda i, x: update(x, 11 * i - 5, i % 3 > 0), x)

    x = jnp.arange(800.0).reshape(100, 8)
    with sunsu.disable_jit():
        expected = run(x)
    np.testing.assert_array_equal(sunsu.jit(run)(x), expected)
    assert largest_in_loops(generated(run, x)) <= 24


def test_a_gather_by_indices_whose_range_llvm_can_see():
    x = np.random.default_rng(0).integers(0, 99, (50, 17), np.int32)
    found, _ = sunsu.jit(lambda x: lax.top_k(x, 12))(x)
    np.testing.assert_array_equal(found, np.sort(x)[:, :-13:-1])


def test_the_gradient_of_an_embedding_stores_no_rows():
    def slopes(table, ids):
        return sunsu.grad(lambda table: jnp.sum(jnp.tanh(table[ids]) ** 2))(table)

    table, ids = jnp.sin(jnp.arange(12_000.0)).reshape(300, 40), jnp.arange(3000) ** 2 % 310 - 5
    assert generated(slopes, table, ids).arena_bytes < ids.size * 40
    np.testing.assert_allclose(sunsu.jit(slopes)(table, ids), slopes(table, ids), 1e-5, 1e-6)


@pytest.mark.parametrize("width", [16, 21, 24])
def test_messages_along_edges_store_no_rows(width):
    def slopes(nodes, senders, receivers):
        def energy(nodes):
            scores = jnp.sum(nodes[senders] * nodes[receivers], -1, keepdims=True)
            return jnp.sum(sunsu.ops.segment_sum(scores * nodes[senders], receivers, 90) * nodes)

        return sunsu.grad(energy)(nodes)

    nodes, edges = (jnp.arange(90.0 * width) % 7 % 2).reshape(90, -1), jnp.arange(5000)
    args = nodes, edges * 7 % 95 - 2, edges**2 % 93
    assert generated(slopes, *args).arena_bytes < 4 * edges.size * width
    np.testing.assert_array_equal(sunsu.jit(slopes)(*args), slopes(*args))


@pytest.mark.parametrize("states", [10, 17, 21, 24, 40])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_the_best_predecessor_of_each_state(states, dtype):
    def step(scores, moves):
        return (scores[:, None] + moves).max(0), (scores[:, None] + moves).argmax(0)

    moves = (jnp.arange(states**2) ** 2 % 101).reshape(states, states).astype(dtype)
    np.testing.assert_array_equal(sunsu.jit(step)(moves[3], moves), step(moves[3], moves))


@pytest.mark.parametrize(
    ("running", "dtype", "reverse"),
    [(lax.cumsum, "float32", False), (lax.cumsum, "int8", True), (lax.cummax, "float16", True)],
)
@pytest.mark.parametrize("length", [2**19, 600_011])
def test_a_long_running_total_in_pieces(running, dtype, reverse, length):
    steps = np.random.default_rng(0).integers(-1, 2, length)
    x = jnp.asarray(steps.cumsum() if running is lax.cummax else steps, dtype)
    found = sunsu.jit(lambda x: running(x, reverse=reverse))(x)
    np.testing.assert_array_equal(found, running(x, reverse=reverse))
