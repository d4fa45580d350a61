"""`jax_debug_nans` and `jax_debug_infs` name the right line, and raise no false alarm."""

import cProfile
import sys

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import grad, jit, lax, random, vmap
from sunsu.engine.debugging.callbacks import io_callback
from sunsu.scipy import special, stats

X = np.array([3.0, 4.0], np.float32)
MODES = {"eager": lambda f: f, "jit": jit, "vmap": lambda f: lambda x: vmap(f)(x[None])}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@pytest.fixture(autouse=True)
def debugging_nans():
    with sunsu.debug_nans(True):
        yield
    assert sys.getprofile() is None


def straight(x):
    y = x - 3.5
    y = jnp.log(y)  # culprit
    return (y * 2).sum()


def inside_a_library(x):
    y = x * 0
    y = sunsu.nn.standardize(y, epsilon=0.0)  # culprit
    return y + 1


def in_a_scan(x):
    def step(carry, t):
        y = jnp.sqrt(carry - t)  # culprit
        return carry, y + 1

    return lax.scan(step, x, jnp.arange(40.0))[1]


def earlier_step_on_a_later_line(x):
    def step(i, state):
        a = state[0] + jnp.sqrt(10.0 - i)
        b = state[1] + jnp.sqrt(5.0 - i)  # culprit
        return a, b

    return lax.fori_loop(0, 20, step, (x, x))


def in_nested_control_flow(x):
    def bad(y):
        return jnp.arcsin(y)  # culprit

    def body(state):
        inner = lax.fori_loop(0, 2, lambda _, y: lax.cond(state[0] == 3, bad, jnp.abs, y), state[1])
        return state[0] + 1, inner * 2

    return lax.while_loop(lambda state: state[0] < 9, body, (0, x))


def in_the_xs(x):
    xs = jnp.log(3.5 - x)  # culprit
    return lax.scan(lambda total, y: (total + y, None), 0.0, xs)[0]


def in_a_gradient(x):
    def loss(y):
        differences = y - x
        distance = jnp.sqrt((differences**2).sum())  # culprit
        return 2 * distance

    return grad(lambda y: loss(y))(x)


def in_lapack(x):
    matrix = -jnp.eye(20) * x[0]
    return jnp.linalg.cholesky(matrix).sum()  # culprit


def in_other_dtypes(x):
    y = (x * 0).astype(jnp.bfloat16)
    y = y / y  # culprit
    return y.astype(jnp.complex64) * 1j


@every_mode
@pytest.mark.parametrize(
    "function",
    [
        straight, inside_a_library, in_a_scan, earlier_step_on_a_later_line, in_the_xs,
        in_nested_control_flow, in_a_gradient, in_lapack, in_other_dtypes,
    ],
)  # fmt: skip
def test_the_line_that_made_the_first_nan_is_named(function, mode, culprit):
    with pytest.raises(FloatingPointError, match=culprit(function) + r"invalid value \(nan\)"):
        mode(function)(jnp.asarray(X))
    with sunsu.debug_nans(False):
        assert any(
            np.isnan(each).any() for each in sunsu.tree.leaves(mode(function)(jnp.asarray(X)))
        )


def test_the_step_is_named_on_the_fast_path_and_with_donation():
    compiled = jit(lambda x: in_a_scan(x)[-1], donate_argnums=0)
    for _ in range(4):
        compiled(jnp.asarray(X + 40))
    with pytest.raises(FloatingPointError, match=r"sqrt\(float32\[2\]\), after 4 steps"):
        compiled(jnp.asarray(X))


def test_a_nan_that_was_masked_is_not_blamed_under_jit(culprit):
    def function(x):
        y = jnp.where(x > 3.5, jnp.log(x - 3.5), 0)
        return y / y  # culprit

    with pytest.raises(FloatingPointError, match=culprit(function)):
        jit(function)(X)


@every_mode
@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.sinc(x * 0),
        lambda x: jnp.nanmean(np.array([1, np.nan], np.float32)) + x,
        lambda x: special.xlogy(x * 0, x * 0) + special.entr(x - 3),
        lambda x: stats.gamma.pdf(-x, 2.0),
        lambda x: grad(lambda y: sunsu.nn.softplus(100 * y).sum())(x),
        lambda x: random.gamma(random.key(0), x),
    ],
)
def test_what_a_library_function_masks_is_no_alarm(function, mode):
    with sunsu.debug_nans(False):
        expected = mode(function)(X)
    np.testing.assert_array_equal(mode(function)(X), expected)


@pytest.mark.parametrize("mode", [MODES["eager"], jit])
def test_infinities_are_a_setting_of_their_own(mode, culprit):
    def function(x):
        y = jnp.exp(x * 25)  # culprit
        return y + 1

    assert jnp.isinf(mode(function)(X)).any()
    match = culprit(function) + r"invalid value \(inf\)"
    for nans in (False, True):
        with (
            sunsu.debug_infs(),
            sunsu.debug_nans(nans),
            pytest.raises(FloatingPointError, match=match),
        ):
            mode(function)(X)


def test_a_nan_from_outside_is_said_to_be_one():
    data = jnp.asarray([1, np.nan])
    with pytest.raises(FloatingPointError, match="operand held it already"):
        data + 1
    with pytest.raises(FloatingPointError, match=r"float32\[2\] input of a compiled call"):
        jit(lambda x: x + 1)(data)


@pytest.mark.parametrize("effect", [sunsu.debug.callback, lambda f, x: io_callback(f, None, x)])
def test_effects_happen_once(effect, culprit):
    seen = []

    def step(_, x):
        effect(seen.append, x)
        return jnp.log(x)  # culprit

    with pytest.raises(FloatingPointError, match=culprit(step)):
        jit(lambda x: lax.fori_loop(0, 5, step, x))(3.0)
    assert len(seen) == 5


def test_a_profiler_keeps_its_hook(culprit):
    with cProfile.Profile():
        hook = sys.getprofile()
        with pytest.raises(FloatingPointError, match=culprit(straight)):
            straight(X)
        assert sys.getprofile() is hook


def test_the_line_is_named_on_a_device_and_not_where_a_collective_spreads_it():
    code = """
        def body(x):
            y = sunsu.checkpoint(jnp.log)(x)
            return sunsu.lax.psum(y, "i")
        print(body.__code__.co_firstlineno + 1, sunsu.pmap(body, "i")(jnp.ones(2)))
        try:
            sunsu.pmap(body, "i")(jnp.array([1.0, -1.0]))
        except FloatingPointError as error:
            print(error)
    """
    clean, error = output_of(code, JAX_DEBUG_NANS=1, JAX_NUM_CPU_DEVICES=2).splitlines()
    assert error.startswith(f"<string>:{clean.split()[0]}: invalid value (nan) encountered in log")
