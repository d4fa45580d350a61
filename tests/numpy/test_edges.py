"""Corners where NumPy's answer is not JAX's, eagerly and compiled."""

import numpy as np
import pytest
from oracle import check

import sunsu
import sunsu.numpy as jnp

INPUTS = {
    "zeros": np.array([[0.0, -0.0, 0.0, -0.0], [0.0, 0.0, -0.0, -0.0]], np.float32),
    "x": np.linspace(-3, 3, 41, dtype=np.float32),
    "nan": np.float32("nan"),
}
EXACT = [
    "jnp.signbit(jnp.stack([jnp.maximum(*zeros), jnp.minimum(*zeros)]))",
    "[jnp.signbit(f(zeros, zero)) for f in (jnp.maximum, jnp.minimum) for zero in (0.0, -0.0)]",
    "[jnp.signbit(f(zeros.astype(t), 0)) for f in (jnp.max, jnp.min) for t in ('f4', 'bfloat16')]",
    "jnp.signbit(lax.cummax(zeros)), jnp.signbit(lax.cummin(zeros, reverse=True))",
    "jnp.signbit(zeros[1, 3:].sum())",
    "jnp.sqrt(lax.complex(zeros - 4, zeros)).imag",
    "jax.nn.sigmoid(x.astype('bfloat16')), x.astype('bfloat16') ** 3",
    "jax.grad(jax.nn.softplus)(nan)",
    "jnp.deg2rad(0.0), jnp.rad2deg(0), jnp.sinc(0.0)",
]


@pytest.mark.parametrize("case", EXACT)
def test_exactly(case):
    check(case, tolerance=0, **INPUTS)


def test_the_16_bit_slope_of_tanh_is_the_true_one_rounded_once():
    x = INPUTS["x"].astype(jnp.bfloat16)
    true = (1 / np.cosh(x.astype(float)) ** 2).astype(jnp.bfloat16)
    slope = sunsu.grad(lambda x: jnp.tanh(x).sum())
    assert slope(x).tolist() == sunsu.jit(slope)(x).tolist() == true.tolist()
