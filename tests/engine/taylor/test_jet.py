"""`jet` against nested `jvp`, under other transformations, and how its work grows."""

import math

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn
from sunsu.experimental.jet import jet, jet2

ORDER = 3
START, *TERMS = np.random.default_rng(0).uniform(0.1, 0.9, (ORDER + 1, 4))
WEIGHTS = np.random.default_rng(1).normal(size=(4, 4))

UNARY = """
    exp exp2 expm1 log log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arctanh abs floor sort cumsum cumprod prod max var linalg.norm fft.fft
"""
ACTIVATIONS = "sigmoid relu softplus gelu silu mish elu softmax log_softmax logsumexp"
CASES = [
    *(f"jnp.{name}(x)" for name in UNARY.split()),
    *(f"nn.{name}(x - 0.5)" for name in ACTIVATIONS.split()),
    *(f"lax.{name}(x)" for name in ("rsqrt", "erf", "erf_inv", "lgamma")),
    "x**3 + x**-2 + x**0 + (x - START) ** 2.0",
    "x**1.5 + 2**x + x**x",
    "x / x[::-1] + 1 / x - x[0] / WEIGHTS",
    "jnp.arctan2(x, x[::-1]) + x % 0.3",
    "jnp.outer(x, x) @ WEIGHTS @ jnp.tanh(x)",
    "jnp.convolve(x, x)",
    "jnp.where(x > 0.5, x * x, jnp.maximum(x, 0.3))",
    "jnp.pad(x, 1, constant_values=7).at[jnp.array([0, 2])].add(x[:2] ** 2).at[3].multiply(x[0])",
    "jnp.abs(jnp.exp(1j * x) + x)",
    "jnp.linalg.solve(WEIGHTS + jnp.diag(x), x)",
    "x * lax.stop_gradient(x)",
    "sunsu.jit(jnp.sin)(x) * sunsu.checkpoint(jnp.cos)(x)",
    "sunsu.grad(lambda x: jnp.sin(x).prod())(x)",
    "lax.scan(lambda c, y: ((c[1], jnp.sin(c[0] + y), c[2]), c[0] * jnp.sqrt(c[2])), "
    "(0., 1., 0.), x)[1]",
    "lax.while_loop(lambda y: y.sum() < 9, lambda y: y + x * jnp.sqrt(y), x)",
    "lax.cond(x[0] > 0, jnp.exp, jnp.ones_like, x)",
]


@pytest.fixture(autouse=True)
def double_precision():
    with sunsu.enable_x64(True):
        yield


def as_function(case):
    scope = {"sunsu": sunsu, "jnp": jnp, "lax": lax, "nn": nn, "START": START, "WEIGHTS": WEIGHTS}
    return lambda x: eval(case, scope | {"x": x})


def nested_jvp(function, start=START):
    def along(t):
        return function(start + sum(x * t**k / math.factorial(k) for k, x in enumerate(TERMS, 1)))

    def derivative(f):
        return lambda t: sunsu.jvp(f, (t,), (1.0,))[1]

    found = [along]
    for _ in TERMS:
        found.append(derivative(found[-1]))
    return [f(0.0) for f in found]


def by_jet(function, start=START):
    value, terms = jet(function, [start], [TERMS])
    return [value, *terms]


@pytest.mark.parametrize("case", CASES)
def test_against_nested_jvp(case):
    function = as_function(case)
    np.testing.assert_allclose(by_jet(function), nested_jvp(function), 1e-9, 1e-10)


def test_under_other_transformations():
    function = as_function("nn.softplus(WEIGHTS @ jnp.sin(x)) ** 1.5")

    def transformed(method):
        highest = lambda start: method(function, start)[-1].sum()  # noqa: E731
        return sunsu.vmap(sunsu.value_and_grad(highest))

    starts = np.stack([START, 2 * START])
    for found, expected in zip(
        sunsu.jit(transformed(by_jet))(starts), transformed(nested_jvp)(starts)
    ):
        np.testing.assert_allclose(found, expected, 1e-9)


@pytest.mark.parametrize(
    "case", ["jnp.sin(x)", "jnp.tanh(x)", "x**-1.5", "nn.gelu(x)", "nn.softplus(x)", CASES[-3]]
)
def test_work_is_quadratic_in_the_order(case):
    def size(order):
        program = sunsu.make_jaxpr(lambda x: jet(as_function(case), [x], [[x] * order]))(START)
        return str(program).count(" = ")

    assert size(16) < 4.6 * size(8)


def test_coefficients_pytrees_and_constants():
    value, terms = jet2(
        lambda x, y: {"a": jnp.exp(x) * y, "b": 3}, [0.0, 2.0], [[1, 0, 0], [0] * 3]
    )
    assert value == {"a": 2, "b": 3}
    np.testing.assert_allclose([terms["a"], terms["b"]], [[2, 1, 1 / 3], [0, 0, 0]])


@pytest.mark.parametrize(
    ("primals", "series", "error"),
    [
        ([1.0, 2.0], [[1.0], [1.0, 2.0]], ValueError),
        ([[1.0]], [[1.0]], ValueError),
        ([1], [[1]], TypeError),
        ([START], [[START[:2]]], TypeError),
    ],
)
def test_bad_arguments(primals, series, error):
    with pytest.raises(error, match="jet"):
        jet(lambda *args: args, primals, series)
