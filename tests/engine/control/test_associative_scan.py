"""`associative_scan` as the loops that are compiled, against the tree that runs eagerly."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax


def drawn(*shape):
    return jnp.asarray(np.random.default_rng(shape).uniform(-1, 1, shape))


def recurrence(left, right):
    return {"a": left["a"] * right["a"], "b": right["a"] * left["b"] + right["b"]}


@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [((9,), 0, False), ((3, 50, 5), 1, True), ((2, 1025), -1, False), ((1090, 3), 0, True)],
)
def test_a_recurrence_and_its_gradient(shape, axis, reverse):
    def loss(elements):
        states = lax.associative_scan(recurrence, elements, reverse, axis)["b"]
        return jnp.sum(states * drawn(*shape)), states

    elements, both = {"a": drawn(*shape), "b": drawn(*shape) ** 2}, sunsu.grad(loss, has_aux=True)
    for found, expected in zip(
        *map(sunsu.tree.leaves, (sunsu.jit(both)(elements), both(elements)))
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("length", [30, 1200])
def test_operands_keep_their_order_under_vmap(length):
    matrices = jnp.asarray(np.random.default_rng(0).integers(0, 3, (2, length, 2, 2)), "uint32")
    products = sunsu.vmap(
        lambda x: lax.associative_scan(jnp.matmul, x | jnp.eye(2, dtype="uint32"))
    )
    np.testing.assert_array_equal(sunsu.jit(products)(matrices), products(matrices))


@pytest.mark.parametrize(
    ("dtype", "length", "error"), [("f4", 10**6, 3e-5), ("bfloat16", 600, 0.02)]
)
def test_a_long_sum_stays_accurate(dtype, length, error):
    x = jnp.full(length, 0.1, dtype)
    found = sunsu.jit(lambda x: lax.associative_scan(jnp.add, x))(x).astype("f4")
    np.testing.assert_allclose(found, float(x[0]) * np.arange(1, length + 1), rtol=error)


def test_a_product_that_overflows_unused_leaves_the_gradient_finite():
    def last(a):
        states = lax.associative_scan(recurrence, {"a": a, "b": jnp.zeros(40).at[-2].set(1)})
        return states["b"][-1]

    slopes = sunsu.jit(sunsu.grad(last))(jnp.full(40, 2.0).at[:2].set(1e19))
    np.testing.assert_array_equal(slopes[2:], np.eye(38)[-1])


def test_the_first_element_is_not_combined_with_itself():
    def total(x):
        return lax.associative_scan(lambda a, b: jnp.sqrt(a**2 + b**2), x).sum()

    x = jnp.arange(20.0)
    np.testing.assert_allclose(sunsu.jit(sunsu.grad(total))(x), sunsu.grad(total)(x), rtol=1e-5)
