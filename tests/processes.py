"""Runs Python in a child process, for tests of signals, forks, limits and the command line."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, sys, time, numpy as np, sunsu, sunsu.numpy as jnp\n"


def python(*arguments, cwd=None, input=None, **environment):
    """The finished process of `python *arguments`, with extra environment variables."""
    environment.setdefault("XLA_FLAGS", "")  # A whole program runs on JAX as its user's would.
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        input=input or "",
        text=True,
        timeout=300,
    )


def output_of(code, **environment):
    """What a program prints, with the usual modules imported. It must end normally."""
    done = python("-c", PRELUDE + textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
