"""Gives Sunsu to a child process. Its parent put this folder on PYTHONPATH, so Python runs this."""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)
sys.path[:] = [path for path in sys.path if path != _HERE]

# A Python from another environment, which has no Sunsu, is left as it is.
if importlib.util.find_spec("sunsu") is not None:
    importlib.import_module("sunsu.compat").install()

# This file hides any other of its name, so that one is run too.
_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__) is None:
    sys.modules[__name__] = _this
else:
    importlib.import_module(__name__)
