"""A module is compiled in parts, which together are the same program."""

import re
import sys

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.runtime import compilation, machine
from sunsu.errors import JaxRuntimeError


@pytest.fixture
def parts(monkeypatch):
    """The level and the text of each part, as four cores would compile them."""
    sunsu.jit(jnp.sin)(jnp.ones(1 << 20))  # The runtime's own code is not among them.
    found, object_code = [], machine.object_code

    def note(text, target, level, seat):
        found.append((level, text))
        return object_code(text, target, level, seat)

    monkeypatch.setenv("SUNSU_CACHE_MB", "0")
    monkeypatch.setattr(machine, "object_code", note)
    for name in ("thread_count", "usable_cores"):
        monkeypatch.setattr(compilation, name, lambda: 4)
    return found


def many_kernels(x, offset):
    functions = jnp.sin, jnp.tanh, jnp.exp, jnp.log1p, jnp.arctan, jnp.cbrt, jnp.sort
    return [f(x[n + offset :]) for n, f in enumerate(functions)]


X = np.random.default_rng(0).uniform(size=100_000).astype("float32")


def test_each_function_is_compiled_once_and_at_its_own_level(parts):
    turn = sys.getswitchinterval()
    results = sunsu.jit(many_kernels, static_argnums=1)(X, 1)
    for got, wanted in zip(results, many_kernels(X, 1), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
    names = [name for _, text in parts for name in re.findall(r"^define .*?(@\w+)", text, re.M)]
    assert len(parts) > 3 and len(names) == len(set(names))
    assert {level for level, _ in parts} == {0, 2}
    assert sys.getswitchinterval() == turn


def test_a_part_that_fails_fails_the_call_and_leaves_nothing_behind(parts, monkeypatch):
    turn, note = sys.getswitchinterval(), machine.object_code
    function = sunsu.jit(many_kernels, static_argnums=1)
    with monkeypatch.context() as patch, pytest.raises(JaxRuntimeError, match="LLVM"):
        patch.setattr(
            machine, "object_code", lambda text, *rest: note(text + "?" * (not parts), *rest)
        )
        function(X, 2)
    assert sys.getswitchinterval() == turn
    np.testing.assert_array_equal(function(X, 2)[-1], np.sort(X[8:]))
