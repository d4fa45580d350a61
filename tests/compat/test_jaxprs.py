"""Walking, editing and evaluating what `make_jaxpr` gives, with code that also runs on JAX."""

import jax.extend.core
import numpy as np
import pytest
from oracle import check

import sunsu
from sunsu import lax
from sunsu import numpy as jnp
from sunsu.compat.dialect.core import Literal, eval_jaxpr, subjaxprs

X = np.linspace(0.1, 0.9, 6, dtype=np.float32).reshape(2, 3)


def interpret(closed, *args):
    values = dict(zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *args]))

    def read(atom):
        return atom.val if isinstance(atom, Literal | jax.extend.core.Literal) else values[atom]

    for equation in closed.eqns:
        params = equation.primitive.get_bind_params(equation.params)
        results = equation.primitive.bind(*map(read, equation.invars), **params)
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results))
    return list(map(read, closed.jaxpr.outvars))


@pytest.mark.parametrize(
    "expression",
    [
        "jnp.where(x > 0.5, x**3, -x).max(0).astype(int)",
        "jnp.pad(x @ x.T, 1)[::-1, 1:].cumsum(0).reshape(-1)",
        "jnp.concatenate([x, jnp.broadcast_to(x[0], (4, 3)) * np.arange(3.0)])",
        "jnp.sort(x[jnp.array([1, 0])].at[0, 1].add(2)).argmin(1)",
        "jax.nn.relu(jax.checkpoint(jnp.sin)(x)) + jax.random.normal(jax.random.key(0))",
        "lax.scan(lambda c, row: (c + row * x[0], c), x[1], x)[1]",
        "lax.while_loop(lambda c: c.sum() < 9 * x[0, 0] + 9, lambda c: c + x, x)",
        "jnp.linalg.det(x.T @ x + jnp.eye(3)) + jnp.linalg.norm(x) + jnp.linalg.pinv(x)",
        "jax.grad(lambda y: jnp.linalg.det(y[:, :2]) + jnp.median(y) + y.cumprod().std())(x)",
        "jax.random.gamma(jax.random.key(0), jax.random.choice(jax.random.key(1), x))",
        "lax.cond(x[0, 0] > 0, lambda: x + 1, lambda: x - 1)",
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_equation_can_be_bound_again(expression):
    def function(x):
        return eval(expression, {"jax": sunsu, "jnp": jnp, "lax": lax, "np": np, "x": x})

    closed = sunsu.make_jaxpr(function)(X)
    np.testing.assert_allclose(interpret(closed, X)[0], function(jnp.asarray(X)), rtol=1e-6)


def test_names_and_parameters_are_those_of_jax():
    def described(library):
        lax = library.lax

        def function(x):
            y = lax.reduce_sum(lax.integer_pow(lax.mul(x, lax.exp(x)), 3), [0])
            y = lax.select(lax.lt(y, x[0]), y, lax.neg(y))
            y = lax.scan(lambda c, row: (lax.div(c, row), None), y, x)[0]
            return lax.convert_element_type(lax.dot(x, y), np.int32)

        wanted = "y axes length dimension_numbers new_dtype"
        return [
            (e.primitive.name, {k: e.params[k] for k in wanted.split() if k in e.params})
            for e in library.make_jaxpr(function)(X).eqns
            if e.primitive.name not in ("slice", "squeeze", "reshape")
            and e.primitive is getattr(lax, f"{e.primitive.name}_p")
        ]

    assert described(sunsu) == described(jax)


def test_a_function_is_inverted_by_walking_backwards():
    def case(jax, y):
        inverses = {jax.lax.exp_p: jax.numpy.log, jax.lax.tanh_p: jax.numpy.arctanh}
        for equation in jax.make_jaxpr(lambda x: jax.lax.exp(jax.lax.tanh(x)))(y).eqns[::-1]:
            y = inverses[equation.primitive](y)
        return y

    check(case, y=X + 1)


def test_an_edited_program_is_what_runs():
    closed = sunsu.make_jaxpr(lambda x: jnp.sin(x) * X)(X)
    edited = [
        e.replace(primitive=lax.cos_p) if e.primitive is lax.sin_p else e for e in closed.eqns
    ]
    program = closed.jaxpr.replace(eqns=edited)
    [result] = sunsu.jit(lambda x: eval_jaxpr(program, closed.consts, x))(X)
    np.testing.assert_allclose(result, np.cos(X) * X, rtol=1e-6)
    with pytest.raises(TypeError, match="takes 1 arrays"):
        eval_jaxpr(program, closed.consts)


def test_inner_programs_are_found():
    closed = sunsu.make_jaxpr(lambda x: lax.cond(x, jnp.sin, jnp.cos, 1.0))(True)
    found = [[e.primitive for e in inner.eqns] for inner in subjaxprs(closed.jaxpr)]
    assert found == [[lax.cos_p], [lax.sin_p]]


def test_a_linear_map_has_the_same_constants_eagerly_and_traced():
    def count(x):
        _, along = sunsu.linearize(lambda x: 3 * jnp.sin(x) * x, x)
        return len(sunsu.make_jaxpr(along)(x).consts)

    assert count(jnp.float32(1)) == sunsu.jit(count)(jnp.float32(1)) > 0
