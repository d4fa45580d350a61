"""Hunts for miscompilation: `python hunt.py --count 1000`, or `--seconds 600`.

Each random program runs eagerly on NumPy and then compiled, in worker processes that differ in
their number of threads and in their CPU. Every buffer that compiled code is given ends or starts
at an unreadable page, so a stray access is a crash, which is reported with its seed.
"""

import argparse
import ctypes
import faulthandler
import itertools
import mmap
import os
import subprocess
import sys
import time
import traceback

import numpy as np
import random_programs

import sunsu
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage
from sunsu.engine.runtime import compile_program
from sunsu.engine.runtime.machine import can_run, host_target

PATIENCE = 120  # Seconds after which a program counts as hung.


def guarded(shape, dtype, at_end, alignment=1):
    """An array full of junk, up against a page that cannot be touched."""
    nbytes = -(-int(np.prod(shape)) * dtype.itemsize // alignment) * alignment
    pages = -(-nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xA5
    if os.name == "posix":
        for page in (0, pages - 1):
            address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (pages - 1) * mmap.PAGESIZE - nbytes if at_end else mmap.PAGESIZE
    return np.ndarray(shape, dtype, memory, start)


def run_compiled(seed, inputs):
    staged = stage(lambda *xs: random_programs.run(seed, xs)[0], [x.type for x in inputs])
    arrays, at_end = [*staged.captured, *inputs], seed % 4 != 0
    donated = range(len(arrays)) if seed % 5 == 0 else ()
    if seed % 3 == 0:
        verify(generate(staged.program, host_target(), donated).report)
    executable = compile_program(staged.program, tuple(donated))
    buffers = [guarded(x.shape, x.buffer.dtype, at_end) for x in arrays]
    for buffer, array in zip(buffers, arrays):
        buffer[...] = array.buffer
    outputs = [
        buffers[executable.aliases[number]].reshape(each.shape)
        if number in executable.aliases
        else guarded(each.shape, each.dtype, at_end)
        for number, each in enumerate(executable.output_types)
    ]
    arena = guarded((executable.arena_bytes,), np.dtype(np.uint8), at_end, alignment=64)
    executable.run(*buffers, *outputs, *[arena] * bool(executable.arena_bytes))
    for number, (buffer, array) in enumerate(zip(buffers, arrays)):
        unchanged = buffer.tobytes() == array.buffer.tobytes()
        assert unchanged or number in executable.aliases.values(), f"input {number} was written"
    return outputs


def check(seed):
    with sunsu.enable_x64(True):
        inputs = random_programs.random_inputs(seed)
        with sunsu.disable_jit():
            expected, tolerances = random_programs.run(seed, inputs)
        for want, got, tolerance in zip(expected, run_compiled(seed, inputs), tolerances):
            assert (want.shape, want.dtype) == (got.shape, got.dtype)
            want = np.asarray(want)
            if tolerance is None:
                tolerance = 1e-3 * max(1, np.abs(want).max(initial=0))
            if want.dtype.itemsize == 2 and want.dtype.kind not in "iu":
                want, got = want.astype(np.float32), got.astype(np.float32)
            if tolerance:
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
            else:
                np.testing.assert_array_equal(got, want)


def work(seeds):
    for seed in seeds:
        print(f"start {seed}", flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            check(seed)
        except Exception:
            print(f"FAILED {seed}: {traceback.format_exc(limit=-3)!r}", flush=True)


def runnable_cpus():
    """One CPU for each vector width that this machine has."""
    older = ["haswell", "x86-64-v2"]
    return ["native", *(cpu for cpu in older if can_run(named_target(cpu, host_target())))]


def configurations():
    cpus = runnable_cpus()
    return [
        {"SUNSU_THREADS": "125"[(n + turn) % 3], "SUNSU_CPU": cpu}
        for turn in range(3)
        for n, cpu in enumerate(cpus)
    ]


def run_worker(seeds, configuration):
    """The failures among `seeds`. A worker that crashes is followed by another."""
    failures = []
    while seeds:
        command = [sys.executable, __file__, "--seeds", *map(str, seeds)]
        settings = {"SUNSU_GUARDS": "off", "SUNSU_CACHE_DIR": os.devnull, **configuration}
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        lines = done.stdout.splitlines()
        failures += [f"{line} {configuration}" for line in lines if line.startswith("FAILED")]
        if not done.returncode:
            break
        started = sum(line.startswith("start") for line in lines)
        failures.append(
            f"CRASHED {seeds[max(started - 1, 0)]}: {done.stderr[-300:]} {configuration}"
        )
        seeds = seeds[started:] if started else []
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="how many programs to run")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these, in this process")
    parser.add_argument("--batch", type=int, default=250, help="programs for each worker")
    parser.add_argument("--everywhere", action="store_true", help="run each on every CPU")
    options = parser.parse_args()
    if options.seeds:
        return work(options.seeds)
    seeds, deadline = (
        range(options.first, options.first + options.count),
        time.time() + options.seconds,
    )
    ran = failed = 0
    for configuration in itertools.cycle(configurations()):
        batch = seeds[ran : ran + options.batch]
        if not batch or time.time() > deadline:
            break
        cpus = [{"SUNSU_CPU": cpu} for cpu in runnable_cpus()] if options.everywhere else [{}]
        failures = [each for cpu in cpus for each in run_worker(batch, configuration | cpu)]
        ran, failed = ran + len(batch), failed + len(failures)
        print(*failures, f"{ran - failed} passed, {failed} failed", sep="\n", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
