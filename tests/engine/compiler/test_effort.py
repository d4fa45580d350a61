"""Only code that takes a negligible share of a program's time goes unoptimised."""

import pytest

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base.dtypes import F32
from sunsu.engine.compiler.generate import generate
from sunsu.engine.core import ArrayType, stage
from sunsu.engine.runtime.machine import host_target


def roots_are_rough(function):
    """Whether each function that takes a square root is rough."""
    types = [ArrayType((size,), F32) for size in (4, 1000, 10**6)]
    program = stage(lambda *args: list(function(*args)), types).program
    definitions = generate(program, host_target()).module.definitions
    return {each.is_rough for each in definitions if "@llvm.sqrt" in each.body}


def repeated(step, x, count=10_000):
    return lax.fori_loop(0, count, lambda _, x: step(x[::-1]), x)


def until_small(step, x):
    return lax.while_loop(lambda x: x[0] > 1, lambda x: step(x[::-1]), x)


def either(tiny, x, large):
    return lax.cond(tiny[0] > 0, lambda: (x, repeated(jnp.tanh, large)), lambda: (x + 1, large))


CASES = {
    "alone": (False, lambda tiny, x, large: [jnp.sqrt(x)]),
    "alone and tiny": (False, lambda tiny, x, large: [jnp.sqrt(tiny)]),
    "beside a large kernel": (True, lambda tiny, x, large: [jnp.sqrt(tiny), jnp.tanh(large)]),
    "before a loop": (True, lambda tiny, x, large: [repeated(jnp.tanh, jnp.sqrt(x))]),
    "in a loop": (False, lambda tiny, x, large: [repeated(jnp.sqrt, x), jnp.tanh(large)]),
    "in a while": (False, lambda tiny, x, large: [until_small(jnp.sqrt, tiny), jnp.tanh(large)]),
    "beside a branch": (False, lambda tiny, x, large: [jnp.sqrt(x), *either(tiny, tiny, large)]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_may_matter_is_optimised(name):
    is_rough, function = CASES[name]
    assert roots_are_rough(function) == {is_rough}


def test_a_rough_kernel_does_not_stand_in_for_its_twin_in_a_loop():
    def function(tiny, x, large):
        return [jnp.sqrt(x[::-1]), repeated(jnp.sqrt, x)]

    assert False in roots_are_rough(function)


@pytest.mark.parametrize("finish", [lambda x: x, jnp.tanh])
def test_a_product_is_rough_only_where_it_does_no_arithmetic(finish):
    types = [ArrayType((240, 256), F32), ArrayType((256, 96), F32)]
    program = stage(lambda x, y: [finish(x @ y)], types).program
    definitions = generate(program, host_target()).module.definitions
    optimised = [each.body for each in definitions if not each.is_rough]
    assert all("x float>" not in each.body for each in definitions if each.is_rough)
    assert all("x float>" in body for body in optimised if "phi" in body)
