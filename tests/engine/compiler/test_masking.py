"""Masked loads that the processor has no instruction for, beside pages that cannot be read."""

import numpy as np
import pytest
from fuzz import harness

import sunsu.numpy as jnp


def edges(x):
    padded = jnp.pad(x, 1)
    return [padded[2:, 2:] ^ padded[:-2, :-2], jnp.roll(x, (1, -3), (0, 1)) ^ jnp.roll(x, 5, 1)]


@pytest.mark.parametrize("memory", ["starting", "ending"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16"])
@pytest.mark.parametrize("shape", [(3, 37), (97, 131)])
def test_pads_and_rolls_of_narrow_elements_stay_in_their_pages(shape, dtype, memory):
    x = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    harness.check(edges, [x], memory=memory)
