"""Runs small programs that have no source file, and checks the warnings that they give.

A file of cases has a `# case: name` line before each program. A line that ends in a comment such as
`# expect: KeyReuseWarning` must be named by a warning of that class, and no other class may appear.
"""

import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import sunsu
from sunsu.guards import PurityWarning

_FOLDER = Path(__file__).parent / "engine" / "guards"
_numbers = itertools.count()


def cases_in(name):
    """The programs in a file in `guards/`, as pytest parameters."""
    _, *parts = re.split(r"^# case: (.+)\n", (_FOLDER / name).read_text(), flags=re.M)
    return [pytest.param(text, id=title) for title, text in zip(parts[::2], parts[1::2])]


def library(source):
    """The namespace of code that appears to be in an installed package."""
    return execute(source, f"/env/site-packages/library_{next(_numbers)}.py")


def execute(source, file=None):
    """Run a program, and return its globals."""
    names = {name: getattr(sunsu, name) for name in ("jit", "grad", "vmap", "lax", "random")}
    names |= {"jax": sunsu, "jnp": sunsu.numpy, "np": np, "library": library, "__name__": "case"}
    exec(compile(source, file or f"<case {next(_numbers)}>", "exec"), names)
    return names


def warnings_of(source):
    """The purity warnings that a program gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        execute(source)
    return [each.message for each in caught if issubclass(each.category, PurityWarning)]


def check(source):
    given = warnings_of(source)
    marks = [re.search(r"# expect: (\w+)", line) for line in source.splitlines()]
    expected = {number: mark[1] for number, mark in enumerate(marks, 1) if mark}
    assert {type(each).__name__ for each in given} == set(expected.values()), given
    assert len(given) <= len(expected), given
    for number in expected:
        assert any(re.search(rf">:{number}\b", str(each)) for each in given), (number, given)
