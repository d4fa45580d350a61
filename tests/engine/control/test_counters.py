"""The integers that steer a loop or a branch, at the edges of their dtypes."""

import collections

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax


def summed(lower, upper):
    return lax.fori_loop(lower, upper, lambda i, total: total + i, 0)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (np.uint8(3), np.uint8(250)),
        (np.int8(-120), np.int8(127)),
        (np.uint8(3), 300),
        (-5, np.uint8(100)),
        (np.int16(9), np.int16(2)),
        (2.0, 7.0),
    ],
)
@pytest.mark.parametrize("disabled", [False, True])
def test_known_bounds_count_in_the_default_integer(lower, upper, disabled):
    with sunsu.disable_jit(disabled):
        total = jnp.asarray(summed(lower, upper))
    assert (int(total), total.dtype) == (sum(range(int(lower), int(upper))), np.int32)


def test_known_bounds_beyond_the_default_integer_keep_their_dtype():
    lower = np.uint32(2**32 - 4)
    assert lax.fori_loop(lower, lower + 3, lambda i, _: i, lower) == 2**32 - 2


def test_a_python_bound_does_not_wrap_beside_a_narrow_traced_one():
    assert sunsu.jit(lambda lower: summed(lower, 300))(np.uint8(250)) == sum(range(250, 300))


def test_a_huge_index_of_switch_takes_the_last_branch(run):
    assert run(lambda i: lax.switch(i, [lambda: 0, lambda: 1, lambda: 2]))(np.uint32(2**31)) == 2


def test_nd_loop_goes_in_row_major_order():
    digits = lax.nd_loop((2, 3), lambda i, j, total: total * 10 + 3 * i + j, 9)
    assert digits == 9012345
    seen = []
    lax.nd_loop(3)(lambda i: sunsu.debug.callback(lambda i: seen.append(int(i)), i))
    assert seen == [0, 1, 2]


def test_associative_scan_takes_a_tuple_for_a_namedtuple():
    pair = collections.namedtuple("pair", "total top")
    elements = pair(np.array([1, 2, 3]), np.array([2, 1, 5]))
    found = lax.associative_scan(lambda a, b: (a[0] + b[0], jnp.maximum(a.top, b.top)), elements)
    assert (found.total.tolist(), found.top.tolist()) == ([1, 3, 6], [2, 2, 5])
    with pytest.raises(TypeError, match="structure"):
        lax.associative_scan(lambda a, b: a[0] + b[0], elements)


def test_the_linear_function_of_a_while_loop_repeats_no_effect():
    seen = []

    def step(x):
        lax.cond(
            x > 0, lambda: sunsu.debug.callback(lambda x: seen.append(float(x)), x), lambda: None
        )
        return x * x

    value, linear = sunsu.linearize(lambda x: lax.while_loop(lambda x: x < 10, step, x), 2.0)
    assert (value, linear(1.0), seen) == (16, 32, [2, 4])
