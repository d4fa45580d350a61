"""What the machine can do at best: multiply-adds that stay in registers, and plain streaming."""

import ctypes
import threading
import time

import numpy as np
import timing

from sunsu.engine.base.cores import usable_cores
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Variable
from sunsu.engine.runtime import machine

TRIALS = 7
ROUNDS = 20_000_000
STREAMED_BYTES = 2e9


def _best_seconds(tasks):
    """The shortest time in which the tasks all finish, each on a thread of its own."""
    times = []
    for _ in range(TRIALS):
        threads = [threading.Thread(target=task) for task in tasks]
        started = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        times.append(time.perf_counter() - started)
    return min(times)


def _operations_per_second(dtype):
    target = machine.host_target()
    # Enough independent sums to hide the latency of every unit, and few enough not to spill.
    lanes, chains = target.vector_bytes // dtype.itemsize, target.vector_registers - 4
    module = Module(target)
    f = Function(module)
    memory = f.parameter(POINTER)
    factor, *starts = (f.load(memory.offset(n, dtype), dtype, lanes) for n in range(chains + 1))
    sums = [Variable(start) for start in starts]
    with f.loop(0, ROUNDS):
        for each in sums:
            each.set(f.multiply_add(each.get(), factor, factor))
    f.line(f"store {sum(each.get() for each in sums)}, {memory}, align 1")
    f.finish(name="spin")

    library = machine.Library(machine.object_code(str(module), target), ["spin"], {})
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])

    def task():
        numbers = np.full(lanes + chains, 0.5, dtype)
        spin(numbers.ctypes.data)

    threads = usable_cores()
    return 2 * ROUNDS * lanes * chains * threads / _best_seconds([task] * threads)


def arithmetic():
    """Floating-point operations per second on all cores, by dtype."""
    return {name: _operations_per_second(np.dtype(name)) for name in ("float32", "float64")}


def bandwidth(footprint):
    """Bytes read and written per second by `np.add` on all cores, over that much memory."""
    threads, repeats = usable_cores(), round(STREAMED_BYTES / int(footprint))

    def task(x, y, out):
        return lambda: [np.add(x, y, out=out) for _ in range(repeats)]

    # Rows are whole cache lines long and aligned, so that no vector straddles two lines.
    length = int(footprint) // (3 * threads * 64) * 64
    memory = np.ones(3 * threads * length + 64, np.uint8)
    rows = memory[-memory.ctypes.data % 64 :][: 3 * threads * length].view(np.int32)
    tasks = [task(*part) for part in rows.reshape(threads, 3, -1)]
    return {"rate": rows.nbytes * repeats / _best_seconds(tasks)}


if __name__ == "__main__":
    timing.serve(arithmetic, bandwidth)
