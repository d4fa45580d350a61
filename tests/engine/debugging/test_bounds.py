"""`check_bounds` names the line of an index out of range, and changes nothing else."""

import numpy as np
import pytest
from oracle import sample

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


def read(x, i):
    return x[i]


forward_read, reverse_read = sunsu.custom_jvp(read), sunsu.custom_vjp(read)
forward_read.defjvp(lambda primals, tangents: (forward_read(*primals), tangents[0][primals[1]]))
reverse_read.defvjp(lambda x, i: (x[i], i), lambda i, given: (jnp.zeros(5).at[i].add(given), None))
READS = {
    "custom_jvp": forward_read,
    "custom_vjp": reverse_read,
    "checkpoint": sunsu.checkpoint(reverse_read),
    "scan": lambda x, i: lax.map(lambda i: forward_read(x, i), i[None])[0],
    "cond": lambda x, i: lax.cond(i > 0, reverse_read, read, x, i),
}


@pytest.mark.parametrize("name", sample(READS, 2))
@pytest.mark.parametrize("mode", [lambda f: f, jit], ids=["eager", "jit"])
def test_only_the_examples_that_take_a_branch_are_checked(name, mode):
    def total(x, indices):
        def guarded(i):
            return lax.cond(i != 9, READS[name], lambda x, i: x[0], x, i)

        return vmap(guarded)(indices).sum()

    x, function = jnp.asarray(X), mode(sunsu.value_and_grad(total))
    value, slopes = function(x, jnp.array([9, 3]))
    assert (value, slopes.tolist()) == (3, [1, 0, 0, 1, 0])
    with pytest.raises(IndexError, match="index 7 "):
        function(x, jnp.array([9, 7]))


def test_an_index_that_all_examples_share_is_checked_if_one_reads_it():
    guarded = vmap(
        lambda wanted, i: lax.cond(wanted, lambda: jnp.asarray(X)[i], lambda: 0.0), (0, None)
    )
    assert guarded(jnp.array([False, False]), 7).tolist() == [0, 0]
    with pytest.raises(IndexError, match="index 7 "):
        guarded(jnp.array([False, True]), 7)


def test_a_solver_in_a_branch_that_is_not_taken_raises_no_alarm():
    def root(i):
        return lax.custom_root(lambda y: y, 0.0, lambda *_: jnp.asarray(X)[i], lambda _, y: y)

    found = vmap(lambda i: lax.cond(i < 5, root, lambda i: 0.0, i))(jnp.array([2, 9]))
    assert found.tolist() == [2, 0]
