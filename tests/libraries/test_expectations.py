"""Behaviour of JAX's that libraries rely on, found by running their suites."""

import inspect

import jax
import numpy as np
import pytest
from processes import output_of, python

import sunsu
import sunsu.numpy as jnp
from sunsu import lax


def test_a_mapped_branch_leaves_an_untouched_operand_unmapped():
    def step(go, shared, count):
        return lax.cond(go, lambda a, b: (a, b + 1), lambda a, b: (a, b), shared, count)

    shared, counts = sunsu.vmap(step, (0, None, None), (None, 0))(jnp.array([True, False]), 5, 0)
    assert (shared.tolist(), counts.tolist()) == (5, [1, 0])


def test_a_mapped_branch_still_selects_between_two_operands():
    def swap(go, a, b):
        return lax.cond(go, lambda a, b: (b, a), lambda a, b: (a, b), a, b)

    first, second = sunsu.vmap(swap, (0, None, None))(jnp.array([True, False]), 1, 2)
    assert (first.tolist(), second.tolist()) == ([2, 1], [1, 2])


def test_keys_can_be_compared_with_equal_nan():
    first, second = sunsu.random.key(0), sunsu.random.key(1)
    assert jnp.array_equal(first, first, equal_nan=True)
    assert not jnp.array_equal(first, second, equal_nan=True)


def test_a_jitted_function_has_a_signature_of_its_own():
    found = inspect.signature(sunsu.jit(lambda x, scale=2: x), follow_wrapped=False)
    assert str(found) == "(x, scale=2)"


def test_pytrees_work_in_an_exit_handler_that_was_registered_first():
    register = "import atexit; atexit.register(lambda: print(tree.leaves({'a': (1, 2)})))"
    done = python("-c", f"{register}; from sunsu import tree")
    assert (done.returncode, done.stdout, done.stderr) == (0, "[1, 2]\n", "")


def test_a_sharding_on_the_abstract_mesh_uses_the_devices_in_force():
    code = """
        with sunsu.set_mesh(sunsu.make_mesh((2,), ("x",))):
            sharding = sunsu.NamedSharding(sunsu.sharding.get_abstract_mesh(), sunsu.P("x"))
            place = lambda x: sunsu.lax.with_sharding_constraint(x, sharding)
            print([f(jnp.ones(4)).sharding.shard_shape((4,)) for f in (place, sunsu.jit(place))])
    """
    assert output_of(code, JAX_NUM_CPU_DEVICES=2) == "[(2,), (2,)]"


@pytest.mark.parametrize(
    "code",
    [
        "x @ x.T + 1",
        "lax.tanh(x).sum(0)",
        "lax.conv(x[None, None], x[None, None, :2, :2], (1, 1), 'VALID')",
    ],
)
def test_costs_are_those_that_jax_estimates(code):
    def cost(system):
        function = system.jit(lambda x: eval(code, {"x": x, "lax": system.lax}))
        found = function.lower(np.ones((3, 4), np.float32)).cost_analysis()
        return found["flops"], found.get("transcendentals", 0)

    assert cost(sunsu) == cost(jax)
