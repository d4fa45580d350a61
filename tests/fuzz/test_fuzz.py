"""A short run of the hunt, and the parts of the fuzzer that a passing hunt does not use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.faults import FAULTS
from fuzz.hunt import call_worker, failures, runnable_cpus

HERE = Path(__file__).parent


def python(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize("count", [45, pytest.param(360, marks=pytest.mark.exhaustive)])
def test_random_programs_agree_with_eager_code_in_several_configurations(count):
    done = python(
        HERE / "hunt.py", "--first", count, "--count", count, "--batch", min(count // 3, 40)
    )
    assert done.stdout.endswith(f"{count} passed, 0 failed\n"), done.stdout + done.stderr


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_can_still_be_planted(name):
    FAULTS[name].check()


@pytest.mark.exhaustive
def test_a_failure_is_shrunk_to_a_plain_test_that_needs_the_fault():
    settings = {"FUZZ_FAULT": "merge joins a reader of other elements"}
    seed, _ = next(failures(range(200), settings))
    shrunk = call_worker("shrink", [seed], settings).stdout
    assert len(shrunk) < len(call_worker("show", [seed], {}).stdout)
    exec(shrunk, namespace := {})
    namespace["test_program"]()


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", runnable_cpus()[1:])
def test_what_was_miscompiled_is_right_on_another_processor(cpu):
    done = python("-m", "pytest", HERE / "test_found.py", SUNSU_CPU=cpu)
    assert done.returncode == 0, done.stdout
