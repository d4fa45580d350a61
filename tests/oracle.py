"""Runs one case under Sunsu and under real JAX, and compares values, dtypes and weak types.

A case is a Python expression over `jax`, `jnp`, `lax`, `np` and some named inputs:

    check("jnp.take(x, i, mode='wrap')", x=np.arange(5.0), i=np.array([7, -1]))

It is evaluated once with those names bound to JAX, and then with them bound to Sunsu, eagerly and
compiled. The inputs that it mentions become arrays of each library, and are traced when compiling.
"""

import contextlib
import functools
import importlib
import random
import re
import warnings
from types import ModuleType

import jax
import numpy as np
import pytest

import sunsu
from sunsu.engine.base import settings

_MODULES = {"jnp": "numpy", "lax": "lax", "jsp": "scipy"}
_TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float64": 1e-11, "complex128": 1e-11}
_ACCIDENT = re.compile("module .* has no attribute|values to unpack|zip\\(\\) argument|NoneType")


def _function(case, library: ModuleType, inputs):
    """The case as a function of its array inputs, and those inputs."""
    if callable(case):
        scope, used = {}, list(inputs)
        function = functools.partial(case, library)
    else:
        code = compile(case, case, "eval")
        names = _names(code)
        scope = {"jax": library, "np": np}
        for alias, module in _MODULES.items():
            if alias in names:
                scope[alias] = importlib.import_module(f"{library.__name__}.{module}")
        used = [name for name in inputs if name in names]

        def function(**arrays):
            return eval(code, scope | arrays)

    asarray = importlib.import_module(f"{library.__name__}.numpy").asarray
    return function, {name: asarray(inputs[name]) for name in used}


def _names(code):
    nested = (_names(each) for each in code.co_consts if hasattr(each, "co_names"))
    return set(code.co_names).union(*nested)


def assert_same(got, want, tolerance=None, weak=True, where="result"):
    """Compare a result of Sunsu's with one of JAX's. Integers and bools must match exactly."""
    if isinstance(want, dict):
        assert got.keys() == want.keys(), where
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, tuple | list):
        assert isinstance(got, tuple if isinstance(want, tuple) else list), f"{where}: {got!r}"
        assert len(got) == len(want), f"{where} has {len(got)} items, not {len(want)}"
        for position, pair in enumerate(zip(got, want)):
            assert_same(*pair, tolerance, weak, f"{where}[{position}]")
    elif isinstance(want, jax.Array):
        _assert_same_array(got, want, tolerance, weak, where)
    else:
        np.testing.assert_array_equal(got, want, err_msg=where)


def _assert_same_array(got, want, tolerance, weak, where):
    assert hasattr(got, "weak_type"), f"{where} is {got!r}, not an array"
    weak = weak and want.dtype != bool  # JAX has weak bools, which promote like any other.
    described = [
        (x.shape, str(x.dtype), weak and getattr(x, "weak_type", False)) for x in (got, want)
    ]
    assert described[0] == described[1], f"{where} is {described[0]}, JAX gives {described[1]}"
    if jax.dtypes.issubdtype(want.dtype, jax.dtypes.prng_key):
        got, want = got.buffer.reshape(*got.shape, 1).view(np.uint32), jax.random.key_data(want)
    if not jax.dtypes.issubdtype(want.dtype, np.inexact):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(want), err_msg=where)
        return
    if tolerance is None:
        tolerance = _TOLERANCES.get(want.dtype.name, 1e-5)
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    got, want = np.asarray(got).astype(wide), np.asarray(want).astype(wide)
    # An absolute tolerance would accept anything for a small result, so it shrinks with the result.
    # One that is nothing but rounding error has no size to go by.
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    scale = min(1.0, largest) if largest > tolerance else 0.1
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=where)


@contextlib.contextmanager
def _precision(x64):
    with jax.enable_x64(x64), settings.override("jax_enable_x64", x64):
        yield


def check(case, /, *, compiled=True, tolerance=None, weak=True, x64=False, **inputs):
    """Assert that Sunsu gives JAX's result for a case, eagerly and, unless told not to, compiled.

    `case` is an expression, or a function `(library, **inputs)` that gets `jax` or `sunsu`.
    """
    with _precision(x64):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function, arrays = _function(case, jax, inputs)
            want = function(**arrays)
        function, arrays = _function(case, sunsu, inputs)
        assert_same(function(**arrays), want, tolerance, weak, "the eager result")
        if compiled:
            assert_same(sunsu.jit(function)(**arrays), want, tolerance, weak, "the compiled result")


def check_error(case, /, **inputs):
    """Assert that JAX refuses a case, and that Sunsu raises the same class of exception."""
    function, arrays = _function(case, jax, inputs)
    with pytest.raises(Exception) as theirs:
        function(**arrays)
    assert theirs.type not in (NameError, SyntaxError), f"the case is mistyped: {theirs.value!r}"
    function, arrays = _function(case, sunsu, inputs)
    with pytest.raises(Exception) as ours:
        function(**arrays)
    assert not _ACCIDENT.search(str(ours.value)), f"raised by accident: {ours.value!r}"
    classes = [each.__name__ for each in ours.type.__mro__]
    assert theirs.type.__name__ in classes, f"raised {ours.value!r}, JAX {theirs.value!r}"


def sample(cases, count, seed=0):
    """Parameters for pytest: `count` of the cases run by default, and the rest as `exhaustive`."""
    cases = list(cases)
    chosen = set(random.Random(seed).sample(range(len(cases)), min(count, len(cases))))
    return [
        pytest.param(case, marks=() if position in chosen else pytest.mark.exhaustive)
        for position, case in enumerate(cases)
    ]
