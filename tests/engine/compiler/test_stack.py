"""Compiled code runs on a thread with a small stack, and gives the same bits there."""

import subprocess
import sys

SCRIPT = """
import threading
import numpy as np
import sunsu, sunsu.numpy as jnp
from sunsu import lax

def chain(x):
    x = x[0, :128]
    for step in range(400):
        x = jnp.cumsum(x) % 7
    return x

@sunsu.jit
def full_frame(x):
    return (x @ x.T) @ x  # Its arena is nearly the largest that the stack is given.

def nested(x):
    x = x[:85, :8]
    return sunsu.pure_callback(lambda x: full_frame(np.ones((125, 8)))[:85], x, (x @ x.T) @ x)

x = jnp.asarray(np.random.default_rng(0).normal(size=(256, 512)), "float32")
functions = [sunsu.jit(each) for each in [
    lambda x: sunsu.nn.softmax(jnp.tanh(x @ x.T) @ x),
    lambda x: jnp.sort(x.reshape(2, -1)),
    lambda x: lax.top_k(x.reshape(4, -1), 5)[1],
    lambda x: jnp.cumsum(x.reshape(-1, 2048), 0),
    lambda x: jnp.linalg.solve(x.reshape(-1, 16, 16), x.reshape(-1, 16, 16)[::-1]),
    lambda x: jnp.linalg.eigh(x[:80, :80])[0],
    chain,
    nested,
]]
expected, results = [f(x) for f in functions], []
threading.stack_size(128 << 10)
thread = threading.Thread(target=lambda: results.extend(f(x) for f in functions))
thread.start()
thread.join()
for result, wanted in zip(results, expected, strict=True):
    np.testing.assert_array_equal(result, wanted)
"""


def test_tasks_routines_and_long_programs_fit_a_stack_of_128_kilobytes():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
