"""Compiled products against NumPy, at sizes that take each code path."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp


def numbers(shape, dtype):
    generator = np.random.default_rng(0)
    values = generator.standard_normal(shape) + 1j * generator.standard_normal(shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def assert_close(got, want, dtype):
    tolerance = 30 * np.finfo(dtype).eps * np.abs(want).max()
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "subscripts, left, right",
    [
        ("mk,kn->mn", (37, 1700), (1700, 83)),  # A sum in stretches, and ragged tiles.
        ("mk,kn->mn", (300, 260), (260, 270)),  # Packed panels.
        ("mk,nk->mn", (70, 96), (48, 96)),  # Panels packed by transposing in registers.
        ("mk,nk->mn", (70, 45), (53, 45)),
        ("km,kn->mn", (9000, 11), (9000, 13)),  # Tasks that share out the sum.
        ("bqhd,bkhd->bhqk", (2, 19, 3, 10), (2, 21, 3, 10)),
        ("bmk,bkn->bmn", (50, 5, 6), (50, 6, 7)),
        ("mk,k->m", (33, 700), (700,)),
    ],
)
def test_products(subscripts, left, right, dtype):
    operands = numbers(left, dtype), numbers(right, dtype)
    with sunsu.enable_x64(True):
        got = sunsu.jit(jnp.einsum, static_argnums=0)(subscripts, *operands)
    wide = (each.astype(np.result_type(each, np.float64)) for each in operands)
    assert_close(got, np.einsum(subscripts, *wide), dtype)


def test_an_eager_product_has_the_same_bits_on_any_number_of_threads(monkeypatch):
    left, right = numbers((2, 601, 300), "float32"), numbers((2, 300, 310), "float32")
    results = []
    for threads in "13":
        monkeypatch.setenv("SUNSU_THREADS", threads)
        results.append(jnp.matmul(left, right))
    np.testing.assert_array_equal(*results)
    assert_close(results[0], left.astype(np.float64) @ right, "float32")
