"""Programs that the fuzzer once found to be miscompiled. `test_fuzz.py` runs them on each CPU."""

import pytest
from fuzz.harness import check
from fuzz.vocabulary import given, small, tiled

import sunsu.numpy as jnp
from sunsu import lax

pytestmark = pytest.mark.parametrize("memory", ["ending", "starting"])


def folded(x, dtype):
    """Like `small`, but in the instructions with which LLVM went wrong."""
    x = x.astype("int32")
    return ((x + (x >> 2) + (x >> 5)) & 3).astype(dtype)


def test_one_truncated_lane_under_a_constant_mask(memory):
    def program(x):
        rows = jnp.broadcast_to(x, (8, 33))
        return [folded(rows.astype("float64"), "int16"), rows]

    check(program, [given((33,), "float32", 339)], memory=memory)


def test_a_store_of_27_lanes(memory):
    def program(x):
        chosen = jnp.where(folded(x, "bool"), x, tiled(x, (1, 3, 3)))
        column = folded(folded(chosen.astype("int64"), "int64"), "int32").reshape(3, 3, 1, 3, 1)
        part = folded(chosen - column, "int64").reshape(3, 27)[:, :9].reshape(3, 1, 3, 3)
        return [part.transpose(1, 2, 3, 0).transpose(1, 0, 3, 2), chosen]

    check(program, [given((3, 1, 3, 3), "int32", 428)], memory=memory)


def test_a_strided_load_under_a_constant_mask(memory):
    def program(x):
        total = folded(jnp.einsum("ab,ba->", x, x.reshape(65, 3)), "int64")
        padded = lax.pad(x, jnp.float32(0), [(0, -1, 0), (0, 1, 0)])
        return [total * total - folded(x, "int64")[0, 0], padded, x]

    check(program, [given((3, 65), "float32", 693)], memory=memory)


def test_a_strided_store_under_a_constant_mask(memory):
    def program(x):
        bytes_ = folded(jnp.arange(255).reshape(x.shape) * 7 // 3, "uint8")
        branches = [
            lambda stack, y: tiled(stack, y.shape),
            lambda stack, y: y,
            lambda stack, y: jnp.broadcast_to(y.max(), y.shape),
        ]
        which, stack = folded(bytes_[0, 0, 0], "int32"), jnp.stack([bytes_] * 3)
        chosen = lax.switch(which, branches, stack, folded(folded(x, "uint8"), "uint8"))
        factor = tiled(folded(x + tiled(x, (17, 1)), "uint8"), (17, 3))
        return [(chosen * factor).sum(2, keepdims=True)]

    check(program, [given((5, 17, 3), "float32", 1133)], memory=memory)


def test_a_shuffle_of_64_bytes_that_hung_llvm(memory):
    def program(x, y):
        return [folded(y, "int8"), x == tiled(folded(x, "int8"), (5, 1, 1, 1))]

    inputs = [given((5, 1, 5, 1), "int8", 10242), given((2, 1, 8, 3), "float32", 10242)]
    check(program, inputs, memory=memory)


def test_an_undefined_spare_lane_in_a_strided_store(memory):
    def program(flags, x):
        update = folded(jnp.broadcast_to(small(x.sum()), (7,)), "bool")[:3]
        spread = lax.pad(lax.dynamic_update_slice(flags, update, [1]), False, [(0, 0, 1)])
        return [spread.sum(keepdims=True), spread]

    check(program, [given((7,), "bool", 11772), given((7,), "float32", 11772)], memory=memory)


@pytest.mark.parametrize(("dtype", "rows"), [("uint8", 33), ("int16", 17), ("int32", 9)])
def test_doubling_one_lane_more_than_half_a_register(memory, dtype, rows):
    def program(x):
        def step(index, state):
            first, second, third = state
            return second + second, second, first.at[index].set(third[0, 0])

        *others, last = lax.fori_loop(0, tiled(small(x, "int32"), ()), step, (x, x, x))
        return [*others, last + last[0]]

    check(program, [given((rows, 1), dtype, 100909)], memory=memory)


def test_a_load_that_unrolling_masks_out(memory):
    def program(x):
        padded = jnp.pad(x, 1)
        return [padded[:-2, :-2, :-2] + padded[2:, 2:, 2:] - x] * 2

    check(program, [given((7, 12, 2), "float32", 0)], tolerances=[0, 0], donated=(), memory=memory)


def test_one_of_many_wrapped_indices_keeps_its_range(memory):
    def program(x):
        taken = jnp.take(x, lax.iota("int16", 65) * 127 - 1, mode="wrap")
        return [x.at[taken[0]].set(taken[1])]

    check(program, [given((65,), "int32", 4202012)], memory=memory)
