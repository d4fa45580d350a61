"""Every primitive: against NumPy, compiled against eager, differentiated, and batched."""

import functools
import importlib
import pkgutil

import numpy as np
import pytest
from engine.primitives import (
    rows_arrays,
    rows_checks,
    rows_control,
    rows_devices,
    rows_elementwise,
    rows_linalg,
    rows_random,
    rows_sparse,
)

import sunsu
from sunsu.engine.base import dtypes, settings
from sunsu.engine.compiler.lowering import can_lower
from sunsu.engine.compiler.rewrite.simplify import simplify
from sunsu.engine.core import Primitive, as_array, from_buffer, stage

MODULES = (
    rows_elementwise,
    rows_arrays,
    rows_linalg,
    rows_random,
    rows_sparse,
    rows_control,
    rows_devices,
    rows_checks,
)
ROWS = [row for module in MODULES for row in module.ROWS]
ROUNDINGS = 8  # The tolerance, in units of the dtype's epsilon.
STEP = 1e-6
EXAMPLES = 3


def variants(default=lambda row: row.dtypes[:1], among=None):
    """A test for each row and dtype. Those that `default` does not name are exhaustive."""
    return pytest.mark.parametrize(
        ("row", "dtype"),
        [
            pytest.param(
                row,
                dtype,
                id=f"{row.name}-{dtype}",
                marks=() if dtype in default(row) else pytest.mark.exhaustive,
            )
            for row in ROWS
            for dtype in row.dtypes
            if among is None or (dtype in among and row.wrt != ())
        ],
    )


@pytest.fixture(autouse=True)
def double_precision():
    with sunsu.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def several_devices():
    with settings.override("jax_num_cpu_devices", rows_devices.DEVICES):
        yield


def draw(row, dtype, seed=0):
    generator = np.random.default_rng(seed)
    return [[operand.draw(dtype, generator) for operand in group] for group in row.operands]


def results(function, *args):
    found = function(*args)
    return list(found) if isinstance(found, list | tuple) else [found]


def widened(values):
    values = getattr(values, "buffer", values)
    kind = dtypes.KINDS[values.dtype]
    return values.astype({"f": float, "c": complex}[kind]) if kind in "fc" else values


def assert_close(found, expected, slack):
    """Compare lists of arrays, to the precision of those found. Integers must be equal."""
    assert [x.shape for x in found] == [np.shape(x) for x in expected]
    for x, y in zip(found, expected):
        y = getattr(y, "buffer", y)
        if x.type.kind in "fc":
            bound = ROUNDINGS * slack * float(dtypes.finfo(x.dtype).eps)
            np.testing.assert_allclose(widened(x), widened(np.asarray(y)), bound, bound)
        else:
            np.testing.assert_array_equal(x.buffer, y)


def test_no_primitive_is_left_out():
    declared = set()
    for module in pkgutil.walk_packages(sunsu.__path__, "sunsu."):
        if not module.name.startswith(("sunsu.__main__", "sunsu.compat", "sunsu.engine.compiler")):
            values = vars(importlib.import_module(module.name)).values()
            declared.update(value.name for value in values if isinstance(value, Primitive))
    never_run = {"load", "store"}  # They are discharged, which tests/engine/references checks.
    pooled = {"generate_bits"}  # Its vmap is no loop. tests/random compares it with JAX.
    assert declared - never_run - pooled == {row.name.split()[0] for row in ROWS}


@variants(default=lambda row: row.dtypes)
def test_eager_against_numpy(row, dtype, monkeypatch):
    applied = set()

    def spy(method):
        def noting(primitive, *args, **params):
            applied.add(primitive.name)
            return method(primitive, *args, **params)

        return noting

    for name in ("__call__", "apply"):
        monkeypatch.setattr(Primitive, name, spy(getattr(Primitive, name)))
    for args in draw(row, dtype):
        with np.errstate(all="ignore"):
            expected = results(row.reference, *map(widened, args))
        assert_close(results(row.function, *args), expected, row.slack)
    sunsu.make_jaxpr(row.function)(*args)
    assert row.name.split()[0] in applied


@variants()
def test_compiled_against_eager(row, dtype):
    def every_group(groups):
        return [each for args in groups for each in results(row.function, *args)]

    groups = draw(row, dtype)
    found, expected = sunsu.jit(every_group)(groups), every_group(groups)
    assert [x.type for x in found] == [x.type for x in expected]
    assert_close(found, expected, row.slack)


def host_calls(program):
    """The names of the primitives for which compiled code would call Python."""
    for equation in program.equations:
        is_native = can_lower(
            equation.primitive, [x.type for x in equation.inputs], equation.params
        )
        if not is_native and (equation.effects or any(x.type.size for x in equation.outputs)):
            yield equation.primitive.name
        for inner in equation.programs():
            yield from host_calls(inner)


@pytest.mark.parametrize(
    "part", [slice(1), pytest.param(slice(1, None), marks=pytest.mark.exhaustive)]
)
def test_only_callbacks_call_python(part):
    found = set()
    for row in ROWS:
        for args in (args for dtype in row.dtypes[part] for args in draw(row, dtype)):
            staged = stage(functools.partial(results, row.function), [x.type for x in args])
            found.update(host_calls(simplify(staged.program)))
    found.discard("dimension_value")  # Sizes are numbers by the time that a program is compiled.
    assert found <= {"pure_callback", "io_callback", "debug_callback", "progress"}


def random_like(x, generator):
    parts = generator.standard_normal((2, *x.shape))
    return from_buffer(x.type, parts[0] + 1j * parts[1] if x.type.kind == "c" else parts[0])


def pairing(first, second):
    return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in zip(first, second))


def moving(row, args):
    """The sets of operands to differentiate by: each alone, and all together."""
    inexact = [position for position, arg in enumerate(args) if arg.type.kind in "fc"]
    positions = inexact if row.wrt is None else list(row.wrt)
    return [[each] for each in positions] + [positions] * (len(positions) > 1)


def as_function_of(positions, row, args):
    def function(*values):
        changed = dict(zip(positions, values))
        found = results(row.function, *(changed.get(at, arg) for at, arg in enumerate(args)))
        return [each for each in found if each.type.kind in "fc"]

    return function, [args[position] for position in positions]


@variants(default=lambda row: row.dtypes, among=("float64", "complex128"))
def test_derivatives_against_differences(row, dtype):
    generator, only = np.random.default_rng(1), rows_control.ONLY_MODE.get(row.name)
    for args in draw(row, dtype):
        for positions in moving(row, args):
            function, primals = as_function_of(positions, row, args)
            tangents = [random_like(x, generator) for x in primals]
            after, before = (
                function(*(as_array(x.buffer + step * t.buffer) for x, t in zip(primals, tangents)))
                for step in (STEP, -STEP)
            )
            slopes = [(x.buffer - y.buffer) / (2 * STEP) for x, y in zip(after, before)]
            if only != "reverse":
                found = sunsu.jvp(function, primals, tangents)[1]
                assert [x.type for x in found] == [x.type for x in after]
                for tangent, slope in zip(found, slopes):
                    np.testing.assert_allclose(tangent, slope, 1e-5, 1e-5)
            if only != "forward":
                weights = [random_like(x, generator) for x in after]
                found = sunsu.vjp(function, *primals)[1](weights)
                assert [x.type for x in found] == [x.type for x in primals]
                expected = pairing(weights, slopes)
                np.testing.assert_allclose(pairing(found, tangents), expected, 1e-5, 1e-5)


@variants(default=lambda row: (), among=("float32", "complex64"))
def test_compiled_derivatives_against_eager(row, dtype):
    def derivative(args):
        function, primals = as_function_of(moving(row, args)[-1], row, args)
        if rows_control.ONLY_MODE.get(row.name) == "forward":
            return sunsu.jvp(function, primals, primals)[1]
        outputs, pullback = sunsu.vjp(function, *primals)
        return list(pullback(outputs))

    def every_group(groups):
        return [each for args in groups for each in derivative(args)]

    groups = draw(row, dtype)
    for found, expected in zip(sunsu.jit(every_group)(groups), every_group(groups), strict=True):
        scale = max(1, np.abs(expected.buffer).max(initial=0))
        assert_close([found], [expected], 4 * row.slack * scale)


def stack(arrays):
    first = arrays[0].type
    stacked_type = first.with_shape((len(arrays), *first.shape))
    return from_buffer(stacked_type, np.stack([array.buffer for array in arrays]))


@variants()
def test_vmap_against_a_loop(row, dtype):
    for examples in zip(*(draw(row, dtype, seed) for seed in range(EXAMPLES))):
        everything = tuple(range(len(examples[0])))
        for mapped in {everything, *((each,) for each in everything)}:
            calls = [
                [(x if at in mapped else examples[0])[at] for at in everything] for x in examples
            ]
            expected = map(stack, zip(*(results(row.function, *args) for args in calls)))
            args = [stack(xs) if at in mapped else xs[0] for at, xs in enumerate(zip(*calls))]
            axes = tuple(0 if at in mapped else None for at in everything)
            assert_close(results(sunsu.vmap(row.function, axes), *args), list(expected), row.slack)
