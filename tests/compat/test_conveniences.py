"""The parts of JAX that programs call around their work: the profiler, the cache, the back end."""

import os
import subprocess
import sys

PROGRAM = """
import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.pjit import pjit
from jax.extend.backend import get_backend

compilation_cache.set_cache_dir("cache")
print(jax.config.jax_compilation_cache_dir, get_backend().platform, get_backend().device_count())
with jax.profiler.trace("profile"), jax.profiler.StepTraceAnnotation("step", step_num=0):
    print(jax.profiler.annotate_function(pjit(lambda x, n: x * len(n), static_argnums=1))(2, "abc"))
print("devices: 4" in jax.print_environment_info(return_string=True))
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
x = jax.device_put(jax.numpy.ones((4, 4)), jax.NamedSharding(mesh, jax.P("b")))
jax.debug.visualize_array_sharding(x)
"""
EXPECTED = """\
cache cpu 4
6
True
+---------+
| CPU 0,2 |
+---------+
| CPU 1,3 |
+---------+
"""


def test_an_instrumented_program_runs_and_writes_only_its_profile(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "sunsu", "run", "-c", PROGRAM],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
    )
    assert done.stdout == EXPECTED, done.stderr
    assert [path.name for path in tmp_path.rglob("*.*")] == ["perfetto_trace.json.gz"]
