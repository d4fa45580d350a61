"""Callbacks run on every call and in program order, under every transformation."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import debug, lax
from sunsu.errors import JaxRuntimeError
from sunsu.experimental import io_callback

SCALAR = np.float32(0)
X = np.array([1.0, 2.0, 3.0], np.float32)


def test_prints_keep_program_order(run, capsys):
    def step(total, x):
        debug.print("step {} of {name}", x, name="three")
        lax.cond(x == 2, lambda: debug.print("two"), lambda: None)
        return total + x, None

    def program(xs):
        debug.print("start")
        lax.scan(step, 0.0, xs)
        debug.print("{:.1f} {}", xs[0], {"xs": xs[1:]})

    function = run(program)
    function(X), function(X)
    sunsu.effects_barrier()
    lines = ["start", "step 1.0 of three", "step 2.0 of three", "two", "step 3.0 of three"]
    lines.append("1.0 {'xs': Array([2., 3.], dtype=float32)}")
    assert capsys.readouterr().out.splitlines() == lines * 2


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (sunsu.grad, [2, 5, 4, 5]),
        (lambda f: sunsu.grad(sunsu.checkpoint(f)), [2, 5, 4, 5] * 2),
        (lambda f: lambda x: sunsu.vmap(f)(jnp.stack([x, x + 1])), [2, 3, 5, 4, 9, 5]),
    ],
)
def test_effects_in_transformed_loops(run, transform, expected):
    seen = []

    def step(_, y):
        debug.callback(seen.append, y)
        debug.callback(seen.append, 5.0)  # Invariant, but not to be hoisted.
        return y * y

    run(transform(lambda x: lax.fori_loop(0, 2, step, x)))(2.0)
    assert list(map(float, seen)) == expected


def test_io_callback_feeds_a_while_loop(run):
    source = iter([3, 4, 0, 9])

    def step(carry):
        value = io_callback(lambda: next(source), np.int32(0), ordered=True)
        return value, carry[1] + value

    assert run(lambda: lax.while_loop(lambda c: c[0] > 0, step, (1, 0))[1])() == 7
    assert next(source) == 9


def test_programs_that_differ_only_in_their_callback(run):
    def apply(function):
        return run(lambda x: sunsu.pure_callback(function, X, x))(X)

    assert apply(np.negative).tolist() == [-1, -2, -3]
    assert apply(np.square).tolist() == [1, 4, 9]


def test_only_pure_callbacks_are_dropped(run):
    seen = []

    def program(x):
        sunsu.pure_callback(lambda x: seen.append("pure") or x, SCALAR, x)
        io_callback(lambda x: seen.append("io") or x, SCALAR, x)

    run(program)(SCALAR)
    assert seen == ["io"]


@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        ("sequential", [((), ())] * 3),
        ("expand_dims", [((3,), (1,))]),
        ("broadcast_all", [((3,), (3,))]),
    ],
)
def test_vmap_methods(run, method, shapes):
    seen = []

    def add(x, y):
        seen.append((x.shape, y.shape))
        return {"sum": np.add(x, y)}

    def program(x):
        return sunsu.pure_callback(add, {"sum": SCALAR}, x, y=10.0, vmap_method=method)["sum"]

    assert run(sunsu.vmap(program))(X).tolist() == [11, 12, 13]
    assert seen == shapes


def test_an_exception_reaches_the_caller_and_the_function_still_works(run):
    def checked(x):
        if x > 2:
            raise ValueError("too large")
        return x

    function = run(lambda xs: lax.map(lambda x: sunsu.pure_callback(checked, SCALAR, x), xs))
    with pytest.raises(JaxRuntimeError, match="ValueError: too large"):
        function(X)
    assert function(X / 2).tolist() == [0.5, 1, 1.5]


def test_keys_reach_a_callback(run):
    seen = []
    run(lambda key: debug.callback(seen.append, key))(sunsu.random.key(7))
    assert sunsu.random.key_data(seen[0]).tolist() == [0, 7]


def echo(x, **options):
    return io_callback(lambda x: x, SCALAR, x, **options)


ERRORS = [
    (JaxRuntimeError, "dtype", lambda: sunsu.pure_callback(lambda: 1, SCALAR)),
    (JaxRuntimeError, "shape", lambda: sunsu.pure_callback(lambda: X, SCALAR)),
    (ValueError, "64-bit", lambda: sunsu.pure_callback(float, np.float64(0))),
    (ValueError, "JVP", lambda: sunsu.grad(lambda x: sunsu.pure_callback(abs, x, x))(1.0)),
    (
        NotImplementedError,
        "vmap_method",
        lambda: sunsu.vmap(lambda x: sunsu.pure_callback(abs, x, x))(X),
    ),
    (ValueError, "ordered", lambda: sunsu.vmap(lambda x: echo(x, ordered=True))(X)),
    (
        NotImplementedError,
        "lax.map",
        lambda: sunsu.vmap(lambda x: lax.cond(x > 1, echo, abs, x))(X),
    ),
    (ValueError, "f-string", lambda: debug.print("no field", X)),
]


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
