"""Convolutions of dilated inputs, by phases, against the same input with its zeros written out."""

import math

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.compiler.rewrite.simplify import simplify
from sunsu.engine.core import stage


def digits(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def convolved(x, kernel, strides, padding, dilations, gaps, groups=1):
    spatial = "HWD"[: x.ndim - 2]
    layout = f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    return lax.conv_general_dilated(x, kernel, strides, padding, dilations, gaps, layout, groups)


def with_zeros(x, kernel, strides, padding, dilations, gaps, groups=1):
    config = [(0, 0, 0), *((*pair, d - 1) for pair, d in zip(padding, dilations)), (0, 0, 0)]
    x = lax.pad(x, jnp.zeros((), x.dtype), config)
    return convolved(x, kernel, strides, "VALID", None, gaps, groups)


def with_gradients(convolve, *options):
    def run(x, kernel):
        y, pull = sunsu.vjp(lambda *pair: convolve(*pair, *options), x, kernel)
        return y, *pull(jnp.asarray(digits(*y.shape, dtype=y.dtype)))

    return run


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.choice([1, 1, 2, 2, 3]), int(rng.choice([1, 1, 3]))

    def draw(*choices):
        return tuple(map(int, rng.choice(choices, rank)))

    strides, dilations, gaps = draw(1, 1, 1, 2, 3), draw(1, 2, 2, 3, 4, 6), draw(1, 1, 1, 2, 3)
    padding = tuple(zip(draw(-1, 0, 1, 2, 7), draw(-1, 0, 3, 5)))
    inputs, outputs = map(int, rng.choice([1, 2, 5], 2))
    x, kernel = (
        (2, *draw(2, 3, 7), groups * inputs),
        (*draw(1, 2, 3, 4, 7), inputs, groups * outputs),
    )
    return x, kernel, (strides, padding, dilations, gaps, groups)


CASES = {
    "one run": ((2, 9, 7, 6), (4, 4, 6, 5), ((1, 1), ((2, 2),) * 2, (2, 2), (1, 1))),
    "four runs": ((2, 9, 7, 6), (3, 3, 6, 17), ((1, 1), ((2, 1),) * 2, (2, 2), (1, 1))),
    "phases without taps": ((2, 5, 6, 4), (1, 2, 4, 8), ((1, 1), ((0, 1), (2, 0)), (2, 3), (1, 1))),
    "stride 16": ((2, 21, 9), (37, 9, 3), ((1,), ((20, 31),), (16,), (1,))),
    "strided": ((2, 150, 3), (37, 3, 9), ((16,), ((5, 9),), (1,), (1,))),
    "depthwise": ((1, 6, 7, 12), (4, 3, 1, 12), ((1, 1), ((2, 2),) * 2, (2, 2), (1, 1), 12)),
    "resampling": ((1, 40, 2), (11, 2, 2), ((3,), ((4, 6),), (5,), (2,))),
    "too many runs": ((1, 4, 4, 1), (7, 7, 1, 2), ((1, 1), ((6, 6),) * 2, (7, 7), (2, 2))),
}


def check(x, kernel, options, dtype=np.float32, compiled=True):
    operands = digits(*x, dtype=dtype), digits(*kernel, dtype=dtype)
    expected, run = (
        with_gradients(with_zeros, *options)(*operands),
        with_gradients(convolved, *options),
    )
    for results in (run(*operands), *([sunsu.jit(run)(*operands)] if compiled else [])):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_phases_give_what_written_zeros_give(name):
    check(*CASES[name])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.complex64])
def test_phases_in_other_dtypes(dtype):
    check((1, 5, 2), (3, 2, 2), ((1,), ((2, 1),), (2,), (1,)), dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_random_geometries(seed):
    check(*random_case(seed))


@pytest.mark.parametrize("name", ["one run", "four runs", "stride 16", "strided"])
def test_no_inserted_zero_is_multiplied(name):
    x, kernel, options = CASES[name]
    types = [jnp.zeros(each).type for each in (x, kernel)]
    program = simplify(stage(with_gradients(convolved, *options), types).program)
    dots = [each for each in program.equations if each.primitive.name == "dot"]
    depths = (math.prod(e.inputs[0].shape[a] for a in e.params["contracting"][0]) for e in dots)
    done = sum(each.outputs[0].type.size * depth for each, depth in zip(dots, depths))
    needed = 3 * math.prod(x[:-1]) * math.prod(kernel) / math.prod(options[0])
    assert done < 1.3 * needed


def test_a_nan_reaches_only_the_results_whose_taps_meet_it():
    x = np.ones((1, 9, 1), np.float32)
    x[0, 4] = np.nan
    options = (1,), ((2, 2),), (2,), (1,)
    result = sunsu.jit(lambda x, kernel: convolved(x, kernel, *options))(x, np.ones((3, 1, 1)))
    assert np.flatnonzero(np.isnan(result)).tolist() == [8, 9, 10]
