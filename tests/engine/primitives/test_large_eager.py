"""The ways in which eager rules take large arrays give what they give for small ones."""

import numpy as np
import pytest

import sunsu.numpy as jnp
from sunsu import lax

X = np.random.default_rng(0).normal(size=(401, 333))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("function", [lax.tanh, lax.log1p, lambda x: lax.atan2(x[0, 0], x[1:])])
def test_a_function_in_pieces(function, dtype):
    x = jnp.asarray(X, dtype)
    whole = np.asarray(function(x), "complex64")
    np.testing.assert_array_equal(whole[:98], np.asarray(function(x[:99]), "complex64")[:98])
    np.testing.assert_array_equal(whole[-1], np.asarray(function(x[::400]), "complex64")[-1])


@pytest.mark.parametrize("function", [jnp.sum, jnp.max, jnp.prod, jnp.any])
@pytest.mark.parametrize("width", [2, 3, 7])
def test_a_reduction_of_short_rows(function, width):
    x = jnp.asarray(X[:, : 5 * width].reshape(401, 5, width), "float32")
    np.testing.assert_array_equal(function(x, -1)[:9], function(x[:9], -1))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32"])
@pytest.mark.parametrize("scale", [50, 1e5, 1e8])
def test_a_product_of_integers_wraps(dtype, scale):
    x = (X[:60, :70] * scale).astype("int64").astype(dtype)
    np.testing.assert_array_equal(jnp.asarray(x) @ x.T, x @ x.T)
