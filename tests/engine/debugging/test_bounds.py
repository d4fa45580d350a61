"""`check_bounds` names the line of an index out of range, and changes nothing else."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import grad, jit, lax, vmap

X = np.arange(5, dtype=np.float32)
ROWS = lax.GatherDimensionNumbers((), (0,), (0,))
PLACES = lax.ScatterDimensionNumbers((), (0,), (0,))
CHECKED = [
    lambda x, i: x[i],
    lambda x, i: x[None, :, None][0, jnp.array([0, i])],
    lambda x, i: x.at[i].get(),
    lambda x, i: x.at[i].set(1),
    lambda x, i: x.at[i].apply(jnp.sin),
    lambda x, i: jnp.take(x, i),
    lambda x, i: jnp.take_along_axis(x, jnp.array([i]), 0),
    lambda x, i: lax.dynamic_index_in_dim(x, i),
    lambda x, i: lax.dynamic_update_slice(x, x[:1], [i]),
    lambda x, i: lax.gather(x, jnp.array([[i]]), ROWS, (1,)),
    lambda x, i: lax.scatter_add(x, jnp.array([[i]]), x[:1], PLACES),
]


@pytest.fixture(autouse=True)
def checking():
    with sunsu.check_bounds(True):
        yield


@pytest.mark.parametrize("mode", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("function", CHECKED)
def test_every_way_to_index_is_checked(function, mode):
    line, x = function.__code__.co_firstlineno, jnp.asarray(X)
    for index in (5, -6):
        message = f"test_bounds.py:{line}: index {index} is out of bounds for axis . with size 5"
        with pytest.raises(IndexError, match=message):
            mode(function)(x, index)
    with sunsu.check_bounds(False):
        expected = function(x, 4)
        mode(function)(x, 5)
    np.testing.assert_array_equal(mode(function)(x, 4), expected)


def test_loops_and_transformations(culprit):
    def total(x, count):
        def step(i, total):
            return total + x[i]  # culprit

        return lax.fori_loop(0, count, step, 0.0)

    x = jnp.asarray(X)
    np.testing.assert_array_equal(grad(total)(x, 5), np.ones(5))
    counts = jnp.array([2, 6])
    for call in (
        lambda: total(x, 100),
        lambda: jit(total)(x, 100),
        lambda: jit(grad(total), static_argnums=1)(x, 100),
        lambda: grad(sunsu.checkpoint(lambda x: total(x, 100)))(x),
        lambda: vmap(total, (None, 0))(x, counts),
    ):
        with pytest.raises(IndexError, match=culprit(total) + "index 5 "):
            call()


def test_a_slice_must_fit_whole():
    with pytest.raises(IndexError, match=r"index 3 .* for a slice of 3"):
        jit(lax.dynamic_slice_in_dim, static_argnums=2)(X, 3, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[-5] + x[i - 10] + x[3:99].sum(),
        lambda x, i: x.at[i].get(mode="clip") + x.at[i].set(1, mode="drop"),
        lambda x, i: jnp.take(x, i, mode="wrap"),
        lambda x, i: lax.cond(i < 5, lambda: x[i] + x[7], lambda: x[0]),
        lambda x, i: vmap(lambda j: lax.cond(j < 5, lambda: x[j], lambda: x[0]))(jnp.arange(9)),
        lambda x, i: vmap(lambda n: lax.fori_loop(n, 5, lambda j, y: y + x[j], 0.0))(jnp.arange(5)),
        lambda x, i: jnp.nonzero(x, size=2)[0] + jnp.bincount(jnp.array([i]), length=2),
        lambda x, i: jnp.unique(x, size=2) + jnp.histogram(x, jnp.arange(3.0))[0],
    ],
)
def test_what_is_in_range_allowed_for_or_never_run_passes(function):
    with sunsu.check_bounds(False):
        expected = function(jnp.asarray(X), 9)
    for mode in (function, jit(function)):
        np.testing.assert_array_equal(mode(jnp.asarray(X), 9), expected)
