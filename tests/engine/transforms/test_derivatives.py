"""The public derivatives: results against JAX, and the errors that they raise."""

import numpy as np
import pytest
from oracle import check, check_error

import sunsu
import sunsu.numpy as jnp
from sunsu import errors
from sunsu.flatten_util import ravel_pytree
from sunsu.test_util import check_grads

INPUTS = {
    "x": np.array([0.3, -1.2, 2.0], np.float32),
    "m": np.arange(6, dtype=np.float32).reshape(2, 3) / 4,
    "z": np.array(0.5 + 1.5j, np.complex64),
}

CASES = [
    "jax.grad(lambda v: v * 2)(1.0)",
    "jax.grad(lambda v: 3.0)(x)",
    "jax.grad(jax.grad(jax.grad(jnp.tanh)))(x[0])",
    "jax.grad(lambda a: a * jax.grad(lambda b: a + b)(1.0))(1.0)",
    "jax.grad(lambda a, b: (a @ b).sum(), argnums=(1, 0))(m, x)",
    "jax.grad(lambda a, b, scale: (a @ b).sum() * scale, argnums=-1)(m, x, scale=2.0)",
    "jax.grad(lambda p: p['w'].sum() * p['b'][0][1])({'w': m, 'b': [x, None]})",
    "jax.value_and_grad(lambda v: (v @ v, {'twice': v * 2}), has_aux=True)(x)",
    "jax.grad(lambda v: jnp.abs(v) ** 2)(z)",
    "jax.grad(jnp.sin, holomorphic=True)(z)",
    "jax.jvp(lambda a, b: {'y': a @ b, 'c': x}, (m, x), (m, x))",
    "jax.jvp(lambda a: (a * a, a + 1), [x], [x], has_aux=True)",
    "jax.vjp(lambda a, b: (a @ b, b), m, x)[1]((x[:2], x))",
    "jax.linearize(lambda a: jnp.sin(a) * a, x)[1](x)",
    "jax.linear_transpose(lambda a, b: m @ a - b[:2], x, x)(x[:2])",
    "jax.linear_transpose(lambda a: a * 2, jnp.arange(3))(jnp.arange(3))",
    "jax.jacfwd(lambda a, b: {'y': a @ b, 's': b.sum()}, argnums=(0, 1))(m, x)",
    "jax.jacrev(lambda a, b: {'y': a @ b, 's': b.sum()}, argnums=(0, 1))(m, x)",
    "jax.jacfwd(lambda a: (x, a), has_aux=True)(m)",
    "jax.jacrev(lambda a: a[:0])(x)",
    "jax.jacfwd(lambda a: a * z)(x)",
    "jax.jacrev(jnp.exp, holomorphic=True)(z * x)",
    "jax.hessian(lambda p: jnp.sin(p[0] @ p[1]).sum())((m, x))",
    "jax.hessian(lambda a: ((a**3).sum(), a), has_aux=True)(x)",
    "jax.grad(lambda a: jax.jit(lambda b, c: (jnp.sin(b) @ c, 1))(m, a)[0].sum())(x)",
    "jax.hessian(jax.jit(lambda a: jnp.exp(m @ a).sum()))(x)",
    "jax.jit(lambda pull: pull(x))(jax.vjp(jnp.sin, x)[1])",
    "jax.jit(lambda a: jax.vjp(jnp.sin, a)[1])(x)(x)",
]

MISTAKES = [
    "jax.grad(lambda a: a * 1.0)(1)",
    "jax.grad(lambda a: a)(x)",
    "jax.grad(lambda a: (a, a))(1.0)",
    "jax.grad(lambda a: 1)(1.0)",
    "jax.grad(lambda a: a)(z)",
    "jax.grad(lambda a: a, holomorphic=True)(1.0)",
    "jax.grad(lambda a: a, has_aux=True)(1.0)",
    "jax.grad(lambda a: a, argnums=1)(1.0)",
    "jax.grad(lambda a: 1.0)('text')",
    "jax.grad(lambda a: 'text')(1.0)",
    "jax.grad(1.0)",
    "jax.grad(lambda a: np.sin(a))(1.0)",
    "jax.jvp(jnp.sin, x, x)",
    "jax.jvp(jnp.sin, (x,), (m,))",
    "jax.jvp(jnp.sin, (x,), (x, x))",
    "jax.jvp(jnp.sin, (x,), (x.astype('float16'),))",
    "jax.jvp(jnp.sin, (1,), (1,))",
    "jax.vjp(jnp.sin, x)[1](m)",
    "jax.vjp(jnp.sin, x)[1](x, x)",
    "jax.vjp(jnp.sin, x)[1]([x])",
    "jax.jacfwd(jnp.sin)(z)",
    "jax.jacrev(lambda a: a * z)(x)",
    "jax.linear_transpose(jnp.sin, x)(x)",
]


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_jax(case):
    check(case, **INPUTS)


@pytest.mark.parametrize("case", MISTAKES)
def test_mistakes_raise_what_jax_raises(case):
    check_error(case, **INPUTS)


def test_python_branches_on_values_under_eager_grad():
    def power(x):
        while x < 10:
            x = x * x
        return x

    assert sunsu.grad(power)(2.0) == 4 * 2.0**3
    assert sunsu.grad(sunsu.grad(power))(2.0) == 12 * 2.0**2


def test_integers_have_float0_derivatives():
    by_count, by_x = sunsu.grad(lambda n, x: (n * x).sum(), (0, 1), allow_int=True)(
        jnp.arange(3), 2.0
    )
    assert (by_count.dtype, by_count.shape, by_x) == (sunsu.float0, (3,), 3)
    _, tangent = sunsu.jvp(lambda n, x: n + 1, (jnp.arange(3), 1.0), (by_count, 1.0))
    assert tangent.dtype == sunsu.float0


def test_extra_results_and_other_arguments_may_be_any_object():
    assert sunsu.grad(lambda x, text: (x * x, text), has_aux=True)(3.0, "label") == (6, "label")


def test_an_error_names_the_line_the_argument_and_a_fix():
    def loss(data, params):
        return data * params["steps"]

    with pytest.raises(TypeError, match=r"test_derivatives.py:\d+.*params\['steps'\].*allow_int"):
        sunsu.grad(loss, 1)(1.0, {"rate": 0.1, "steps": 3})


@pytest.mark.parametrize("transformation", [sunsu.grad, sunsu.vmap, sunsu.jacfwd, sunsu.checkpoint])
def test_a_leaked_tracer_is_refused(transformation):
    leaked = []
    transformation(lambda x: leaked.append(x) or x.sum())(jnp.ones(2))
    for use in (jnp.sin, sunsu.grad(jnp.sum), sunsu.jit(jnp.sin), sunsu.jit(lambda _: leaked[0])):
        with pytest.raises(errors.UnexpectedTracerError, match="leaked"):
            use(leaked[0])


def test_an_exception_leaves_no_trace_current():
    with pytest.raises(ZeroDivisionError):
        sunsu.vmap(sunsu.grad(lambda x: 1 / 0))(jnp.ones(2))
    assert sunsu.engine.core.current.trace is sunsu.engine.core.EAGER


def test_derivatives_of_a_jitted_function_are_derived_once():
    function = sunsu.jit(lambda x: jnp.sin(x).sum())
    first, second = (sunsu.vjp(function, jnp.ones(3))[1].linear.program for _ in range(2))
    assert first.equations[0].params["program"] is second.equations[0].params["program"]


def test_ravel_pytree_restores_shapes_and_dtypes():
    tree = {"a": jnp.arange(2), "b": [jnp.ones((2, 2)), 3.0]}
    flat, unravel = ravel_pytree(tree)
    assert (flat.dtype, flat.tolist()) == (np.float32, [0, 1, 1, 1, 1, 1, 3])
    restored = unravel(flat)
    assert (restored["a"].dtype, restored["b"][0].shape, restored["b"][1]) == (np.int32, (2, 2), 3)
    assert unravel == ravel_pytree(tree)[1]
    assert ravel_pytree({})[0].shape == (0,)
    with pytest.raises(TypeError, match="float16"):
        unravel(flat.astype(np.float16))
    with pytest.raises(ValueError, match="7 values"):
        unravel(flat[1:])


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_tells_right_from_wrong(mode):
    check_grads(lambda p, z: jnp.sin(p["x"]) * z, ({"x": INPUTS["x"]}, INPUTS["z"]), 2, [mode])
    wrong = sunsu.custom_jvp(jnp.sin)
    wrong.defjvps(lambda tangent, result, x: tangent * result)
    with pytest.raises(AssertionError):
        check_grads(wrong, (INPUTS["x"],), 1, [mode])


@pytest.mark.parametrize(("primal", "tangent"), [(1.5, 2), (2, 2), (2, 1.0), (jnp.ones(2), 1.0)])
def test_tangents_must_have_the_type_of_their_primals_tangents(primal, tangent):
    with pytest.raises(ValueError, match="must be"):
        sunsu.linearize(lambda x: x, primal)[1](tangent)
    with pytest.raises((TypeError, ValueError), match="must be"):
        sunsu.jvp(lambda x: x, (primal,), (tangent,))


def test_a_transposed_function_passes_through_jit_with_what_it_closed_over():
    weights = jnp.array([2, 3, 5])
    transposed = sunsu.linear_transpose(lambda x: (weights * x)[::-1], weights)
    (found,) = sunsu.jit(lambda f, y: f(y))(transposed, jnp.array([1, 10, 100]))
    assert found.tolist() == [200, 30, 5]


def test_check_grads_takes_an_infinite_result_that_does_not_move_for_flat():
    def masked(x):
        return jnp.where(jnp.array([True, False]), jnp.sin(x), jnp.inf)

    check_grads(masked, (jnp.array([0.3, 0.4]),), order=1, eps=1e-2)


def test_a_callable_need_not_have_a_string_for_its_name():
    kernel = type("Kernel", (), {"__call__": lambda self, x: x * x})()
    kernel.__name__ = 7
    assert sunsu.vmap(sunsu.grad(kernel))(jnp.arange(2.0)).tolist() == [0, 2]


def test_a_shape_stands_for_an_array_only_where_nothing_runs():
    shape = sunsu.ShapeDtypeStruct((4, 2), jnp.int8)
    assert sunsu.eval_shape(lambda: [shape]) == [shape]
    assert sunsu.eval_shape(lambda: sunsu.vmap(jnp.max)(shape)).shape == (4,)
    for function in (sunsu.jit(lambda: shape), lambda: sunsu.eval_shape(sunsu.jit(lambda: shape))):
        with pytest.raises(TypeError, match="not a valid JAX type"):
            function()
