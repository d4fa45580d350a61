"""`call_if` has no result for the table to compare, so these tests watch the calls it makes."""

import numpy as np
import pytest

import sunsu
from sunsu.engine.primitives.checks import call_if

pytestmark = pytest.mark.parametrize("wrap", [lambda f: f, sunsu.jit], ids=["eager", "compiled"])


def watcher():
    """A function of a flag and a value, and the values that it has handed to Python."""
    seen = []

    def function(flag, x):
        call_if(flag, x, function=lambda x: seen.append(x.tolist()))
        return x * x

    return function, seen


def test_python_is_called_only_when_the_flag_is_set(wrap):
    function, seen = watcher()
    wrapped = wrap(function)
    for flag, x in [(True, 1.0), (False, 2.0), (True, 3.0)]:
        wrapped(flag, x)
    assert seen == [1, 3]


def test_a_derivative_calls_once(wrap):
    function, seen = watcher()
    assert wrap(sunsu.grad(function, 1))(True, 3.0) == 6
    assert seen == [3]


def test_vmap_calls_once_if_any_example_asks(wrap):
    function, seen = watcher()
    mapped = wrap(sunsu.vmap(function))
    mapped(np.array([False, False]), np.array([1.0, 2.0]))
    mapped(np.array([False, True]), np.array([3.0, 4.0]))
    assert seen == [[3, 4]]
