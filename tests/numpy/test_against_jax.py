"""Every function of `sunsu.numpy` against `jax.numpy`, on the expressions in `cases/`.

In those files `{a|b}` stands for each alternative in turn. A line that ends in `# eager` cannot be
compiled, and one that ends in `# x64` runs with 64-bit types.
"""

import inspect
import itertools
import re
from pathlib import Path

import jax.numpy
import numpy as np
import pytest
from oracle import check, check_error, sample

import sunsu.numpy

_generator = np.random.default_rng(0)
_NAN, _INF = np.nan, np.inf
INPUTS = {
    "x": np.array([0.75, -1.5, 2.25, 0.125, -0.5, 1.0], np.float32),
    "i": np.array([2, -1, 0, 7, -8, 2], np.int32),
    "u": np.array([0, 1, 2, 5, 200, 7], np.uint8),
    "b": np.array([True, False, True, True, False, False]),
    "h": np.array([0.5, -1.25, 3.0, 2.5, -0.75, 1.0], np.float16),
    "z": np.array([1 + 2j, -0.5j, 1 - 1j, -2 + 0.5j, 3, 0.25 + 1j], np.complex64),
    "m": _generator.normal(size=(3, 4)).astype(np.float32),
    "t": _generator.normal(size=(2, 3, 4)).astype(np.float32),
    "e": np.zeros(0, np.float32),
    "special": np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 7.0, _INF, -_INF, _NAN], np.float32),
    "holes": np.array([[1, _NAN, -3, 0.5], [_NAN] * 4, [2, 4, -1, 2]], np.float32),
}
# JAX has no derivative for these, or in the last case an infinite one that is plainly wrong.
NO_DERIVATIVE = (
    r"nextafter|spacing|multiply\.at|\]\.(mul|divide|power|apply)|\]\.max\(.*mode='clip'"
)
# JAX gives a complex sign no slope, which `tests/accuracy/` checks. The others have no value at
# these operands, so their slopes mean nothing.
NO_ORACLE = r"jnp\.(sign\(z\)|acosh\(x\)|var\(x, ddof=6\))"

# What this table leaves out, and why.
OTHER_DTYPES = re.compile(r"float[468]_.*|u?int[124]")
NUMPYS_OWN = {"get_printoptions", "printoptions", "set_printoptions", "save", "savez"}
TESTED_ELSEWHERE = {"load"}


def expand(line):
    pieces = re.split(r"\{(.*?)\}", line)
    options = [each.split("|") if odd % 2 else [each] for odd, each in enumerate(pieces)]
    return ["".join(choice) for choice in itertools.product(*options)]


def spelled_out(case):
    """No NumPy array is weakly typed, so the input `w` is written into the case."""
    return re.sub(r"\bw\b(?!=)", "jnp.full(6, 1.5)", case)


def read(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [case for line in lines for case in expand(line)]


TABLES = {path.stem: read(path) for path in sorted(Path(__file__).parent.glob("cases/*.txt"))}
ERRORS = TABLES.pop("errors")
CASES = list(itertools.chain(*TABLES.values()))


@pytest.mark.parametrize("case", sample(CASES, 80))
def test_result_matches_jax(case):
    options = {"compiled": not case.endswith("# eager"), "x64": case.endswith("# x64")}
    check(spelled_out(case), **options, **INPUTS)


def mentioned(case, names):
    return {
        name: INPUTS[name] for name in names if re.search(rf"(?<![\w.']){name}\b(?![=,]?')", case)
    }


def inexact_results(case, library, arrays):
    """The case's floating-point and complex results, with some inputs replaced."""
    scope = {name: library.numpy.asarray(value) for name, value in mentioned(case, INPUTS).items()}
    scope |= {"jax": library, "jnp": library.numpy, "np": np} | arrays
    leaves = library.tree.leaves(eval(spelled_out(case), scope))
    found = [each for each in leaves if isinstance(each, library.Array)]
    return [each for each in found if library.numpy.issubdtype(each.dtype, np.inexact)]


TRACEABLE = [case for case in CASES if "#" not in case]
DIFFERENTIABLE = [
    case
    for case in TRACEABLE
    if mentioned(case, "xmtz") and not re.search(f"{NO_DERIVATIVE}|{NO_ORACLE}", case)
]


@pytest.mark.parametrize("case", sample([x for x in TRACEABLE if mentioned(x, INPUTS)], 150))
def test_vmap_matches_a_loop(case):
    def function(arrays):
        scope = {"jax": sunsu, "jnp": sunsu.numpy, "np": np} | arrays
        leaves = sunsu.tree.leaves(eval(spelled_out(case), scope))
        return [each for each in leaves if isinstance(each, sunsu.Array)]

    inputs = mentioned(case, INPUTS)
    batch = {name: sunsu.numpy.stack([value, np.flip(value)]) for name, value in inputs.items()}
    mapped = sunsu.vmap(function)(batch)
    for row in range(2):
        looped = function({name: value[row] for name, value in batch.items()})
        for got, want in zip(mapped, looped, strict=True):
            assert got.dtype == want.dtype
            got, want = (np.asarray(each).astype(complex) for each in (got[row], want))
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE, 15))
def test_derivatives_match_jax(case):
    def derivatives(library, **arrays):
        def function(arrays):
            return inexact_results(case, library, arrays)

        directions = {name: library.numpy.asarray(np.cos(INPUTS[name])) for name in arrays}
        results, tangents = library.jvp(function, (arrays,), (directions,))
        return tangents, library.vjp(function, arrays)[1](results)

    check(derivatives, compiled=False, tolerance=2e-3, weak=False, **mentioned(case, "xmtz"))


@pytest.mark.parametrize("case", sample(ERRORS, 40))
def test_error_matches_jax(case):
    check_error(case, **INPUTS)


def test_histogram_edges_are_exact_where_jaxs_round():
    values = np.arange(-8, 8)
    for function in (sunsu.numpy.histogram, sunsu.jit(sunsu.numpy.histogram, static_argnums=1)):
        for got, want in zip(function(values, 15), np.histogram(values, 15)):
            np.testing.assert_array_equal(got, want)


def public_names():
    names = (name for name in dir(jax.numpy) if not name.startswith("_"))
    return [name for name in names if not OTHER_DTYPES.fullmatch(name)]


def test_no_name_is_missing():
    assert [name for name in public_names() if not hasattr(sunsu.numpy, name)] == []


def public_functions():
    found = {name: getattr(jax.numpy, name) for name in public_names()}
    return [name for name, each in found.items() if callable(each) and not inspect.isclass(each)]


def test_every_function_has_a_case():
    used = set(re.findall(r"jnp\.(\w+)", " ".join(CASES + ERRORS)))
    assert set(public_functions()) - used - NUMPYS_OWN - TESTED_ELSEWHERE == set()


def test_every_function_has_a_docstring():
    assert [name for name in public_functions() if not getattr(sunsu.numpy, name).__doc__] == []


def keywords(function):
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [
        name for name, each in inspect.signature(function).parameters.items() if each.kind in named
    ]


def test_keywords_are_jaxs_in_its_order():
    for name in set(public_functions()) - NUMPYS_OWN:
        ours, theirs = (keywords(getattr(library.numpy, name)) for library in (sunsu, jax))
        assert ours[: len(theirs)] == theirs, name  # Later releases added some at the end.
