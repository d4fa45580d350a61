"""One short program for each library runs unmodified, without jaxlib and without a warning.

Each program checks its own results, and ends by printing a list of numbers.
"""

import json
import re
from pathlib import Path

import pytest
from processes import python

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)


def numbers(done):
    assert done.returncode == 0, done.stderr
    assert not re.search(r"(KeyReuse|StaleCapture|SideEffect)Warning", done.stderr), done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@each_program
def test_runs_without_jaxlib(program, tmp_path):
    (tmp_path / "jaxlib.py").write_text("raise SystemExit('jaxlib was imported')")
    assert numbers(python("-m", "sunsu", "run", program, PYTHONPATH=tmp_path))


@pytest.mark.exhaustive
@each_program
def test_prints_what_it_does_under_jax(program):
    expected = pytest.approx(numbers(python(program)), rel=2e-3, abs=1e-4)
    assert numbers(python("-m", "sunsu", "run", program)) == expected
