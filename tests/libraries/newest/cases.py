"""Runs the cases of a program, and prints their numbers by name as the last line."""

import json
import sys
import traceback

import jax
import numpy as np


def numbers(leaf):
    if jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    values = np.asarray(leaf).astype(complex).ravel()
    return [*values.real, *values.imag[: np.iscomplexobj(leaf) * values.size]]


def run(namespace):
    """Call each function whose name starts with `case_`, or those that the command line names."""
    results, failures = {}, 0
    for name, function in list(namespace.items()):
        if name.startswith("case_") and (name[5:] in sys.argv[1:] or not sys.argv[1:]):
            try:
                results[name] = [x for leaf in jax.tree.leaves(function()) for x in numbers(leaf)]
            except Exception:
                failures += 1
                traceback.print_exc()
    print(json.dumps(results))
    sys.exit(failures)
