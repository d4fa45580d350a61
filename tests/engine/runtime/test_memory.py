"""The pool of blocks for large results."""

import numpy as np
import pytest

from sunsu.engine.base.dtypes import F32, U8
from sunsu.engine.core import ArrayType
from sunsu.engine.runtime import memory
from sunsu.errors import JaxRuntimeError


def test_a_block_is_aligned_and_is_reused_only_when_every_view_has_gone():
    large = ArrayType((300, 101), F32)
    first = memory.empty(large)
    address = first.ctypes.data
    assert address % 64 == 0
    view = np.asarray(memoryview(first[5:].T[2:]))
    del first
    second = memory.empty(large)
    assert second.ctypes.data != address
    del view
    assert memory.empty(large).ctypes.data == address


def test_idle_blocks_make_way_for_new_sizes():
    for megabytes in range(20, 60, 4):
        memory.empty(ArrayType((megabytes << 20,), U8))
    idle = sum(size * len(blocks) for size, blocks in memory._blocks.idle.items())
    assert 56 << 20 <= idle <= (64 + 57) << 20
    memory.release_idle()
    assert not memory._blocks.idle


@pytest.mark.parametrize("size", [2**50, 2**70])
def test_an_impossible_size_is_an_error(size):
    with pytest.raises(JaxRuntimeError, match="Out of memory"):
        memory.empty(ArrayType((size,), F32))
