"""The other generators, and XLA's, against JAX. Keys of each width, moved about."""

import pickle

import jax
import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random

exhaustive = pytest.mark.exhaustive
OTHERS = ["threefry4x32", "philox2x32", "rbg", "unsafe_rbg"]


def numbers(library, results):
    is_key = lambda x: library.numpy.issubdtype(x.dtype, library.dtypes.prng_key)  # noqa: E731
    return [np.asarray(library.random.key_data(x) if is_key(x) else x) for x in results]


def assert_same_streams(function, *args):
    """Eagerly and compiled, `function(sunsu, ...)` gives what `function(jax, ...)` does."""
    expected = numbers(jax, jax.jit(lambda *args: function(jax, *args))(*args))
    ours = lambda *args: function(sunsu, *args)  # noqa: E731
    for results in (ours(*args), sunsu.jit(ours)(*args)):
        for found, each in zip(numbers(sunsu, results), expected, strict=True):
            np.testing.assert_array_equal(found, each, strict=True)


@pytest.mark.parametrize(
    ("impl", "partitionable"),
    [
        ("threefry2x32", False),
        ("rbg", True),
        pytest.param("rbg", False, marks=exhaustive),
        *(pytest.param(impl, True, marks=exhaustive) for impl in OTHERS if impl != "rbg"),
    ],
)
def test_streams(impl, partitionable):
    def draws(library, seed):
        random = library.random
        keys = random.split(key := random.key(seed, impl=impl), 3)
        return [
            keys,
            library.vmap(random.fold_in, (None, 0))(key, np.arange(2)),
            library.vmap(lambda key: random.bits(key, (3,)))(keys),
            random.bits(random.clone(key), (3, 3), np.uint8),
        ]

    with jax.threefry_partitionable(partitionable), sunsu.threefry_partitionable(partitionable):
        assert_same_streams(draws, 42)


@pytest.mark.parametrize("algorithm", [0, pytest.param(1, marks=exhaustive)])
def test_rng_bit_generator(algorithm):
    def draws(library, state):
        chosen = library.lax.RandomAlgorithm(algorithm)
        draw = lambda state: library.lax.rng_bit_generator(state, (3, 5), algorithm=chosen)  # noqa: E731
        return [*draw(state), *library.vmap(draw)(library.numpy.stack([state[::-1], state]))]

    assert_same_streams(draws, np.uint32([1, 2, 2**32 - 2, 2**32 - 1]))  # The counter overflows.
    with pytest.raises(TypeError, match="state"):
        lax.rng_bit_generator(np.uint32([1, 2]), ())


def test_the_original_layout_has_the_published_numbers_and_its_own_traces():
    draw = sunsu.jit(random.normal)
    current = draw(random.PRNGKey(0))
    with sunsu.threefry_partitionable(False):
        lowered = sunsu.jit(random.split).lower(random.PRNGKey(0))
        np.testing.assert_allclose(draw(random.PRNGKey(0)), -0.20584226, 1e-6)
    assert draw(random.PRNGKey(0)) == current
    halves = [[4146024105, 967050713], [2718843009, 1272950319]]
    assert lowered.compile()(random.PRNGKey(0)).tolist() == halves


def test_rejection_loops_give_each_pooled_key_its_own_stream():
    def draw(key):
        first, second = random.split(key)
        return random.poisson(first, 30.0), random.gamma(second, 0.7)

    keys = random.split(random.key(0, impl="rbg"), 5)
    looped = list(map(draw, random.clone(keys)))
    np.testing.assert_allclose(np.transpose(sunsu.vmap(draw)(keys)), looped, 1e-5)


@pytest.mark.parametrize("impl", ["philox2x32", "rbg"])
def test_keys_move_as_their_data_does(impl, tmp_path):
    def moved(x):
        rows = jnp.array([38, 0, 7])
        return [
            lax.cond(rows[0] > 0, lambda: x[::-1], lambda: x),
            lax.scan(lambda carry, row: (row, carry), x[3], x)[1],
            jnp.concatenate([x[rows], x]).at[rows].set(x[:3]),
            sunsu.vmap(jnp.where)(jnp.arange(39) % 3 == 0, x, jnp.roll(x, 1, 0)),
        ]

    with sunsu.default_prng_impl(impl):
        data = random.split(random.PRNGKey(1), 39)
    keys = random.wrap_key_data(data, impl=impl)
    assert (keys == random.split(random.key(1, impl=impl), 39)).all()
    sunsu.save(tmp_path / "keys", keys)
    for copy, run in (
        (sunsu.load(tmp_path / "keys"), moved),
        (pickle.loads(pickle.dumps(keys)), sunsu.jit(moved)),
    ):
        assert random.key_impl(copy) == impl
        for found, expected in zip(numbers(sunsu, run(copy)), moved(data)):
            np.testing.assert_array_equal(found, expected)
