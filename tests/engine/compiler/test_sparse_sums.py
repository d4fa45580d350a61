"""`total + scatter(zeros)` becomes an update of `total`, which must round as the sum does."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp

IDS = np.arange(120) % 3 * 7


def spread(total, ids, **options):
    return jnp.zeros_like(total).at[ids].add(1, **options)


SUMS = {
    "repeated": lambda total, ids: total + spread(total, ids),
    "on-the-left": lambda total, ids: spread(total, ids) + total,
    "chained": lambda total, ids: total + spread(total, ids).at[ids[::-1] + 7].add(1),
    "two-terms": lambda total, ids: total + (spread(total, ids) + spread(total, ids + 7)),
    "dropped": lambda total, ids: total + spread(total, ids * 400, mode="drop"),
    "clipped": lambda total, ids: total + spread(total, ids * 400, mode="clip"),
}


@pytest.mark.parametrize("size", [100, 4000])
@pytest.mark.parametrize(
    ("dtype", "large"), [("bfloat16", 256), ("float16", 2048), ("float32", 2**24)]
)
@pytest.mark.parametrize("name", SUMS)
def test_a_large_total_does_not_swallow_many_small_updates(name, dtype, large, size):
    total = jnp.full(size, large, dtype)
    expected = SUMS[name](total, IDS)
    assert expected[0] == large + 40
    np.testing.assert_array_equal(sunsu.jit(SUMS[name])(total, IDS), expected)


def test_a_narrow_total_does_not_swallow_even_two():
    def twice(total, i, j):
        return total + spread(total, i).at[j].add(1)

    assert sunsu.jit(twice)(jnp.full(100, 256, "bfloat16"), 3, 3)[3] == 258
