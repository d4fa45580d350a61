"""A short run of the hunt, and the seeds that once found a fault."""

import subprocess
import sys
from pathlib import Path

import pytest

HUNT = [sys.executable, str(Path(__file__).with_name("hunt.py"))]


def test_random_programs_agree_with_eager_code_in_every_configuration():
    done = subprocess.run(
        [*HUNT, "--count", "360", "--batch", "60"], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "360 passed, 0 failed", done.stdout


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(339, id="one-truncated-lane-under-a-constant-mask"),
        pytest.param(428, id="store-of-27-lanes"),
        pytest.param(693, id="strided-load-under-a-constant-mask"),
        pytest.param(1133, id="strided-store-under-a-constant-mask"),
        pytest.param(10242, id="shuffle-of-64-bytes-that-hung-llvm"),
        pytest.param(11772, id="undefined-spare-lane-in-a-strided-store"),
    ],
)
def test_a_program_that_was_miscompiled(seed):
    command = [*HUNT, "--first", str(seed), "--count", "1", "--everywhere"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
