"""`checkify` against JAX: which check is reported, under each transformation."""

import importlib

import jax
import numpy as np
import pytest
from oracle import sample

import sunsu
from sunsu import lax
from sunsu import numpy as jnp
from sunsu.experimental import checkify


def scope(library):
    module = importlib.import_module(f"{library.__name__}.experimental.checkify")

    def small(x):
        module.check(x < 5, "{} is {what} too large", x, what=x - 4)
        module.check(x != 2, "two, not {} or {}", x - 1, x + 1)
        return x + 1

    @library.custom_jvp
    def steep(x):
        return small(x)

    steep.defjvp(lambda primals, tangents: (primals[0] + 1, 7 * tangents[0]))
    names = {"jax": library, "lax": library.lax, "jnp": library.numpy, "checkify": module}
    return names | {"small": small, "steep": steep}


CASES = [
    "small(small(x))",
    "jax.jit(small)(x) * jax.checkpoint(small)(x + 1)",
    "jax.vmap(small)(x * jnp.array([0.0, 1.0]))",
    "jax.grad(lambda y: small(y) ** 2)(x)",
    "lax.scan(lambda c, step: (small(c) + step, c), x, jnp.array([0.0, 2.0, -9.0]))",
    "lax.fori_loop(0, 2, lambda i, c: lax.cond(i > 0, small, lambda y: y, c), x)",
    "lax.while_loop(lambda c: c < 4, small, x)",
    "lax.while_loop(lambda c: small(c) < 3, lambda c: c + 3, x - 4)",
    "lax.switch(x.astype(int) - 1, [lambda y: small(y + 9), small, lambda y: small(y - 1)], x)",
    "checkify.check_error(checkify.checkify(small)(x)[0])",
    "checkify.debug_check(x < 3, 'debugging')",
    "steep(x)",
]
INPUTS = np.array([-4, 1, 2, 3, 6], np.float32)


def checked(library, case, **options):
    names = scope(library)
    return names["checkify"].checkify(lambda x: eval(case, names | {"x": x}), **options)


@pytest.mark.parametrize("case", sample(CASES, 9))
def test_the_first_failure_is_the_one_that_jax_reports(case):
    theirs, ours = jax.jit(checked(jax, case)), checked(sunsu, case)
    compiled, lines = sunsu.jit(ours), []
    for position, x in enumerate(INPUTS):
        expected, want = theirs(x)
        for error, got in (ours(jnp.asarray(x)), compiled(x)):
            assert error.get() == expected.get()
            for pair in zip(sunsu.tree.leaves(got), jax.tree.leaves(want), strict=True):
                np.testing.assert_allclose(*pair)
        lines += [f"at mapped index {position}: {expected.get()}"] if expected.get() else []
    assert lines and sunsu.vmap(ours)(INPUTS)[0].get() == "\n".join(lines)


@pytest.mark.parametrize(("case", "slope"), [("steep(x)", 7), ("lax.map(small, x[None])[0]", 1)])
def test_a_checked_function_keeps_its_derivative(case, slope):
    gradient = sunsu.grad(lambda x: checked(sunsu, case)(x)[::-1], has_aux=True)
    for function in (gradient, sunsu.jit(gradient)):
        found, error = function(2.0)
        assert (found, error.get()) == (slope, "two, not 1.0 or 3.0 (`check` failed)")


@pytest.mark.parametrize("case", ["jnp.log(x - 2)", "lax.map(lambda y: 1 / y, x[None] - 2)"])
def test_float_checks(case):
    functions = [
        library.jit(checked(library, case, errors=scope(library)["checkify"].float_checks))
        for library in (sunsu, jax)
    ]
    ours, theirs = ([function(x)[0].get() for x in INPUTS] for function in functions)
    assert ours == theirs and any(ours)


def test_only_the_chosen_checks_count():
    assert checked(sunsu, "small(x)", errors=checkify.nan_checks)(2.0)[0].get() is None
    assert checked(sunsu, "jnp.log(x)")(-1.0)[0].get() is None
    assert checked(sunsu, "x[None][3]")(jnp.ones(()))[0].get() is None


@pytest.mark.parametrize(
    "case",
    sample(
        [
            "jnp.arange(3.0)[x]",
            "jnp.ones(3).at[jnp.array([0, x])].set(2)",
            "jax.jit(jax.vmap(lambda i: jnp.arange(3.0)[i]))(jnp.array([0, x]))",
            "lax.fori_loop(0, 2, lambda i, total: total + jnp.arange(3.0)[i * x], 0.0)",
            "jax.grad(lambda y: lax.cond(x != 0, lambda: y[x], lambda: y[0]))(jnp.ones(3))",
        ],
        2,
    ),
)
def test_index_checks(case):
    function = checked(sunsu, case, errors=checkify.all_checks)
    for run in (function, sunsu.jit(function)):
        assert run(jnp.int32(2))[0].get() is None
        for index in (3, -4):
            error, result = run(jnp.int32(index))
            assert f"index {index} is out of bounds for axis 0 with size 3" in error.get()
            expected = eval(case, scope(sunsu) | {"x": jnp.int32(index)})
            np.testing.assert_array_equal(result, expected)


def test_a_check_outside_checkify():
    small = scope(sunsu)["small"]
    assert small(1.0) == 2
    for function in (small, sunsu.grad(small), lambda x: checkify.checkify(small)(x)[0].throw()):
        with pytest.raises(checkify.JaxRuntimeError, match="6.0 is 2.0 too large"):
            function(6.0)
    with pytest.raises(ValueError, match="not functionalized"):
        sunsu.jit(small)(1.0)
    assert sunsu.jit(lambda x: checkify.debug_check(x < 0, "unseen"))(1.0) is None


def test_misuse_is_refused():
    small = scope(sunsu)["small"]
    with pytest.raises(TypeError, match="scalar pred"):
        checkify.check(jnp.ones(2) > 0, "several")
    with pytest.raises(TypeError, match="takes an Error"):
        checkify.check_error(None)
    with pytest.raises(ValueError, match=r"vmap\(checkify"):
        checkify.checkify(sunsu.vmap(lambda x: lax.while_loop(lambda c: c < 1, small, x)))(INPUTS)
