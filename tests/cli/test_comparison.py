"""`sunsu compare`: how it reads two outputs, and one whole run."""

import pytest
from processes import python

from sunsu.cli.comparison import differences


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ("loss 1.5\nx [1. 2.]", "loss 1.50\nx [1.  2. ]", "All 3 printed numbers are the same"),
        ("a 1\nb 2.0 4.0", "a 1\nb 2.0 5.0", "relative difference is 0.2, in line 2"),
        ("1e-9\n100", "2e-9\n101", "absolute difference is 1, in line 2"),
        ("x=-1", "x=1", "relative difference is 2,"),
        ("nan inf", "nan inf", "All 2 printed"),
        ("loss 0.1", "loss nan", "difference is inf"),
        ("1,000 steps", "1,100 steps", "difference is 0.091"),
        (
            "7 in 3.1 s, 50 steps/s, time: 4, 01:02",
            "7 in 0.2 s, 900 steps/s, time: 1, 00:03",
            "All 1",
        ),
        ("3 samples", "4 samples", "difference is 0.25"),
        ("float32 information", "float32 information", "no printed numbers"),
        ("a 1\nc 3", "a 1\nb 2\nc 3", "All 2 printed numbers are the same.\nOnly Sunsu printed 1"),
        ("a 1 2", "a 1", "Only JAX printed 1"),
    ],
)
def test_outputs_are_compared_number_by_number(theirs, ours, expected):
    assert expected in "\n".join(differences(theirs, ours))


def test_a_program_runs_under_each():
    program = "import jax, sys; print('value', 2 + ('sunsu' in sys.modules))"
    done = python("-m", "sunsu", "compare", "-c", program)
    assert done.stdout.startswith("The program will run twice"), done.stderr
    assert "Peak memory" in done.stdout
    assert done.stdout.endswith("  JAX    value 2\n  Sunsu  value 3\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "there is no file 'absent.py'"),
        (["--jax", "absent-python", "-c", ""], "cannot run absent-python"),
    ],
)
def test_what_cannot_be_compared_is_explained(arguments, message):
    done = python("-m", "sunsu", "compare", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
