"""Scalars keep their bits, and closed-over ones are constants of what `make_jaxpr` gives."""

import math

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax


@pytest.mark.parametrize("kind", [complex, np.complex64])
def test_a_complex_scalar_keeps_the_sign_of_each_zero(kind):
    for zero in (0.0, -0.0, 0.0):
        assert math.copysign(1, jnp.imag(kind(complex(-3, zero)))) == math.copysign(1, zero)
        assert math.copysign(1, jnp.real(kind(complex(zero, 5)))) == math.copysign(1, zero)


@pytest.mark.parametrize(
    "values", [np.array(3), np.array(2, "f"), np.arange(3, dtype="int8"), np.ones((2, 2), "f")]
)
def test_bytes_are_those_of_numpy(values):
    assert bytes(jnp.asarray(values)) == bytes(values)
    with pytest.raises(sunsu.errors.ConcretizationTypeError, match="bytes"):
        sunsu.jit(bytes)(values)


USES = {
    "directly": lambda rate, x: rate * x + 1.0,
    "in a loop": lambda rate, x: lax.fori_loop(0, 3, lambda _, x: rate * x + 1.0, x),
    "in a branch": lambda rate, x: lax.cond(x > 0, lambda: rate * x, lambda: x - 1.0),
    "as a residual": lambda rate, x: sunsu.grad(lambda y: rate * y * y)(x),
    "passed to jit": lambda rate, x: sunsu.jit(jnp.multiply)(rate, x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_closed_over_scalar_is_a_constant_that_can_be_replaced(use):
    rate = jnp.asarray(2.0)
    sunsu.jit(lambda x: use(rate, x))(1.0)  # Which makes a literal of it, for itself alone.
    closed = sunsu.make_jaxpr(lambda x: use(rate, x))(1.0)
    assert [each is rate for each in closed.consts] == [True]
    replaced = type(closed)(closed.jaxpr, [jnp.asarray(5.0)])
    assert closed.jaxpr.program(*replaced.consts, 3.0)[0] == use(jnp.asarray(5.0), 3.0)


def test_numbers_stay_literals_however_often_a_function_is_traced():
    inner = sunsu.jit(lambda x: sunsu.nn.gelu(x) * np.float32(3) + jnp.sinc(x).mean())
    inner(jnp.ones(3))
    for function in (inner, inner, sunsu.grad(lambda x: inner(x).sum())):
        assert not sunsu.make_jaxpr(function)(jnp.ones(3)).consts
