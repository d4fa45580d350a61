"""Random indices of every form, read and written, against NumPy."""

import numpy as np
import pytest
from oracle import sample

import sunsu
import sunsu.numpy as jnp

VALUES = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


def random_item(generator, size):
    match generator.choice(["int", "slice", "slice", "array", "column"]):
        case "int":
            return int(generator.integers(-size, size))
        case "slice":
            start, stop = generator.choice([None, None, *range(-size - 1, size + 2)], 2)
            return slice(start, stop, generator.choice([None, 1, 2, -1, -2]))
        case kind:
            return generator.integers(-size, size, (2,) if kind == "array" else (3, 1))


def random_index(generator):
    items = [random_item(generator, size) for size in VALUES.shape]
    start, stop = sorted(generator.integers(0, 5, 2))
    if generator.random() < 0.5:
        items[start:stop] = [...]
    for _ in range(generator.integers(3)):
        items.insert(generator.integers(len(items) + 1), None)
    return tuple(items)


def expected(index, generator):
    updates = generator.integers(9, size=VALUES[index].shape).astype(np.float32)
    added = VALUES.copy()
    np.add.at(added, index, updates)
    return updates, (VALUES[index], added)


def test_eager_indexing_matches_numpy():
    generator, x = np.random.default_rng(0), jnp.asarray(VALUES)
    for _ in range(1000):
        index = random_index(generator)
        updates, wanted = expected(index, generator)
        for got, want in zip((x[index], x.at[index].add(updates)), wanted):
            np.testing.assert_array_equal(got, want, strict=True, err_msg=str(index))


@pytest.mark.parametrize("seed", sample(range(100), 10))
def test_traced_indexing_matches_numpy(seed):
    generator = np.random.default_rng(seed)
    index = random_index(generator)
    updates, wanted = expected(index, generator)
    traced = {place: item for place, item in enumerate(index) if isinstance(item, int | np.ndarray)}

    def read_and_write(x, traced):
        index_now = tuple(traced.get(place, item) for place, item in enumerate(index))
        return x[index_now], x.at[index_now].add(updates)

    for got, want in zip(sunsu.jit(read_and_write)(VALUES, traced), wanted):
        np.testing.assert_array_equal(got, want, strict=True, err_msg=str(index))


def test_narrow_indices_wrap_on_a_long_axis():
    x, index = jnp.arange(300), np.array([-1, 127], np.int8)
    assert x[index].tolist() == sunsu.jit(lambda i: x[i])(index).tolist() == [299, 127]


def test_keys_can_be_indexed_stacked_and_updated():
    keys = sunsu.random.split(sunsu.random.key(0), 3)
    assert (jnp.array([keys[2], keys[0]]) == keys[jnp.array([2, 0])]).all()
    assert (keys.at[0].set(keys[1]) == jnp.stack([keys[1], keys[1], keys[2]])).all()
