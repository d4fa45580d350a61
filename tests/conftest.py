"""Keeps the tests, and the processes that they start, out of the real cache of machine code."""

import atexit
import os
import shutil
import tempfile

_CACHE = tempfile.mkdtemp(prefix="sunsu-tests-")
os.environ["SUNSU_CACHE_DIR"] = _CACHE
atexit.register(shutil.rmtree, _CACHE, ignore_errors=True)
