"""Eager draws give the bits of compiled ones, whichever kernel they are cut from."""

import numpy as np
import pytest

import sunsu
from sunsu import random
from sunsu.random import entry
from sunsu.random.prefixes import Draws


def test_a_length_is_compiled_only_once_it_pays():
    key = random.key(1)
    draws = Draws(lambda length: sunsu.jit(lambda key: random.bits(key, (length,))))
    whole = np.asarray(sunsu.jit(lambda key: random.bits(key, (5000,)))(key))

    def lengths_after(shape, calls=1):
        draw = draws.cut_to(shape)
        with sunsu.guards.mode("off"):
            for _ in range(calls):
                drawn = draw(key)
        np.testing.assert_array_equal(drawn, whole[: drawn.size].reshape(shape), strict=True)
        return sorted(draws.made)

    assert lengths_after((3,)) == lengths_after((20, 10)) == lengths_after((4096,)) == [4096]
    assert lengths_after((5000,)) == [4096, 2**14]
    assert lengths_after((), calls=40) == [16, 4096, 2**14]
    assert draws.cut_to((2**20 + 1,)) is None


@pytest.mark.parametrize("make", [random.key, random.PRNGKey])
@pytest.mark.parametrize("impl", ["threefry2x32", "philox4x32", "unsafe_rbg"])
def test_new_keys_are_the_same_before_and_after_compiling(monkeypatch, make, impl):
    def derived(calls):
        monkeypatch.setattr(entry, "_uncompiled_calls", {"split": calls, "fold_in": calls})
        keys = random.split(make(7), (3, 2)), random.fold_in(make(7), 2**32 - 1)
        return [(each.type, random.key_data(each).tolist()) for each in keys]

    with sunsu.default_prng_impl(impl):
        assert derived(0) == derived(1)
