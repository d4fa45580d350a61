"""Loops and branches: results and types against JAX, errors, caching, and the cost of gradients."""

import functools
import gc
import types
import weakref

import jax
import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.transforms.functions import flatten_arguments, stage_function

OURS = types.SimpleNamespace(root=sunsu, lax=lax, np=jnp)
THEIRS = types.SimpleNamespace(root=jax, lax=jax.lax, np=jax.numpy)
X = np.array([0.5, -1.0, 2.0, 3.0, 0.25], np.float32)


def guarded_root(m, weight, x):
    return m.lax.cond(x > 0, lambda: weight * m.np.sqrt(x), lambda: weight * x)


def counted_sum(m, x):
    return m.lax.fori_loop(0, 4, lambda i, total: total * 2 + x[i] * i, 0.0)


def skewed_loop(m, w):
    """A custom_vjp that is deliberately wrong shows that its rule, not its body, was used."""
    product = m.root.custom_vjp(lambda a, b: a * b)
    product.defvjp(lambda a, b: (a * b, (a, b)), lambda ab, g: (3 * g * ab[1], 5 * g * ab[0]))

    @m.root.checkpoint
    def step(c, x):
        return m.lax.cond(x > 0, lambda: product(w, c), lambda: m.np.sin(c * w)), c

    return m.lax.scan(step, 1.0, X)[1].sum()


def recurrence(m, w):
    return m.lax.fori_loop(1, 5, lambda i, v: v.at[i].set(m.np.sin(v[i - 1]) * w), w * X).sum()


CASES = {
    "custom rule in a loop": lambda m: m.root.vmap(m.root.grad(lambda w: skewed_loop(m, w)))(X),
    "updates in a loop": lambda m: m.root.grad(lambda w: recurrence(m, w))(X[0]),
    "tangent arrives late": lambda m: m.root.grad(
        lambda w: m.lax.scan(lambda c, x: ((*c[1:], w * x), None), (0.0, 0.0, 1.0), X)[0][0]
    )(X[0]),
    "complex carry": lambda m: m.root.grad(
        lambda w: abs(m.lax.scan(lambda c, x: (c * w * 1j + x, None), 0j, X)[0])
    )(X[0]),
    "weak carry is promoted": lambda m: m.lax.scan(lambda c, x: (c + x, c), 0, X),
    "weak carry stays weak": lambda m: m.lax.scan(lambda c, _: (c + 1, c), 0, length=3),
    "reverse": lambda m: m.lax.scan(lambda c, x: (c * x, {"c": c}), 1.0, X, reverse=True, unroll=2),
    "no steps": lambda m: m.lax.scan(lambda c, x: (c + x.sum(), x), X[0], np.ones((0, 2))),
    "swapped carry": lambda m: m.lax.scan(lambda c, _: (c[::-1], None), (X, -X), length=3),
    "while": lambda m: m.lax.while_loop(lambda c: c[0] < 9, lambda c: (c[0] * 1.5, c[1]), (1, X)),
    "fori": lambda m: m.lax.fori_loop(1, 4, lambda i, c: c.at[i].add(c[i - 1]), m.np.asarray(X)),
    "fori backwards bounds": lambda m: m.lax.fori_loop(3, 1, lambda i, c: c + i, 7),
    "fori narrow bound": lambda m: m.lax.fori_loop(0, np.int8(3), lambda i, c: c + i, np.int8(1)),
    "fori mapped bound": lambda m: m.root.vmap(
        lambda n: m.lax.fori_loop(0, n, lambda i, c: c + i * X, X)
    )(np.arange(4)),
    "cond on a float": lambda m: m.lax.cond(0.5, lambda x: x + 1, lambda x: x - 1, X),
    "cond with an operand each": lambda m: m.lax.cond(X[0] > 0, (X, X), sum, X + 1, m.np.negative),
    "cond keyword": lambda m: m.lax.cond(False, lambda _: X[0], lambda _: 2.0, operand=None),
    "switch clamps": lambda m: m.root.vmap(
        lambda i: m.lax.switch(i, [m.np.sin, m.np.cos, m.np.negative], X)
    )(np.array([-3, 0, 1, 2, 9])),
    "switch unsigned": lambda m: m.lax.switch(np.uint32(2**31 - 1), [lambda: 1, lambda: 2]),
    "map": lambda m: m.lax.map(lambda x: (x["a"] * 2, X[0]), {"a": X}),
    "map in batches": lambda m: m.lax.map(lambda x: (x * X, X[0]), X, batch_size=2),
    "associative": lambda m: m.lax.associative_scan(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (X, X + 1), reverse=True
    ),
    "untaken branch leaks no NaN": lambda m: m.root.grad(
        lambda w, x: m.root.vmap(lambda x: guarded_root(m, w, x))(x).sum(), (0, 1)
    )(X[0], X),
    "linearized while": lambda m: m.root.linearize(
        lambda x: m.lax.while_loop(lambda c: c < 50, lambda c: c * x, x), X[2]
    )[1](X[0]),
    "hessian": lambda m: m.root.hessian(lambda x: counted_sum(m, x**3))(X),
}


@functools.cache
def from_jax(name):
    return jax.tree.leaves(jax.jit(lambda: CASES[name](THEIRS))())


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax(name, run):
    ours, theirs = sunsu.tree.leaves(run(lambda: CASES[name](OURS))()), from_jax(name)
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    for found, expected in zip(ours, theirs):
        np.testing.assert_allclose(found, expected, rtol=1e-5, equal_nan=False)


def test_transposing_a_loop_that_has_a_counter(run):
    pull_back = run(lambda x: sunsu.linear_transpose(lambda x: counted_sum(OURS, x), x)(1.0)[0])
    np.testing.assert_allclose(pull_back(X), [0, 4, 4, 3, 0])


def test_python_control_flow_works_with_jit_disabled():
    with sunsu.disable_jit():
        total, ys = lax.scan(lambda c, x: (c + x if x > 0 else c, float(x)), 0.0, X, reverse=True)
        assert total == 5.75 and ys.tolist() == X.tolist()
        assert lax.fori_loop(0, 4, lambda i, c: c + [1, 2, 3, 4][i], 0) == 10
        assert lax.cond(True, lambda: 1, lambda: 1 / 0) == 1
        doubled = sunsu.vmap(lambda x: lax.while_loop(lambda c: c < 4, lambda c: c * 2, x))
        assert doubled(np.array([1, 3])).tolist() == [4, 6]


ERRORS = [
    (TypeError, r"carry\['b'\] is float32\[5\] in the one and float32\[\]",
     lambda: lax.scan(lambda c, _: (c | {"b": c["b"][0]}, None), {"a": 1, "b": X}, length=1)),
    (TypeError, "carry is int32.* float32",
     lambda: lax.fori_loop(0, 2, lambda i, c: c / 2, np.int32(1))),
    (TypeError, "same pytree structure", lambda: lax.while_loop(lambda c: True, list, (1, 2))),
    (TypeError, "must be a pair", lambda: lax.scan(lambda c, x: c, 0.0, X)),
    (ValueError, "different leading axis", lambda: lax.scan(lambda c, x: (c, x), 0, X, length=3)),
    (ValueError, r"no leading axis: xs\[0\]", lambda: lax.scan(lambda c, x: (c, x), 0, [1, 2])),
    (ValueError, "`length` not provided", lambda: lax.scan(lambda c, x: (c, x), 0)),
    (ValueError, "negative", lambda: lax.scan(lambda c, x: (c, x), 0, length=-1)),
    (TypeError, "boolean scalar", lambda: lax.while_loop(lambda c: c > 0, abs, X)),
    (TypeError, "must be a scalar", lambda: lax.cond(X > 0, abs, abs, 1)),
    (TypeError, "output is float32.* int32", lambda: lax.cond(True, lambda: 1, lambda: 1.0)),
    (TypeError, "an integer", lambda: lax.switch(0.0, [abs, abs], 1)),
    (TypeError, "equal types", lambda: lax.fori_loop(0, 2.0, lambda i, c: c, 0)),
    (ValueError, "Reverse-mode.*lax.scan",
     lambda: sunsu.grad(lambda x: lax.while_loop(lambda c: c < 9, lambda c: c * x, x))(2.0)),
]  # fmt: skip


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_body_is_traced_once_and_is_not_kept_alive():
    traces = []

    def step(carry, x):
        traces.append(None)
        return carry + x, None

    assert [float(lax.scan(step, 0.0, X[:size])[0]) for size in (1, 2, 1)] == [0.5, -0.5, 0.5]
    assert len(traces) == 1
    reference = weakref.ref(step)
    del step
    gc.collect()
    assert reference() is None


def loop_equations(function, *args):
    """The equations of a function's program that are inside a loop, and the loops themselves."""
    arrays, tree = flatten_arguments(function, args, {}, "test")
    program = stage_function(function, tree, [x.type for x in arrays], "test").program

    def walk(program, inside):
        for equation in program.equations:
            looping = inside or equation.primitive.name == "scan"
            if looping:
                yield equation
            for inner in equation.programs():
                yield from walk(inner, looping)

    return list(walk(program, False))


def reads(i, total, table):
    return total + jnp.sin(table[i] * total)


STEPS = {
    "read": reads,
    "read in a branch": lambda i, c, table: lax.cond(i > 1, reads, lambda *_: c, i, c, table),
    "read in a loop": lambda i, c, table: lax.fori_loop(
        0, 2, lambda j, c: reads(i + j, c, table), c
    ),
    "invariant": lambda i, total, table: total * jnp.sum(jnp.exp(table) * total),
}


@pytest.mark.parametrize("name", STEPS)
def test_gradients_store_nothing_large_per_step(name):
    def loss(table):
        def step(i, carry):
            return STEPS[name](i, *carry), carry[1]

        return lax.fori_loop(0, 7, step, (0.1, table))[0]

    equations = loop_equations(sunsu.grad(loss), np.zeros(1000, np.float32))
    assert max(var.type.size for each in equations for var in each.outputs) == 1000


def test_inner_loops_and_branches_add_to_the_running_cotangent():
    def loss(table):
        def step(i, total):
            total = STEPS["read in a branch"](i, total, table)
            return STEPS["read in a loop"](i, total, table)

        return lax.fori_loop(0, 7, step, 0.1)

    large = [
        each.primitive.name
        for each in loop_equations(sunsu.grad(loss), np.zeros(1000, np.float32))
        if any(var.type.size == 1000 for var in each.outputs)
    ]
    # The compiler makes each `add` of a scatter into zeros one update in place.
    assert large.count("add") == large.count("scatter") == large.count("broadcast") == 2


@pytest.mark.parametrize(("index", "wanted"), [(-3, 1), (1, 2), (9, 2)])
def test_a_known_branch_is_taken_inside_a_trace_while_jit_is_disabled(index, wanted):
    def choose():
        return lax.switch(np.int32(index), [lambda: jnp.zeros(1), lambda: jnp.zeros(2)])

    with sunsu.disable_jit():
        assert sunsu.eval_shape(choose).shape == (wanted,)
