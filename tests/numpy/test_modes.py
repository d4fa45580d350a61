"""Strict dtype promotion and forbidden rank promotion, on the tables of `numpy` and `lax` cases.

Whatever JAX accepts under those modes, Sunsu must accept, with its usual result.
"""

import contextlib
import functools
import importlib.util
import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from lax import lax_cases
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu.numpy.modes import standard_modes

# The name `numpy.test_against_jax` would be looked for in NumPy.
_spec = importlib.util.spec_from_file_location(
    "tables", Path(__file__).with_name("test_against_jax.py")
)
tables = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(tables)


@contextlib.contextmanager
def strictly(library):
    with library.numpy_dtype_promotion("strict"), library.numpy_rank_promotion("raise"):
        yield


def evaluate(library, case, inputs):
    """The arrays that a case gives, and then its derivatives in reverse mode, if it has them."""
    names = [name for name in inputs if re.search(rf"\b{name}\b", case)]
    arrays = {name: library.numpy.asarray(inputs[name]) for name in names}
    scope = {"jax": library, "jnp": library.numpy, "lax": library.lax, "np": np} | arrays

    def function(changed):
        leaves = library.tree.leaves(eval(case, scope | changed))
        return [each for each in leaves if isinstance(each, library.Array)]

    smooth = {name: x for name, x in arrays.items() if x.dtype.kind in "fc"}
    if not smooth or re.search(WITHOUT_DERIVATIVES, case):
        return function({})
    results, pull_back = library.vjp(function, smooth)
    floats = [library.numpy.issubdtype(x.dtype, np.inexact) for x in results]
    seeds = [x if f else np.zeros(x.shape, library.dtypes.float0) for x, f in zip(results, floats)]
    return results + library.tree.leaves(pull_back(seeds))


WITHOUT_DERIVATIVES = r"#|nextafter|spacing|multiply\.at|apply\(|gamma_grad|zeta"
CASES = [(tables.spelled_out(case), tables.INPUTS) for case in tables.CASES if "x64" not in case]
CASES += [(case, lax_cases.INPUTS) for case in lax_cases.ARRAY_CASES]


@pytest.mark.parametrize("entry", sample(CASES, 60), ids=lambda entry: entry[0])
def test_the_modes_refuse_no_more_than_jaxs(entry):
    with warnings.catch_warnings(action="ignore"):
        try:
            with strictly(sunsu):
                got = evaluate(sunsu, *entry)
        except ValueError:
            theirs = functools.partial(evaluate, jax, *entry)
            with strictly(jax), pytest.raises(ValueError, match="promotion"):
                theirs() if entry[0].endswith("# eager") else jax.eval_shape(theirs)
            return
        for ours, usual in zip(got, evaluate(sunsu, *entry), strict=True):
            assert ours.type == usual.type and ours.buffer.tobytes() == usual.buffer.tobytes()


@standard_modes("x", promoted=["y"], callbacks=["then"])
def mixing(x, y=1, then=None):
    mixed = sum(x) * jnp.ones((1, 1, 1), int)
    return then(mixed) if then else mixed


def test_only_the_callers_operands_and_functions_are_judged():
    vector, matrix = jnp.ones(2), jnp.ones((1, 2))
    with strictly(sunsu):
        assert mixing([vector, 2], matrix).tolist() == [[[3, 3]]]
        with pytest.raises(ValueError, match="dtype_promotion"):
            mixing([vector], y=jnp.ones(2, int))
        with pytest.raises(ValueError, match="rank_promotion"):
            mixing([vector, matrix])
        with pytest.raises(ValueError, match="rank_promotion"):
            mixing([vector], then=lambda mixed: mixed + vector)
