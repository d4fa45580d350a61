"""Custom rules that are stacked, folded, mapped in part, or given zeros of the wrong shape."""

import itertools

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu.custom_batching import custom_vmap, sequential_vmap


def with_jvp(function):
    decorated = sunsu.custom_jvp(function)
    decorated.defjvp(lambda primals, tangents: sunsu.jvp(function, primals, tangents))
    return decorated


def with_vjp(function):
    decorated = sunsu.custom_vjp(function)
    decorated.defvjp(lambda *args: sunsu.vjp(function, *args), lambda pull, g: pull(g))
    return decorated


@pytest.mark.parametrize(
    "order", list(itertools.permutations([sunsu.custom_jvp, sunsu.custom_vjp, custom_vmap]))
)
def test_stacked_decorators_offer_each_others_methods(order):
    function = lambda x: x  # noqa: E731
    function.label = "own"
    layers = list(itertools.accumulate(order, lambda f, wrap: wrap(f), initial=function))[1:]
    owners = {getattr(layers[-1], name).__self__ for name in ("defjvp", "defvjp", "def_vmap")}
    assert owners == set(layers)
    assert layers[0].label == "own"
    assert not hasattr(layers[-1], "default")


@pytest.mark.parametrize("define", [with_jvp, with_vjp])
def test_a_function_has_concrete_arguments_at_compile_time(define):
    magnitude = define(lambda x: x if x > 0 else -x)

    def scaled(x):
        with sunsu.ensure_compile_time_eval():
            return x * int(magnitude(jnp.float32(-3)))

    assert sunsu.jit(scaled)(2.0) == 6


@pytest.mark.parametrize("define", [with_jvp, with_vjp])
def test_a_result_that_reads_nothing_mapped_is_not_mapped(define):
    pair = define(lambda a, b: (a * b, b * b))
    products, square = sunsu.vmap(pair, (0, None), (0, None))(jnp.arange(3.0), 2.0)
    assert (products.tolist(), square) == ([0, 2, 4], 4)


def test_a_symbolic_zero_must_have_the_right_shape():
    short, long = jnp.ones(2), jnp.ones(3)
    forward = sunsu.custom_jvp(lambda a, b: a)
    forward.defjvp(lambda primals, tangents: (primals[0], tangents[1]), symbolic_zeros=True)
    with pytest.raises(TypeError, match="matching shapes"):
        sunsu.jvp(lambda a: forward(a, short), (long,), (long,))
    reverse = sunsu.custom_vjp(lambda a: (a, short))
    reverse.defvjp(lambda a: ((a.value, short), None), lambda _, g: (g[1],), symbolic_zeros=True)
    with pytest.raises(ValueError, match="shapes of the arguments"):
        sunsu.grad(lambda a: reverse(a)[0].sum())(long)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("stacks", [False, True])
def test_a_vmap_rule_sees_a_batch_only_if_value_and_tangent_have_it(axes, stacks):
    seen, cube = [], custom_vmap(lambda x: x * x)

    @cube.def_vmap
    def rule(size, batched, x):
        seen.extend(batched)
        return (jnp.broadcast_to(x**3, (size,)), True) if stacks else (x**3, batched[0])

    x, t = (np.float32([1, 2, 3] if axis == 0 else 2) for axis in axes)
    values, slopes = sunsu.vmap(lambda x, t: sunsu.jvp(cube, (x,), (t,)), axes)(x, t)
    assert seen == [axes == (0, 0)]
    np.testing.assert_array_equal(values, x**3)
    np.testing.assert_array_equal(slopes, 3 * x * x * t)


def test_derivatives_of_a_sequential_function():
    function = sequential_vmap(jnp.sin)
    x = np.float32([0.5, 1, 2])
    np.testing.assert_allclose(sunsu.jacfwd(function)(x), np.diag(np.cos(x)), rtol=1e-6)
    value, linear = sunsu.linearize(lambda x: sunsu.jvp(function, (x,), (x,))[1], x)
    np.testing.assert_allclose(value, x * np.cos(x), rtol=1e-6)
    np.testing.assert_allclose(linear(x), x * (np.cos(x) - x * np.sin(x)), rtol=1e-5)


def clipping(function):
    """`function(shared, other)`, which keeps nothing and clips the cotangent of `shared`."""
    decorated = sunsu.custom_vjp(function)
    decorated.defvjp(lambda *args: (function(*args), None), lambda _, g: (jnp.clip(g, -1, 1), None))
    return decorated


@pytest.mark.parametrize(
    "example",
    [
        clipping(jnp.add),
        lambda shared, other: clipping(lambda x, _: x + other)(shared, 0.0),
        sunsu.jit(clipping(jnp.add)),
        sunsu.checkpoint(clipping(jnp.add)),
    ],
)
def test_a_backward_rule_gets_the_cotangent_of_each_example(example):
    weights = np.float32([[5, 0.5, -3], [2, 2, 0.25]])
    mapped = sunsu.vmap(sunsu.vmap(example, (None, 0)), (None, 0))
    slope = sunsu.grad(lambda shared: (mapped(shared, weights) * weights).sum())(1.0)
    assert slope == np.clip(weights, -1, 1).sum()


def test_one_cotangent_may_stand_for_all_the_leaves_of_an_argument():
    function = sunsu.custom_vjp(lambda pair, nothing: pair[0] + pair[1])
    function.defvjp(lambda *args: (function(*args), None), lambda _, g: (3 * g, 0.0))
    assert sunsu.grad(function)((1.0, 2.0), None) == (3, 3)
