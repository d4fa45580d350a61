"""The training example, killed at random moments, ends with the bits of an unbroken run."""

import pathlib
import random
import subprocess
import sys
import time

import pytest
from processes import python

SCRIPT = pathlib.Path(__file__).parents[2] / "examples" / "resumable_training.py"


@pytest.mark.parametrize("kills", [4, pytest.param(25, marks=pytest.mark.exhaustive)])
def test_a_run_that_is_killed_and_resumed_is_bit_identical(tmp_path, kills):
    def arguments(name):
        return [SCRIPT, "--size", str(10 * kills), "--checkpoint", tmp_path / name]

    whole = python(*arguments("whole")).stdout.splitlines()
    assert float(whole[-2].split()[-1]) < 0.01
    generator, resumed = random.Random(0), 0
    for _ in range(kills):
        command = [sys.executable, *arguments("broken")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            lines = [child.stdout.readline() for _ in range(generator.randint(2, 5))]
            time.sleep(generator.choice([0.001, 0.02]) * generator.random())  # A save, or a round.
            child.kill()
        resumed += lines[0].startswith("resuming")
    last = python(*arguments("broken"), SUNSU_THREADS=1).stdout.splitlines()
    assert resumed == kills - 1 and last[-1] == whole[-1]
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
