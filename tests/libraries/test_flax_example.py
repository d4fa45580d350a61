"""The Flax example learns, and the guards have nothing to say about it."""

import re
from pathlib import Path

from processes import python

EXAMPLE = Path(__file__).parents[2] / "examples" / "flax_digits.py"


def test_the_network_learns_the_digits():
    done = python("-m", "sunsu", "run", EXAMPLE, "--epochs", 3)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.findall(r"accuracy ([\d.]+)%", done.stdout)[-1]) > 85
