"""JAX's private names behave as libraries expect, and what JAX pickled loads under the launcher."""

import pickle
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from processes import python

import sunsu
from sunsu.compat.adapters import api_util
from sunsu.compat.dialect import core, partial_eval, traces
from sunsu.engine.core import ConcreteArray
from sunsu.lax.primitives import wrapped


def launch(code, **environment):
    done = python("-m", "sunsu", "run", "-c", textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("transformation", [sunsu.jit, sunsu.grad, sunsu.checkpoint])
def test_trace_states_are_equal_only_within_a_trace(transformation):
    outside = traces.get_opaque_trace_state()

    def function(x):
        first = traces.get_opaque_trace_state()
        y = sunsu.jit(sunsu.numpy.sin)(x)
        assert first == traces.get_opaque_trace_state() != outside
        assert not traces.trace_state_clean()
        return y

    def other(x):
        with traces.eval_context():
            assert traces.get_opaque_trace_state() == outside
        return x

    transformation(function)(0.0)
    transformation(other)(0.0)
    assert traces.get_opaque_trace_state() == outside and traces.trace_state_clean()


def test_partial_evaluation_computes_what_needs_no_unknown():
    def function(known, unknown):
        return {"early": known + 1, "late": known * unknown}

    flat, out_tree = api_util.flatten_fun_nokwargs(
        wrapped.wrap_init(function), sunsu.tree.structure((0, 0))
    )
    shaped, values = core.ShapedArray((2,), "float32"), sunsu.numpy.array([2.0, 3.0])
    arguments = [partial_eval.PartialVal.known(values), partial_eval.PartialVal.unknown(shaped)]
    jaxpr, results, residuals = partial_eval.trace_to_jaxpr_nounits(flat, arguments)
    early, late = results
    assert out_tree() == sunsu.tree.structure({"early": 0, "late": 0})
    assert isinstance(early.const, ConcreteArray) and early.const.tolist() == [3, 4]
    assert late.aval is shaped and isinstance(shaped, core.ShapedArray)
    assert core.eval_jaxpr(jaxpr, residuals, values)[0].tolist() == [4, 9]


def test_arrays_and_keys_that_jax_pickled_load(tmp_path):
    keys = [jax.random.key(3, impl="philox4x32"), jax.random.split(jax.random.key(1), 3)]
    arrays = [jnp.arange(6).reshape(2, 3).T, jnp.asarray(1.5), jnp.ones(2, jnp.bfloat16)]
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        (tmp_path / str(protocol)).write_bytes(pickle.dumps(arrays + keys, protocol))
    printed = launch(f"""
        import pathlib, pickle, jax, sunsu.engine.core
        for file in pathlib.Path({str(tmp_path)!r}).iterdir():
            values = pickle.loads(file.read_bytes())
            assert all(type(each) is sunsu.engine.core.ConcreteArray for each in values)
            print(values, jax.random.bits(values[-1][2]))
    """)
    assert printed == "\n".join([f"{arrays + keys} {jax.random.bits(keys[-1][2])}"] * 2)


@pytest.mark.parametrize("choice", ["auto", "builtin"])
def test_training_resumes_from_a_state_that_jax_pickled(tmp_path, choice):
    make = (
        "optax.MultiSteps(optax.chain(optax.clip(1.0), optax.trace(0.5), "
        "optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0.0, 10))), 2)"
    )
    optimizer, params = eval(make, {"optax": optax}), jnp.array([0.5, -2.0])
    update = jax.jit(optimizer.update)
    _, state = update(params, optimizer.init(params), params)
    (tmp_path / "state").write_bytes(pickle.dumps((params, state)))
    printed = launch(
        f"""
        import pickle, optax
        params, state = pickle.load(open({str(tmp_path / "state")!r}, "rb"))
        print(*{make}.update(params / 4, state, params)[0])
        """,
        SUNSU_OPTAX=choice,
    )
    expected = update(params / 4, state, params)[0]
    np.testing.assert_allclose(list(map(float, printed.split())), expected, rtol=1e-5)


class Stamped:
    """A container that notes the trace in which it was built."""

    def __init__(self, value):
        self.value, self.state = value, traces.get_opaque_trace_state()


sunsu.tree_util.register_pytree_node(
    Stamped, lambda node: ([node.value], None), lambda _, children: Stamped(*children)
)


@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x: sunsu.grad(f, has_aux=True)(x),
        lambda f, x: sunsu.jvp(f, [x], [x], has_aux=True),
        lambda f, x: sunsu.vjp(f, x, has_aux=True),
        lambda f, x: sunsu.jacfwd(f, has_aux=True)(x),
        lambda f, x: sunsu.jit(f)(x),
        lambda f, x: sunsu.checkpoint(f)(x),
        lambda f, x: sunsu.vmap(f)(x[None]),
        lambda f, x: sunsu.lax.cond(True, f, f, x),
        lambda f, x: sunsu.lax.scan(lambda carry, _: f(carry), x, length=1),
    ],
)
def test_results_are_rebuilt_in_the_callers_trace(apply):
    def caller(x):
        assert apply(lambda x: (x, Stamped(x)), x)[-1].state == traces.get_opaque_trace_state()

    caller(sunsu.numpy.ones(()))
    sunsu.eval_shape(caller, sunsu.numpy.ones(()))


@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x: sunsu.grad(f)(x),
        lambda f, x: sunsu.jvp(f, [x], [x]),
        lambda f, x: sunsu.jit(f)(x),
        lambda f, x: sunsu.checkpoint(f)(x),
        lambda f, x: sunsu.vmap(f)(x),
        lambda f, x: sunsu.lax.cond(True, f, f, x),
        lambda f, x: sunsu.lax.map(f, x),
    ],
)
def test_arguments_are_rebuilt_in_the_functions_trace(apply):
    def function(node):
        assert node.state == traces.get_opaque_trace_state()
        return node.value.sum()

    apply(function, Stamped(sunsu.numpy.ones(2)))
