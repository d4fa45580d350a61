"""`vmap` against JAX, and the functions that only stage: `eval_shape` and `make_jaxpr`."""

import numpy as np
import pytest
from oracle import check, check_error

import sunsu
import sunsu.numpy as jnp
from sunsu import errors
from sunsu.lax.primitives.jaxprs import eval_jaxpr

INPUTS = {"x": np.array([0.3, -1.2, 2.0], np.float32), "m": np.arange(6.0).reshape(2, 3)}

CASES = [
    "jax.vmap(jnp.dot, (0, None))(m, x)",
    "jax.vmap(jnp.multiply, [-1, 0], -1)(m, x)",
    "jax.vmap(lambda p: [p['a'] * p['b'], 1.0], ({'a': 1, 'b': None},))({'a': m, 'b': 2})",
    "jax.vmap(lambda a, b: (a, b), (0, None), (1, None))(m, x)",
    "jax.vmap(lambda a, scale: a * scale, None)(m, scale=x)",
    "jax.vmap(lambda: x, axis_size=2)()",
    "jax.vmap(lambda a: jax.vmap(lambda b: a - b)(x))(x)",
    "jax.vmap(lambda a, text: a * len(text), (0, None))(x, 'four')",
    "jax.vmap(jnp.sum)(m[:0])",
    "jax.vmap(jax.jit(lambda a, b: (a * b, b)), (0, None), (0, None))(m, x)",
    "jax.vmap(jax.grad(lambda w, row: jnp.sin(w @ row)), (None, 0))(x, m)",
    "jax.grad(lambda w: jax.vmap(lambda row: jnp.sin(w @ row))(m).sum())(x)",
]

MISTAKES = [
    "jax.vmap(jnp.add)(m, x)",
    "jax.vmap(jnp.sin)(1.0)",
    "jax.vmap(jnp.sin, 2)(m)",
    "jax.vmap(jnp.sin, None)(m)",
    "jax.vmap(jnp.sin, (0, 0))(m)",
    "jax.vmap(jnp.sin, {'a': 0})",
    "jax.vmap(jnp.sin, (0.0,))",
    "jax.vmap(jnp.sin, ([0, 0],))(m)",
    "jax.vmap(jnp.sin, out_axes=None)(m)",
    "jax.vmap(jnp.sin, out_axes=(0, 0))(m)",
    "jax.vmap(jnp.sin, axis_size=5)(m)",
    "jax.vmap(lambda a: 'text')(m)",
    "jax.vmap(lambda a: a if a > 0 else -a)(x)",
    "jax.eval_shape(jnp.sin, 'text')",
]


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_jax(case):
    check(case, **INPUTS)


@pytest.mark.parametrize("case", MISTAKES)
def test_mistakes_raise_what_jax_raises(case):
    check_error(case, **INPUTS)


def test_errors_name_the_arguments():
    def predict(params, batch):
        return params["w"] if batch > 0 else 0

    with pytest.raises(ValueError, match=r"params\['w'\] has size 2\n.*batch has size 3"):
        sunsu.vmap(predict)({"w": jnp.ones(2)}, jnp.ones(3))
    with pytest.raises(errors.TracerBoolConversionError, match=r"argument batch.*vmap\(predict\)"):
        sunsu.vmap(predict)({"w": jnp.ones(3)}, jnp.ones(3))


def test_eval_shape_computes_nothing():
    huge = sunsu.ShapeDtypeStruct((10**6, 10**6), np.float32)
    found = sunsu.eval_shape(lambda a, *, b: {"y": (a @ a)[0], "n": b}, huge, b=1)
    assert found["y"] == sunsu.ShapeDtypeStruct((10**6,), "float32")
    assert repr(found["n"]) == "ShapeDtypeStruct(shape=(), dtype=int32, weak_type=True)"


def test_make_jaxpr_can_be_walked_and_evaluated():
    table = jnp.arange(3.0)
    staging = sunsu.make_jaxpr(lambda x, f: f(x) * table, static_argnums=1, return_shape=True)
    closed, shape = staging(table, jnp.sin)
    assert [equation.primitive.name for equation in closed.eqns] == ["sin", "mul"]
    assert (len(closed.jaxpr.invars), shape.shape) == (1, (3,))
    [result] = eval_jaxpr(closed.jaxpr, closed.consts, table)
    np.testing.assert_array_equal(result, jnp.sin(table) * table)


def test_ensure_compile_time_eval_gives_python_the_values():
    @sunsu.named_scope("scaled")
    def scaled(x):
        with sunsu.ensure_compile_time_eval():
            factor, shifted = float(jnp.arange(4.0).sum()), x + 1
        return shifted * factor

    assert sunsu.jit(sunsu.named_call(scaled))(1.0) == 12
