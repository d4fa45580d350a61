"""Runs one operation of `compiler.maths` over NumPy arrays, with nothing else of the compiler."""

import ctypes

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.cpu import context, maths
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Pair
from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime import machine

TARGETS = {
    cpu: named_target(cpu, machine.host_target())
    for cpu in ("x86-64", "haswell", "skylake-avx512", "aarch64")
}
RUNNABLE = {cpu: target for cpu, target in TARGETS.items() if machine.can_run(target)}
RUNNABLE = RUNNABLE or {"native": machine.host_target()}


def _load(function, pointer, dtype, lanes):
    stored, parts = maths.memory_dtype(dtype)
    raw = function.load(pointer, stored, lanes * parts)
    if parts == 2:
        raw = Pair(*(raw.shuffle(range(part, 2 * lanes, 2)) for part in (0, 1)))
    return maths.decode(raw, dtype)


def _store(function, pointer, value, dtype, lanes):
    raw = maths.encode(value, dtype)
    if isinstance(raw, Pair):
        raw = raw.first.shuffle([at // 2 + at % 2 * lanes for at in range(2 * lanes)], raw.second)
    function.store(pointer, raw)


def kernel_text(name, operands, result, target, lanes, params=None, inline=True):
    """A loop over arrays. An operand is a dtype, or a NumPy scalar that becomes a constant."""
    types = [each.dtype if isinstance(each, np.generic) else each for each in operands]
    function = Function(Module(target))
    count, output = function.parameter(dtypes.I64), function.parameter(POINTER)
    pointers = [function.parameter(POINTER) for _ in operands]
    with context.flushing_subnormals(function), function.loop(0, count, lanes) as at:
        values = [
            maths.constant(function, each, dtype)
            if isinstance(each, np.generic)
            else _load(function, pointer.offset(at, dtype), dtype, lanes)
            for each, dtype, pointer in zip(operands, types, pointers)
        ]
        source = types[name == "select"]
        assert maths.supports(name, source), f"{name} is not compiled for {source}"
        value = maths.apply(function, name, values, source, result, params or {}, inline)
        _store(function, output.offset(at, result), value, result, lanes)
    function.finish(None, "kernel")
    return str(function.module)


def compile_kernel(name, operands, result, target=None, lanes=8, params=None, inline=True):
    """The operation as a function of one-dimensional arrays."""
    target = target or machine.host_target()
    text = kernel_text(name, operands, result, target, lanes, params, inline)
    library = machine.Library(machine.object_code(text, target), ["kernel"], {})
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(operands) + 1))

    def run(*arrays):
        size = max(each.size for each in arrays)
        padded = -(-size // lanes) * lanes
        inputs = [np.resize(each, padded) if each.shape != (padded,) else each for each in arrays]
        output = np.empty(padded, dtypes.storage_dtype(result))
        inputs = [np.ascontiguousarray(each) for each in inputs]
        signature(library["kernel"])(padded, *(each.ctypes.data for each in (output, *inputs)))
        return output[:size]

    return run


def compiled(name, *arrays, result=None, **options):
    """Compile the operation for these arrays and run it."""
    operands = [each if isinstance(each, np.generic) else each.dtype for each in arrays]
    return compile_kernel(name, operands, result or arrays[-1].dtype, **options)(*arrays)


def assert_same(actual, expected, *inputs):
    """Equal values with equal signs of zero. Any NaN equals any other."""
    assert actual.dtype == expected.dtype
    same = actual == expected
    if dtypes.KINDS[actual.dtype] in "fc":
        same |= np.isnan(actual) & np.isnan(expected)
    if dtypes.KINDS[actual.dtype] == "f":
        same &= (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)
    shown = [np.broadcast_to(each, same.shape)[~same][:4] for each in (*inputs, actual, expected)]
    assert same.all(), f"operands, result and expectation: {shown}"
