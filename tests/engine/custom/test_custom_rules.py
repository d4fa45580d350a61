"""Custom derivatives. Each rule here is wrong on purpose, which shows that it is the one used."""

import functools
import pickle

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import errors, grad, jit, lax, vmap
from sunsu.custom_derivatives import SymbolicZero

XS = np.array([0.5, -1.0, 2.0], np.float32)


def by_jvp(factor):
    """`sin`, with the derivative `factor * cos`. The rule closes over `factor`."""
    function = sunsu.custom_jvp(lambda x: jnp.sin(x))
    function.defjvp(lambda xs, ts: (function(*xs), factor * jnp.cos(*xs) * ts[0]))
    return function


def by_jvps(factor):
    function = sunsu.custom_jvp(lambda x, factor: jnp.sin(x))
    function.defjvps(lambda tangent, result, x, factor: factor * jnp.cos(x) * tangent, None)
    return lambda x: function(x, factor=factor)


def by_nondiff_argument(factor):
    function = sunsu.custom_jvp(lambda factor, x: jnp.sin(x), nondiff_argnames=["factor"])
    function.defjvp(lambda factor, xs, ts: (function(factor, *xs), factor * jnp.cos(*xs) * ts[0]))
    return functools.partial(function, factor)


def by_vjp(factor):
    function = sunsu.custom_vjp(lambda x: jnp.sin(x))
    function.defvjp(lambda x: (function(x), jnp.cos(x)), lambda cos, g: (factor * cos * g,))
    return function


def by_residual(factor):
    function = sunsu.custom_vjp(lambda factor, x: jnp.sin(x))
    function.defvjp(
        lambda factor, x: (function(factor, x), {"slope": factor * jnp.cos(x)}),
        lambda saved, g: (None, saved["slope"] * g),
    )
    return functools.partial(function, factor)


def by_gradient(factor):
    @sunsu.custom_gradient
    def function(x):
        slope = factor * jnp.cos(x)
        return jnp.sin(x), lambda g: slope * g

    return function


DEFINITIONS = [by_jvp, by_jvps, by_nondiff_argument, by_vjp, by_residual, by_gradient]
WRAPPERS = {
    "plain": lambda f: f,
    "jit": jit,
    "checkpoint": sunsu.checkpoint,
    "vmap": lambda f: lambda x: vmap(f)(jnp.stack([x, x])).mean(),
    "vmap of jit": lambda f: lambda x: vmap(jit(f))(jnp.stack([x, x])).mean(),
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (c + f(x) / 2, None), 0.0, length=2)[0],
    "cond": lambda f: lambda x: lax.cond(x < 9, lambda x: f(x), lambda x: x, x),
}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("define", DEFINITIONS)
def test_the_rule_survives(define, wrapper):
    function = WRAPPERS[wrapper](define(3.0))
    assert_close(function(0.5), np.sin(0.5))
    assert_close(vmap(grad(function))(XS), 3 * np.cos(XS))
    assert_close(grad(grad(function))(0.5), -3 * np.sin(0.5))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("define", DEFINITIONS)
def test_the_rule_may_close_over_tracers(define, wrapper):
    def value(factor, x):
        return WRAPPERS[wrapper](define(factor))(x)

    assert_close(jit(grad(value, 1))(3.0, 0.5), 3 * np.cos(0.5))
    assert_close(vmap(grad(value, 1))(XS, XS), XS * np.cos(XS))
    assert_close(grad(lambda xs: vmap(value)(XS, xs).sum())(XS), XS * np.cos(XS))


@pytest.mark.parametrize("define", [by_jvps, by_residual])
def test_an_argument_shared_by_a_batch_sums_its_cotangents(define):
    found = grad(lambda x: vmap(lambda factor: define(factor)(x))(XS).sum())(0.5)
    assert_close(found, XS.sum() * np.cos(0.5))


@pytest.mark.parametrize("define", [by_jvp, by_vjp])
def test_a_rule_in_a_jitted_function_may_read_a_table(define):
    assert_close(grad(jit(lambda x: define(jnp.asarray(XS))(x).sum()))(XS), XS * np.cos(XS))


def test_functions_and_rules_branch_on_concrete_values():
    @sunsu.custom_vjp
    def ramp(x, slope=2.0):
        return slope * x if x > 0 else 0.0 * x

    ramp.defvjp(lambda x, slope: (ramp(x, slope), x), lambda x, g: (g if x > 0 else -g, None))
    assert [sunsu.value_and_grad(ramp)(x) for x in (1.0, -1.0)] == [(2, 1), (0, -1)]


def test_symbolic_zeros_reach_both_kinds_of_rule():
    seen = []

    def rule(primals, tangents):
        seen.append([isinstance(each, SymbolicZero) for each in tangents])
        return primals, tangents

    def forward(x, y):
        seen.append([x.perturbed, y.perturbed])
        return (x.value, y.value), None

    def backward(_, cotangents):
        seen.append([isinstance(each, SymbolicZero) for each in cotangents])
        return cotangents

    first, second = sunsu.custom_jvp(lambda x, y: (x, y)), sunsu.custom_vjp(lambda x, y: (x, y))
    first.defjvp(rule, symbolic_zeros=True)
    second.defvjp(forward, backward, symbolic_zeros=True)
    assert grad(lambda x: first(x, 1.0)[0] + second(1.0, x)[1])(1.0) == 2
    assert seen == [[False, True], [False, True], [True, False]]


@pytest.mark.parametrize("wrapper", [lambda f: f, jit])
def test_a_tangent_of_real_zeros_can_enter_a_custom_vjp(wrapper):
    flat = sunsu.custom_jvp(lambda x: x)
    flat.defjvp(lambda xs, ts: (xs[0], jnp.zeros_like(xs[0])))
    assert grad(wrapper(lambda x: by_vjp(3.0)(flat(x)) + x))(0.5) == 1


def test_integer_arguments_and_results_pass_through():
    function = sunsu.custom_vjp(lambda x, n: (x * n, n + 1))
    function.defvjp(lambda x, n: (function(x, n), n), lambda n, g: (10 * n * g[0], None))
    total = jit(lambda x: vmap(function, (0, None), (0, None))(x, 2)[0].sum())
    assert_close(grad(total)(XS), [20, 20, 20])


def test_closure_convert_lets_a_rule_cover_closed_over_values():
    @functools.partial(sunsu.custom_vjp, nondiff_argnums=(0,))
    def doubled(function, *args):
        return function(*args)

    doubled.defvjp(sunsu.vjp, lambda function, pullback, g: pullback(2 * g))

    def outer(scale, x):
        converted, hoisted = sunsu.closure_convert(lambda x: scale * x, x)
        return doubled(converted, x, *hoisted)

    assert grad(outer, (0, 1))(3.0, 5.0) == grad(jit(outer), (0, 1))(3.0, 5.0) == (10, 6)


@pytest.mark.parametrize("wrapper", [lambda f: f, jit])
def test_differentiating_by_a_closed_over_value_is_refused(wrapper):
    def outer(scale):
        function = sunsu.custom_jvp(lambda x: x * scale)
        function.defjvps(lambda tangent, result, x: tangent)
        return function(scale)

    with pytest.raises(errors.UnexpectedTracerError, match="closure_convert"):
        grad(wrapper(outer))(1.0)


@pytest.mark.parametrize("wrapper", [lambda f: f, jit])
def test_custom_vjp_has_no_forward_mode(wrapper):
    with pytest.raises(TypeError, match="forward-mode"):
        sunsu.jvp(wrapper(by_vjp(3.0)), (1.0,), (1.0,))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda xs, ts: xs[0], "pair"),
        (lambda xs, ts: (xs[0], [ts[0]]), "structures"),
        (lambda xs, ts: (xs[0], ts[0] * XS), "shapes"),
        (lambda xs, ts: (xs[0] * XS, ts[0] * XS), "like that of the function"),
    ],
)
def test_a_malformed_jvp_rule_is_named(rule, message):
    function = sunsu.custom_jvp(lambda x: x)
    function.defjvp(rule)
    with pytest.raises(TypeError, match=message):
        grad(jit(function))(1.0)


@pytest.mark.parametrize(
    ("backward", "error"),
    [
        (lambda _, g: g, TypeError),
        (lambda _, g: (g, g), TypeError),
        (lambda _, g: (g * XS,), ValueError),
    ],
)
def test_a_malformed_backward_rule_is_named(backward, error):
    function = sunsu.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), backward)
    with pytest.raises(error, match="backward rule"):
        grad(function)(1.0)


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(sunsu.nn.relu)) is sunsu.nn.relu


@pytest.mark.parametrize("decorator", [sunsu.custom_jvp, sunsu.custom_vjp])
def test_a_missing_rule_is_named(decorator):
    with pytest.raises(AttributeError, match="defined for"):
        decorator(jnp.sin)(1.0)
