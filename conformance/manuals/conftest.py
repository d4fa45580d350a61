"""Our own suites, for the libraries that ship no tests. A case returns a pytree of results.

Under JAX, a summary of each result is added to the `.jsonl` file beside the case. Under Sunsu the
summary must be the recorded one, and no guard may warn. Delete a case's line to record it again.
"""

import json
import os
import warnings

import jax
import numpy as np
import pytest

from conformance.running import read

_RECORDING = json.loads(os.environ["CONFORMANCE_JOB"])["system"] == "jax"
_KEPT = 8  # A larger array is summarised by this many sums, each with its own random weights.
_TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float16": 1e-2, "bfloat16": 4e-2}
_SINGLE_PRECISION = 1e-4


def _summary(leaf):
    if isinstance(leaf, str):
        return {"type": "text", "values": leaf}
    if jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    array = np.asarray(leaf)
    values = np.stack([array.real, array.imag]) if np.iscomplexobj(array) else array
    values = values.astype(float).ravel()
    if values.size > _KEPT:
        weights = np.random.RandomState(0).normal(size=(_KEPT, values.size)) / values.size**0.5
        values = weights @ np.nan_to_num(values, nan=3, posinf=5, neginf=-7)
    return {
        "type": f"{array.dtype}{list(array.shape)}",
        "values": [float(f"{value:.11g}") for value in values],
    }


def _compare(found, expected):
    assert [each["type"] for each in found] == [each["type"] for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        dtype = theirs["type"].partition("[")[0]
        if dtype.startswith(("float", "bfloat", "complex")):
            tolerance = _TOLERANCES.get(dtype, _SINGLE_PRECISION)
            np.testing.assert_allclose(ours["values"], theirs["values"], tolerance, tolerance)
        else:
            assert ours["values"] == theirs["values"]


def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [_summary(leaf) for leaf in jax.tree.leaves(pyfuncitem.obj(**arguments))]
    assert found, "The case returned nothing to compare."
    numbers = pyfuncitem.path.with_suffix(".jsonl")
    if _RECORDING:
        record = {"test": pyfuncitem.nodeid, "outcome": "passed", "results": found}
        with numbers.open("a") as file:
            print(json.dumps(record, separators=(",", ":")), file=file)
    else:
        _compare(found, read(numbers)[pyfuncitem.nodeid]["results"])
        guards = [each for each in caught if each.category.__module__.startswith("sunsu.")]
        assert not guards, guards[0].message
    return True


@pytest.fixture
def failure():
    """A function that runs its argument, which must raise, and tells if the message has `words`."""

    def mentions(words, function):
        with pytest.raises(Exception) as raised:
            jax.block_until_ready(function())
        assert words in str(raised.value), raised.value
        return True

    return mentions
