"""The trampoline, the thread pool and host calls, driven by small hand-written entry points."""

import concurrent.futures

import numpy as np
import pytest

from sunsu.engine.base.dtypes import F32, F64, I32, I64
from sunsu.engine.compiler.cpu import context
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module
from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime import externals, machine, pool, trampoline
from sunsu.engine.runtime.host import Server
from sunsu.engine.runtime.trampoline import Field


def build(body, server=None):
    """A builtin whose entry point is `body(f, buffers, context)`."""
    module = Module(machine.host_target())
    f = Function(module)
    buffers, _, ctx = (f.parameter(POINTER) for _ in range(3))
    body(f, buffers, ctx)
    f.finish(f.constant(0, I32), "entry")
    library = machine.Library(machine.object_code(str(module), module.target), ["entry"], {})
    fields = pool.the_pool().slots | {Field.RELEASES_GIL: 1}
    addresses = [externals.address(name) for name in module.externals]
    return trampoline.builtin(library, server or Server((), pool.the_pool()), fields, addresses)


def for_each_element(count, dtype, change):
    def task(f):
        data, i = f.parameter(POINTER), f.parameter(I64)
        f.store(data.offset(i, dtype), change(f.load(data.offset(i, dtype), dtype)))

    def body(f, buffers, ctx):
        context.emit_parallel(f, ctx, f.module.shared("t", task), f.load(buffers, POINTER), count)

    return build(body)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 1001])
def test_every_task_runs_once_whoever_else_is_calling(count):
    increment = for_each_element(count, I64, lambda x: x + 1)

    def repeat(_):
        counts = np.zeros(count, np.int64)
        for _ in range(500):
            increment(counts)
        return counts

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        np.testing.assert_array_equal(list(threads.map(repeat, range(3))), 500)
    np.testing.assert_array_equal(repeat(0), 500)


def test_subnormals_are_flushed_on_every_thread_and_only_inside():
    shrink = for_each_element(200_000, F32, lambda x: x * 1e-10)
    values = np.full(200_000, 1e-30, np.float32)
    shrink(values)
    assert not values.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_python_keeps_subnormals_in_a_host_call_and_its_error_stops_later_calls():
    seen = []

    def server(request, pointers):
        seen.append((request, np.float32(1e-30) * np.float32(1e-10) > 0))
        if request == 1:
            raise KeyError("second")

    def body(f, buffers, ctx):
        for number in range(3):
            context.emit_host_call(f, ctx, number, buffers)

    with pytest.raises(KeyError, match="second"):
        build(body, server)()
    assert seen == [(0, True), (1, True)]


def test_an_external_is_the_named_routine():
    def body(f, buffers, ctx):
        size, x, step, result = (context.read(f, buffers, i) for i in range(4))
        norm = context.emit_external(f, ctx, "blas:dnrm2")
        f.store(result, f.call(norm, F64, 1, size, x, step))

    result = np.zeros(())
    run = build(body)
    run(np.array(2, np.int32), np.array([3.0, 4.0]), np.array(1, np.int32), result)
    assert result == 5


@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "skylake-avx512", "aarch64"])
def test_the_runtime_compiles_for_every_family(cpu):
    module = Module(named_target(cpu, machine.host_target()))
    trampoline.emit_trampoline(module)
    pool.emit_pool(module)
    assert machine.object_code(str(module), module.target)
