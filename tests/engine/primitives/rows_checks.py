"""The rows for primitives that watch a computation: checks and progress bars."""

import io

import numpy as np
from engine.primitives.rows import FLOATS, REALS, SHAPES, Operand, Row, each, together

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.debugging.checks import PASSED
from sunsu.engine.debugging.progress import progress
from sunsu.engine.primitives.checks import call_if, check_index
from sunsu.experimental import checkify

REAL = FLOATS[:2]


def guarded_square(x):
    large = jnp.sum(x > 2, dtype="int32")
    checkify.check(large == 0, "{} are too large", large)
    checkify.check(jnp.all(x > 0), "some are not positive")
    return x * x


def with_outcome(function, errors=checkify.user_checks):
    """The result, the number of the first check that failed, and the values for the messages."""

    def run(x):
        error, result = checkify.checkify(function, errors)(x)
        return [result, *sunsu.tree.leaves(error)]

    return run


def numpy_guarded_square(x):
    large = np.sum(x > 2)
    return [x * x, 0 if large else PASSED if np.all(x > 0) else 1, large]


def numpy_first_failure(xs):
    """The earliest check that any example fails, with the values of the first to fail it."""
    counts = [np.sum(x > 2) for x in xs]
    return [*numpy_guarded_square(xs)[:2], next(filter(None, counts), 0)]


def guarded_root(x):
    checkify.check(jnp.all(x < 2), "some are too large")
    return jnp.sqrt(x)


def numpy_guarded_root(x):
    return [np.sqrt(x), 0 if np.any(x >= 2) else 1 if np.any(x < 0) else PASSED]


def ignored(x):
    checkify.debug_check(jnp.all(x > 0), "{} is not positive", x)
    return x * x


def expect_a_positive(x):
    assert np.any(x > 0)


def reported(x):
    call_if(jnp.any(x > 0), x, function=expect_a_positive)
    return x * x


def bounded(x, index):
    check_index(index, 0, len(x))
    return x[index]


@progress(file=io.StringIO())
def step_with_a_bar(carry, x):
    return carry + x, carry * x


def numpy_steps(start, xs):
    carries = np.cumsum([start, *xs], axis=0)
    return [carries[-1], carries[:-1] * xs]


ROWS = [
    Row("check", with_outcome(guarded_square), numpy_guarded_square, each(*SHAPES), REALS),
    Row(
        "check mapped",
        with_outcome(sunsu.vmap(guarded_square)),
        numpy_first_failure,
        each((0, 3), (3, 0), (1,), (67,), (5, 19)),
        REALS,
    ),
    Row(
        "check nan",
        with_outcome(guarded_root, checkify.user_checks | checkify.nan_checks),
        numpy_guarded_root,
        each(*SHAPES, high=1) + each((67,), low=0.5, high=1) + each((67,)),
        FLOATS,
        wrt=(),  # A NaN has no slope.
    ),
    Row("check debug", ignored, np.square, each(*SHAPES), REALS),
    Row("call_if", reported, np.square, each(*SHAPES) + each((67,), high=-1), REAL),
    Row(
        "call_if bounds",
        bounded,
        lambda x, index: x[index],
        [
            [Operand(shape), Operand(count, -shape[0], shape[0] - 1, "int32")]
            for shape, count in [((3,), (0,)), ((1,), ()), ((3, 0), (1,)), ((5, 19), (67,))]
        ],
        REALS,
    ),
    Row(
        "progress",
        lambda start, xs: list(lax.scan(step_with_a_bar, start, xs)),
        numpy_steps,
        together([(), (0,)], [(), (1,)], [(19,), (5, 19)], low=-1, high=1),
        REAL,
    ),
]
