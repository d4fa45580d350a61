"""Long operations are shared in a few widths, which changes no lane's bits."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random
from sunsu.engine.compiler.generate import generate
from sunsu.engine.core import stage, type_of
from sunsu.engine.runtime.machine import host_target


def test_draws_of_any_short_shape_share_a_few_ciphers():
    def draws(key):
        keys = random.split(key, 6)
        shapes = (2, 3, 8, 20, 40, 64)
        return [random.bits(own, (size,)) for own, size in zip(keys, shapes)]

    program = stage(draws, [type_of(random.key(0))]).program
    bodies = [each.body for each in generate(program, host_target()).module.definitions]
    assert 0 < sum("call <" in body and "@llvm.fshl" in body for body in bodies) <= 3
    for found, expected in zip(sunsu.jit(draws)(random.key(0)), draws(random.key(0)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_a_shared_function_gives_each_lane_the_same_bits_at_any_width(dtype):
    def pieces(x):
        return [jnp.sin(x[:size]) ** x[-size:] for size in (2, 3, 33, 64)]

    x = jnp.array(np.random.default_rng(0).uniform(1, 2, 64)).astype(dtype)
    one_by_one = sunsu.jit(lambda *xs: lax.map(lambda xy: jnp.sin(xy[0]) ** xy[1], xs))
    for found in sunsu.jit(pieces)(x):
        np.testing.assert_array_equal(found, one_by_one(x[: found.size], x[-found.size :]))
