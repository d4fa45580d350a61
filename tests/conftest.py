"""Keeps the tests out of the real cache of machine code, and makes their oracle compile sooner."""

import atexit
import os
import shutil
import tempfile

_CACHE = tempfile.mkdtemp(prefix="sunsu-tests-")
os.environ["SUNSU_CACHE_DIR"] = _CACHE
atexit.register(shutil.rmtree, _CACHE, ignore_errors=True)
os.environ.setdefault("JAX_TRACEBACK_FILTERING", "off")  # Here the fault is usually Sunsu's.

# An error inside a guard fails the test. Users would only lose a warning.
os.environ["SUNSU_DEBUG_GUARDS"] = "1"

# Most of the tests' time is JAX compiling single operations. These take a third off it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"

if os.environ.get("SUNSU_CPU"):
    import simulation

    simulation.begin()
