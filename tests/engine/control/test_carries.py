"""Long carries whose parts are shifted: the right parts are affected, and found in linear time."""

import numpy as np
import pytest
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import StagingTrace


def shift(line):
    return [line[0], *(jnp.sin(x) for x in line[:-1])]


STEPS = {
    "plain": shift,
    "custom rule": lambda line: [line[0] * 2, *map(sunsu.nn.relu, line[:-1])],
    "checkpoint": sunsu.checkpoint(shift),
    "cond": lambda line: lax.cond(line[0] > 9, shift, shift, line),
    "scan": lambda line: lax.scan(lambda line, _: (shift(line), None), line, length=1)[0],
}


def scanned(step, line, count):
    return lax.scan(lambda line, _: (step(line), None), line, length=count)[0]


def repeated(step, line, count):
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (0, line))[1]


def unrolled(step, line, count):
    for _ in range(count):
        line = step(line)
    return line


USES = {
    "grad of scan": (scanned, sunsu.grad),
    "vmap of scan": (scanned, lambda f: lambda x: sunsu.vmap(f)(jnp.stack([x, 2 * x]))),
    "linearize of while": (repeated, lambda f: lambda x: sunsu.linearize(f, x)[1](x)),
    "vmap of while": (repeated, lambda f: lambda x: sunsu.vmap(f)(jnp.stack([x, 2 * x]))),
}


def delayed(loop, step, size):
    return lambda x: loop(STEPS[step], [x, *[np.float32(1)] * size], size + 1)[-1]


@pytest.mark.parametrize("case", sample([(use, step) for use in USES for step in STEPS], 4))
def test_the_work_is_linear_in_the_leaves(case, monkeypatch):
    (loop, transform), step = USES[case[0]], case[1]
    recorded, record = [], StagingTrace.record
    monkeypatch.setattr(StagingTrace, "record", lambda *x: recorded.append(1) or record(*x))

    def work(size):
        recorded.clear()
        sunsu.jit(transform(delayed(loop, step, size))).lower(np.float32(0.5))
        return len(recorded)

    assert work(40) < 5 * work(10)
    with sunsu.disable_jit():
        expected = transform(delayed(unrolled, step, 6))(np.float32(0.5))
    found = transform(delayed(loop, step, 6))(np.float32(0.5))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_long_carry_is_affected_no_further_than_a_value_flows():
    def step(line, _):
        moved = shift(line)
        moved[7] = lax.stop_gradient(moved[7])
        moved[8] = sunsu.pure_callback(np.sqrt, moved[8], line[7])  # It has no derivative.
        return moved, None

    def slopes(x):
        return lax.scan(step, [x, *[np.float32(1)] * 9], length=12)[0]

    found = sunsu.jvp(slopes, (np.float32(0.5),), (np.float32(1),))[1]
    assert [bool(each) for each in found] == [True] * 7 + [False] * 3
