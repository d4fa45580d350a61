"""Eight devices for the tests in this process, and a way to start MPI jobs."""

import os
import subprocess
import sys
import sysconfig

import pytest

from sunsu.engine.base import settings

_SEARCHED = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])


@pytest.fixture(autouse=True)
def eight_devices():
    with settings.override("jax_num_cpu_devices", 8):
        yield


@pytest.fixture(scope="session")
def mpiexec():
    """Runs `sunsu run *arguments` as several ranks. A job that hangs fails its test."""

    def run(ranks, *arguments, devices=1):
        launcher = ["mpiexec", "-hosts", "127.0.0.1", "-launcher", "fork", "-n", str(ranks)]
        return subprocess.run(
            [*launcher, sys.executable, "-m", "sunsu", "run", *map(str, arguments)],
            capture_output=True,
            env=os.environ | {"PATH": _SEARCHED, "JAX_NUM_CPU_DEVICES": str(devices)},
            stdin=subprocess.DEVNULL,
            text=True,
            timeout=300,
        )

    return run
