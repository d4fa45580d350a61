"""`sunsu profile`: what it counts. No time is checked, but that the parts make up the whole."""

import re

from processes import python

PROGRAM = """
import os
os.environ["JAX_ENABLE_X64"] = "1"
import jax, jax.numpy as jnp

inner = jax.jit(lambda x: x + 1)

@jax.jit
def step(x):
    return inner(x) * 2

for size in [3] * 40 + [4]:
    y = -step(jnp.ones(size))
print(y.dtype)
raise SystemExit(3)
"""


def test_a_run_is_accounted_for():
    done = python("-m", "sunsu", "profile", "-c", PROGRAM)
    assert (done.returncode, done.stdout) == (3, "float64\n"), done.stderr
    assert re.search(r"2 in \S+ m?s +2 in \S+ m?s +41 in \S+ m?s +jit\(step\)", done.stderr)
    assert "lambda" not in done.stderr
    assert "once, because the argument x changed from float64[3] to float64[4]" in done.stderr
    assert re.search(r"imports .* numpy", done.stderr)
    assert 97 <= sum(map(int, re.findall(r"(\d+)%", done.stderr))) <= 103
