"""LLVM never sees the mask of a load or a store as a constant, since it would miscompile some."""

import re

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu.engine.base.dtypes import BOOL, F32
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.runtime.machine import host_target


def masked_calls(function):
    return [line for line in function.lines if "llvm.masked" in line]


@pytest.mark.parametrize("stride", [1, 2, 50])
@pytest.mark.parametrize("known", [False, True])
def test_a_known_mask_leaves_a_plain_access_or_none(known, stride):
    f = Function(Module(host_target()))
    pointer, unknown = f.parameter(POINTER), f.parameter(BOOL, 4)
    mask = f.constant(known, BOOL) & (f.constant(True, BOOL, 4) if known else unknown)
    place = pointer, Buffer(F32, 1000), access.Position(lanes=tuple(range(0, 4 * stride, stride)))
    access.write(*place, access.read(*place, mask), mask)
    assert bool(f.lines) == known and not masked_calls(f)


def test_a_mask_that_is_written_out_is_hidden():
    f = Function(Module(host_target()))
    pointer, mask = f.parameter(POINTER), f.vector([True, False, False, True], BOOL)
    f.store(pointer, f.load(pointer, F32, 4, mask), mask)
    assert [bool(re.search(r"<4 x i1> %", line)) for line in masked_calls(f)] == [True, True]
    assert any("volatile" in line for line in f.slots)


@pytest.mark.parametrize("shape", [(7, 12, 2), (40, 3, 3), (2, 3, 21)])
def test_masks_that_unrolling_decides(shape):
    def stencil(x, library):
        padded = library.pad(x, 1)
        return padded[:-2, :-2, :-2] + padded[2:, 2:, 2:] * padded[1:-1, 2:, :-2]

    x = np.random.default_rng(0).integers(1, 99, shape).astype(np.float32)
    np.testing.assert_array_equal(sunsu.jit(lambda x: stencil(x, jnp))(x), stencil(x, np))
