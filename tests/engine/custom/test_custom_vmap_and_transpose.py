"""`custom_vmap`, `linear_call` and `fwd_and_bwd` against JAX. The rules are wrong on purpose, so
that a result shows which one ran.
"""

import importlib

import numpy as np
import pytest
from oracle import check, sample

import sunsu

X = np.arange(6, dtype=np.float32).reshape(3, 2) / 4


def marked(jax):
    """`x * y`, to which its vmap rule adds a square."""
    function = importlib.import_module(f"{jax.__name__}.custom_batching").custom_vmap(
        lambda x, y: {"product": x * y}
    )

    @function.def_vmap
    def rule(size, batched, x, y):
        return {"product": x * y + size * (x if batched[0] else y) ** 2}, {"product": True}

    return lambda x, y: function(x, y=y)["product"]


def in_sequence(jax, function):
    return importlib.import_module(f"{jax.__name__}.custom_batching").sequential_vmap(function)


def scaled(jax, scale, x):
    """`scale * x`, whose transpose has another factor."""
    return jax.custom_derivatives.linear_call(
        lambda r, x: r * x, lambda r, cotangent: (r + 10) * cotangent, scale, x
    )


def both_passes(jax, x, argnums):
    fwd, bwd = jax.fwd_and_bwd(lambda a, b: (a * b**2, a.sum()), argnums, has_aux=True)
    result, residuals, aux = fwd(x, x + 1)
    return result, aux, bwd(residuals, x)


CASES = [
    lambda jax, x: marked(jax)(x, x),
    lambda jax, x: jax.vmap(marked(jax), (None, 0))(x[1], x),
    lambda jax, x: jax.vmap(jax.jit(marked(jax)), (1, None))(x, x[:, 0]),
    lambda jax, x: jax.vmap(lambda a: jax.jvp(marked(jax), (a, x[1]), (a, x[2])))(x),
    lambda jax, x: jax.vmap(lambda a: jax.lax.scan(lambda c, b: (marked(jax)(c, b), c), a, x))(x),
    lambda jax, x: jax.vmap(in_sequence(jax, lambda a, b: a @ b), (0, None))(x, x[1]),
    lambda jax, x: jax.vmap(jax.vmap(in_sequence(jax, jax.numpy.sin)))(x),
    lambda jax, x: jax.jvp(lambda a: scaled(jax, x, a), (x,), (x + 1,)),
    lambda jax, x: jax.grad(lambda a: (scaled(jax, x, a) ** 2).sum())(x),
    lambda jax, x: jax.linear_transpose(jax.linear_transpose(lambda a: scaled(jax, x, a), x), x)(
        (x,)
    ),
    lambda jax, x: both_passes(jax, x, 1),
    lambda jax, x: both_passes(jax, x, (1, 0)),
]


@pytest.mark.parametrize("case", sample(CASES, 5))
def test_against_jax(case):
    check(case, x=X)


def test_linear_call_keeps_its_transpose_under_vmap():
    slopes = sunsu.vmap(sunsu.grad(lambda a, r: scaled(sunsu, r, a)))(X[:, 0], X[:, 1])
    np.testing.assert_array_equal(slopes, X[:, 1] + 10)


def test_derivatives_that_do_not_exist():
    with pytest.raises(ValueError, match="custom_vjp"):
        sunsu.grad(marked(sunsu))(1.0, 2.0)
    with pytest.raises(NotImplementedError, match="residuals"):
        sunsu.grad(lambda r: scaled(sunsu, r, 2.0))(1.0)
