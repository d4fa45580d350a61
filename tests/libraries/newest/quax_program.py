"""Quax: a trace of its own, which dispatches JAX's primitives on types of the user's."""

import cases
import equinox as eqx
import jax
import jax.numpy as jnp
import quax
from jax import lax
from quax.examples import lora, unitful, zero

X = jnp.linspace(0.1, 0.9, 6).reshape(2, 3)


class Scaled(quax.ArrayValue):
    values: jax.Array
    scale: jax.Array

    def aval(self):
        return jax.core.ShapedArray(self.values.shape, self.values.dtype)

    def materialise(self):
        return self.values * self.scale


@quax.register(lax.mul_p)
def _(x: Scaled, y: Scaled, **params):
    return Scaled(x.values * y.values, x.scale * y.scale)


def case_control_flow():
    def function(x):
        x = lax.scan(lambda carry, _: (carry * carry, None), x, length=2)[0]
        x = lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] * c[1]), (0, x))[1]
        return lax.cond(x[0, 1] > 0, jax.jit(lambda x: x * x), lambda x: x * x * x, x)

    return quax.quaxify(function)(Scaled(X + 0.5, jnp.array(1.01)))


def case_everything_else_is_materialised():
    def function(x):
        y = jax.nn.softmax(jax.nn.relu(x - 0.5)).at[jnp.array([1]), 0].add(1.0)
        return jnp.linalg.solve(y @ y.T, jnp.sort(x)[:, 0]).sum()

    return jax.grad(quax.quaxify(function))(Scaled(X, jnp.array(2.0)))


def case_a_custom_rule_with_one_part_fixed():
    return jax.grad(lambda x: quax.quaxify(jax.nn.relu)(Scaled(x - 0.4, jnp.array(2.0))).sum())(X)


def case_its_examples():
    layer = lora.loraify(eqx.nn.Linear(3, 2, key=jax.random.key(0)), rank=1, key=jax.random.key(1))
    grads = eqx.filter_grad(lambda layer: jax.vmap(quax.quaxify(layer))(X).sum())(layer)
    area = quax.quaxify(lambda x: x * x + x**2)(unitful.Unitful(X, unitful.meters))
    nothing = quax.quaxify(lambda z: (z * X)[0] @ X.T)(zero.Zero(X.shape, X.dtype))
    return grads, area.array, area.units[unitful.meters], isinstance(nothing, zero.Zero)


cases.run(globals())
