"""Compiled `sort`, `top_k` and `cumulative` against their NumPy rules."""

import ctypes
import itertools

import numpy as np
import pytest
from engine.compiler.maths.kernels import RUNNABLE, TARGETS, assert_same

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import (
    BF16,
    BOOL,
    C64,
    C128,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U32,
    U64,
)
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module
from sunsu.engine.compiler.cpu.routines import sort_words
from sunsu.engine.compiler.generate import generate
from sunsu.engine.core import ArrayType, from_buffer, stage
from sunsu.engine.primitives.cumulative import cumulative
from sunsu.engine.primitives.sorting import sort, top_k
from sunsu.engine.runtime import compile_program, machine

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

exhaustive = pytest.mark.exhaustive
REAL = [BOOL, I8, U8, I16, I32, U32, I64, U64, F16, BF16, F32, F64]
_random = np.random.default_rng(0)


def data(dtype, *shape, special=True):
    """Random values with many ties, extremes among them."""
    if dtypes.KINDS[dtype] in "iu":
        limits = np.iinfo(dtype)
        values = _random.integers(limits.min, limits.max, shape, dtype)
        ties = np.array([limits.min, limits.max, 0, 1], dtype)
    elif dtypes.KINDS[dtype] == "c":
        return (_random.integers(-3, 3, shape) + 1j * _random.normal(size=shape)).astype(dtype)
    else:
        values = _random.normal(size=shape).astype(dtype)
        ties = np.array(
            [0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1] if special else [0, 1]
        ).astype(dtype)
    return np.where(_random.random(shape) < 0.3, _random.choice(ties, shape), values)


def staged(primitive, arrays, params):
    def function(*operands):
        results = primitive(*operands, **params)
        return results if primitive.multiple_results else [results]

    return stage(function, [ArrayType(x.shape, x.dtype, False) for x in arrays]).program


def both(primitive, *arrays, **params):
    """Pairs of a compiled result and the NumPy rule's."""
    executable = compile_program(staged(primitive, arrays, params))
    results = executable(*(from_buffer(ArrayType(x.shape, x.dtype, False), x) for x in arrays))
    expected = primitive.evaluate(*arrays, **params)
    return zip(map(np.asarray, results), expected if primitive.multiple_results else [expected])


def check(primitive, *arrays, **params):
    for actual, expected in both(primitive, *arrays, **params):
        assert actual.shape == expected.shape
        assert_same(actual, expected)


@pytest.fixture(params=[pytest.param(cpu, marks=exhaustive) for cpu in RUNNABLE] + ["native"])
def cpu(request, monkeypatch):
    monkeypatch.setenv("SUNSU_CPU", request.param)


PATTERNS = {
    "random": lambda n: _random.integers(-(2**31), 2**31, n),
    "ascending": np.arange,
    "descending": lambda n: -np.arange(n),
    "organ pipe": lambda n: abs(np.arange(n) - n // 2),
    "equal": lambda n: np.full(n, 7),
    "two values": lambda n: _random.choice([-(2**31), 2**31 - 1], n),
    "sawtooth": lambda n: np.arange(n) % (n // 9 + 1),
}


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [I32, I64])
@pytest.mark.parametrize("patience", [48, 0])
def test_words_sort_at_every_length_and_stay_in_bounds(dtype, cpu, patience, monkeypatch):
    monkeypatch.setattr(sort_words, "_PATIENCE", patience)
    function = Function(Module(RUNNABLE[cpu]))
    parameters = [function.parameter(each) for each in (POINTER, POINTER, POINTER, I64)]
    sort_words.sort_words(*parameters, 2**30, dtype)
    function.finish(None, "sort")
    library = machine.Library(
        machine.object_code(str(function.module), RUNNABLE[cpu]), ["sort"], {}
    )
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(library["sort"])
    lengths = [*range(1, 150, 7), *range(150, 1200, 61), *range(1020, 1045), 5000, 40_001]
    for length, pattern in itertools.product(lengths, PATTERNS.values()):
        words = pattern(length).astype(dtype) * (2**32 if dtype == I64 else 1)
        padded = np.full((2, length + 64), 5, dtype)
        run(words.ctypes.data, *(row[32:].ctypes.data for row in padded), length)
        assert (padded[0, 32:-32] == np.sort(words)).all()
        assert (padded[:, :32] == 5).all() and (padded[:, -32:] == 5).all()


@pytest.mark.parametrize("dtype", [*REAL, C64])
def test_sort_of_each_dtype_is_stable(dtype, cpu):
    keys = data(dtype, 3, 37)
    check(sort, keys, axis=1, key_count=1)
    check(sort, keys, data(I32, 3, 37), axis=1, key_count=1)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2,), 0), ((5000, 3), 1), ((7, 1), 1), ((0, 4), 1), ((5, 128, 3), 1), ((129, 4), 0),
     ((40, 3001), 1), ((2, 70_001), 1)],
)  # fmt: skip
def test_sort_along_any_axis(shape, axis, cpu):
    check(sort, data(F32, *shape), axis=axis, key_count=1)
    check(sort, data(U32, *shape), data(F64, *shape), axis=axis, key_count=1)


@pytest.mark.parametrize("keys", [(I8, BOOL, F16), (F32, I32), (U8, F64, I64)])
def test_sort_by_several_keys(keys, cpu):
    check(sort, *(data(dtype, 2, 700) for dtype in (*keys, C128)), axis=1, key_count=len(keys))


@pytest.mark.parametrize(
    ("dtype", "shape", "k"),
    [(F32, (9, 1000), 5), (F32, (300, 8), 2), (F32, (128,), 1), (F32, (2, 50_000), 900),
     (F32, (3, 200), 200), (F32, (4, 1), 1), (F32, (4, 5), 0), (F64, (3, 777), 40),
     (F64, (3, 20), 4), (BF16, (3, 333), 7), (U8, (3, 500), 20), (BOOL, (3, 500), 20),
     (I64, (3, 500), 3)],
)  # fmt: skip
def test_top_k_takes_the_first_of_equals(dtype, shape, k, cpu):
    check(top_k, data(dtype, *shape), k=k)
    check(top_k, _random.normal(0, 50, shape).astype(dtype), k=k)
    check(top_k, np.sort(_random.normal(0, 50, shape).astype(dtype)), k=k)


@pytest.mark.parametrize("operation", ["add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("dtype", [BOOL, I8, U64, BF16, F32, F64, C64])
def test_cumulative_of_each_dtype(dtype, operation, cpu):
    x = data(dtype, 21, 19, special=operation in ("maximum", "minimum"))
    x = np.where(x == 0, np.ones_like(x), x) if dtypes.KINDS[dtype] == "f" else x
    for axis, reverse in (0, False), (1, True):
        ((actual, expected),) = both(cumulative, x, axis=axis, operation=operation, reverse=reverse)
        if dtypes.KINDS[dtype] in "fc":
            tolerance = float(dtypes.finfo(dtype).eps) * (1 if dtype == BF16 else 20)
            np.testing.assert_allclose(
                actual.astype(C128), expected.astype(C128), tolerance, tolerance
            )
        else:
            assert_same(actual, expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2,), 0), ((50, 3), 1), ((64, 4096), 1), ((3, 40, 2051), 1), ((9, 1025), 0), ((99, 2), 0)],
)
def test_cumulative_along_any_axis(shape, axis, reverse, cpu):
    check(cumulative, data(I32, *shape), axis=axis, operation="add", reverse=reverse)


def test_a_long_float32_sum_is_rounded_only_once():
    x = _random.random(10_000_000, F32)
    ((actual, expected),) = both(cumulative, x, axis=0, operation="add", reverse=False)
    assert abs(actual.view(I32) - expected.view(I32)).max() <= 1
    assert (actual[1:] >= actual[:-1]).all()


@pytest.mark.parametrize("name", [pytest.param(each, marks=exhaustive) for each in TARGETS])
def test_every_target_gets_native_code(name):
    for primitive, params in [
        (sort, {"axis": 1, "key_count": 1}),
        (top_k, {"k": 3}),
        (cumulative, {"axis": 1, "operation": "add", "reverse": False}),
    ]:
        generated = generate(staged(primitive, [data(F32, 3, 5000)], params), TARGETS[name])
        assert not generated.host_calls
        assert machine.object_code(generated.text, TARGETS[name])
