"""Runs one program plainly and then compiled, and compares the results.

Every buffer that compiled code is given ends or starts at an unreadable page, so that a stray
access is a crash.
"""

import ctypes
import math
import mmap
import os
import re
import warnings
from unittest import mock

import numpy as np
from fuzz import vocabulary

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.compiler import generate as generator
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.core import stage
from sunsu.engine.runtime import compile_program

_generate = generator.generate


def _generate_and_verify(*args):
    generated = _generate(*args)
    verify(generated.report)
    lengths = set(map(int, re.findall(r"<(\d+) x ", generated.text)))
    assert all(each.bit_count() == 1 for each in lengths), f"vectors of {lengths} lanes"
    return generated


def _guarded(shape, dtype, at_end, alignment=1):
    """An array full of junk, up against a page that cannot be touched."""
    nbytes = -(-math.prod(shape) * dtype.itemsize // alignment) * alignment
    pages = -(-nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xA5
    if os.name == "posix":
        for page in (0, pages - 1):
            address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (pages - 1) * mmap.PAGESIZE - nbytes if at_end else mmap.PAGESIZE
    return np.ndarray(shape, dtype, memory, start)


def _run_guarded(program, inputs, donated, at_end):
    staged = stage(program, [x.type for x in inputs])
    arrays = [*staged.captured, *inputs]
    executable = compile_program(staged.program, tuple(len(staged.captured) + n for n in donated))
    buffers = [_guarded(x.shape, x.buffer.dtype, at_end) for x in arrays]
    for buffer, array in zip(buffers, arrays):
        buffer[...] = array.buffer
    outputs = [
        buffers[executable.aliases[number]].reshape(each.shape)
        if number in executable.aliases
        else _guarded(each.shape, each.dtype, at_end)
        for number, each in enumerate(executable.output_types)
    ]
    arena = _guarded((executable.arena_bytes,), np.dtype(np.uint8), at_end, alignment=64)
    executable.run(*buffers, *outputs, *[arena] * bool(executable.arena_bytes))
    for number, (buffer, array) in enumerate(zip(buffers, arrays)):
        unchanged = buffer.tobytes() == array.buffer.tobytes()
        assert unchanged or number in executable.aliases.values(), f"input {number} was written"
    return outputs


def _run_compiled(program, inputs, donated, memory):
    with mock.patch.object(generator, "generate", _generate_and_verify), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some donated buffers")
        if memory == "ordinary":
            return sunsu.jit(program, donate_argnums=donated)(*inputs)
        return _run_guarded(program, inputs, donated, at_end=memory == "ending")


def _compare(got, wanted, tolerance, name):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
    got, wanted = (np.asarray(each) for each in (got, wanted))
    if got.dtype.itemsize == 2 and got.dtype.kind not in "iu":
        got, wanted = got.astype(np.float32), wanted.astype(np.float32)
    if tolerance < 0:
        tolerance *= -max(1, np.abs(wanted).max(initial=0))
    if tolerance:
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=name)


def _with_notes(run, *args):
    vocabulary.notes.clear()
    return run(*args), vocabulary.notes[:]


def check(program, inputs, tolerances=None, donated=(), memory="ending"):
    """Fail unless `program`, compiled, gives its plain results and makes the same notes.

    A negative tolerance is relative to the largest element. `memory` is "ending" or "starting" at
    an unreadable page, or "ordinary", which goes through `jit`.
    """
    with sunsu.enable_x64(True):
        with vocabulary.plainly():
            wanted, wanted_notes = _with_notes(program, *map(jnp.array, inputs))
        inputs = list(map(jnp.array, inputs))
        got, notes = _with_notes(_run_compiled, program, inputs, donated, memory)
    for number, three in enumerate(zip(got, wanted, tolerances or [0] * len(got), strict=True)):
        _compare(*three, f"result {number}")
    for number, pair in enumerate(zip(notes, wanted_notes, strict=True)):
        _compare(*pair, 0, f"note {number}")
