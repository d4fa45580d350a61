"""The NumPyro example finds the weights that made its data."""

import re
from pathlib import Path

from processes import python

EXAMPLE = Path(__file__).parents[2] / "examples" / "numpyro_regression.py"


def test_the_estimates_are_near_the_true_weights():
    done = python("-m", "sunsu", "run", EXAMPLE)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    rows = [list(map(float, re.findall(r"-?\d+\.\d+", line))) for line in done.stdout.splitlines()]
    assert len(rows) == 5 and all(abs(true - mean) < 0.1 for true, mean, _ in rows)
