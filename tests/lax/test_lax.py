"""`lax`, `ops` and `image` against JAX: values, errors and derivatives. `vmap` against a loop."""

import functools
import inspect
import re

import jax
import numpy as np
import pytest
from lax.lax_cases import ARRAY_CASES, EAGER_CASES, INPUTS, REFUSED, WIDE_CASES
from oracle import assert_same, check, check_error, sample

import sunsu
from sunsu.test_util import check_grads

CONTROL_FLOW = {
    "associative_scan", "cond", "custom_linear_solve", "custom_root", "fori_loop", "map", "scan",
    "switch", "while_loop",
}  # fmt: skip
SMOOTH_INPUTS = "x y v s cube unit big ties long none z nhwc hwio".split()  # noqa: SIM905
WITHOUT_DERIVATIVES = re.compile("gamma_grad|zeta")

# JAX refuses these derivatives, or in the case of clipped extremes gives NaN.
BEYOND_JAX = re.compile(
    r"clamp\(-s|composite|ragged_dot_general|scatter_m(in|ax).*clip|reduce\(x, s,"
    r"|reduce_window.*(lax.mul|lambda)"
)


def mentioned(case, names=INPUTS):
    return [name for name in names if re.search(rf"(?<![\w.']){name}\b", case)]


def as_function(case, library, names):
    """The case as a function of the named inputs. The others are constants."""
    scope = {"jax": library, "lax": library.lax, "jnp": library.numpy, "np": np}
    scope |= {name: library.numpy.asarray(INPUTS[name]) for name in mentioned(case)}
    return lambda *arrays: eval(case, scope | dict(zip(names, arrays)))


def public_functions(module):
    functions = inspect.getmembers(module, inspect.isfunction)
    own = getattr(module, "__all__", None)
    return {name: f for name, f in functions if (name in own if own else name[0] != "_")}


@pytest.mark.parametrize("module", ["lax", "ops", "image"])
def test_every_function_has_a_case_a_docstring_and_the_signature_of_jax(module):
    text = " ".join(ARRAY_CASES + EAGER_CASES)
    for name, function in public_functions(getattr(sunsu, module)).items():
        if name in CONTROL_FLOW or function.__module__ == "sunsu.lax.collectives":
            continue
        assert function.__doc__, name
        if not hasattr(getattr(jax, module), name):  # It is newer than this release of JAX.
            continue
        assert f"{module}.{name}(" in text, f"{module}.{name} has no case"
        ours, theirs = (
            [(p.name, p.kind, repr(p.default)) for p in inspect.signature(f).parameters.values()]
            for f in (function, getattr(getattr(jax, module), name))
        )
        assert ours[: len(theirs)] == theirs or theirs[0][0] == "args", name


@pytest.mark.parametrize("case", sample(ARRAY_CASES, 50))
def test_values(case):
    check(case, **INPUTS)


@pytest.mark.parametrize("case", EAGER_CASES)
def test_eager_values(case):
    check(case, compiled=False, **INPUTS)


@pytest.mark.parametrize("case", sample(WIDE_CASES, 2))
def test_values_in_64_bits(case):
    check(case, x64=True, **INPUTS)


@pytest.mark.parametrize("case", REFUSED)
def test_errors(case):
    check_error(case, **INPUTS)


def derivatives(library, case, names):
    """A function that gives a derivative of the case in forward mode and one in reverse mode."""
    jnp, function = library.numpy, as_function(case, library, names)

    def pattern(like):
        values = np.cos(np.arange(like.size) + 1.0).reshape(like.shape)
        return jnp.asarray(values * (1 + 0.5j) if like.dtype.kind == "c" else values, like.dtype)

    def inexact_results(*arrays):
        leaves = library.tree.leaves(function(*arrays))
        return [leaf for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.inexact)]

    def both(*arrays):
        results, tangents = library.jvp(inexact_results, arrays, tuple(map(pattern, arrays)))
        pull_back = library.vjp(inexact_results, *arrays)[1]
        return tangents, pull_back([pattern(result) for result in results])

    return both


DIFFERENTIABLE = [
    case
    for case in ARRAY_CASES
    if mentioned(case, SMOOTH_INPUTS) and not WITHOUT_DERIVATIVES.search(case)
]
COMPARABLE = [case for case in DIFFERENTIABLE if not BEYOND_JAX.search(case)]


@pytest.mark.parametrize("case", sample(COMPARABLE, 25, seed=1))
def test_derivatives(case):
    names = mentioned(case, SMOOTH_INPUTS)
    arrays = [INPUTS[name] for name in names]
    want = jax.jit(derivatives(jax, case, names))(*arrays)
    ours = derivatives(sunsu, case, names)
    for function in (ours, sunsu.jit(ours)):
        assert_same(function(*map(sunsu.numpy.asarray, arrays)), want, 3e-5, weak=False)


@pytest.mark.parametrize("case", list(filter(BEYOND_JAX.search, DIFFERENTIABLE)))
def test_derivatives_against_differences(case):
    names = mentioned(case, SMOOTH_INPUTS)
    with sunsu.enable_x64(True):
        arrays = [sunsu.numpy.asarray(INPUTS[name], float) for name in names]
        check_grads(as_function(case, sunsu, names), arrays, order=1, eps=1e-6)


def assert_batches_as_a_loop(function, names, batched, transform):
    examples = [
        [np.flip(INPUTS[name]) if second and name in batched else INPUTS[name] for name in names]
        for second in (False, True)
    ]
    looped = [function(*map(sunsu.numpy.asarray, example)) for example in examples]
    want = sunsu.tree.map(lambda *results: jax.device_put(np.stack(results)), *looped)
    axes = tuple(0 if name in batched else None for name in names)
    arrays = [np.stack(pair) if axis == 0 else pair[0] for axis, *pair in zip(axes, *examples)]
    got = transform(sunsu.vmap(function, axes))(*map(sunsu.numpy.asarray, arrays))
    assert_same(got, want, weak=False, where=f"vmap over {batched}")


@pytest.mark.parametrize("case", [case for case in ARRAY_CASES if mentioned(case)])
def test_vmap(case):
    names = mentioned(case)
    function = as_function(case, sunsu, names)
    for batched in {tuple(names), *((name,) for name in names)}:
        assert_batches_as_a_loop(function, names, batched, functools.partial)


@pytest.mark.parametrize("case", sample(filter(mentioned, ARRAY_CASES), 20, seed=2))
def test_compiled_vmap(case):
    names = mentioned(case)
    assert_batches_as_a_loop(as_function(case, sunsu, names), names, names, sunsu.jit)
