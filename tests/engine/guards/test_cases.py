"""Programs with a bug get its warning, at its line, and correct ones get none."""

import pytest
from guard_cases import cases_in, check


@pytest.mark.parametrize("program", cases_in("keys.txt"))
def test_keys(program):
    check(program)


@pytest.mark.parametrize("program", cases_in("captures.txt"))
def test_captures(program):
    check(program)


@pytest.mark.parametrize("program", cases_in("effects.txt"))
def test_effects(program):
    check(program)
