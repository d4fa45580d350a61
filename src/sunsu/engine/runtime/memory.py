"""Memory for results and scratch space.

Fresh memory costs a page fault for every 4 KB, which is more than a streaming kernel spends on the
data itself. So large arrays borrow a block, which returns here when the array and all its views
have gone. Nothing here takes a lock, since a block can return in the middle of any code.
"""

import sys
import weakref
from collections.abc import Callable

import numpy as np

from sunsu.engine.base.dtypes import DType, storage_dtype
from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.core import ArrayType, ConcreteArray, Shape

POOLED_BYTES = 32 << 10  # Below this size, malloc reuses memory by itself.
_ALIGNMENT = 64
_IDLE_BYTES = 1 << 30
_IDLE_BYTES_WHEN_GROWING = 64 << 20  # So the pool adds at most this much to peak memory.


class OutOfMemoryError(JaxRuntimeError, MemoryError):
    """An array is too large to allocate."""


def out_of_memory(nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(f"RESOURCE_EXHAUSTED: Out of memory allocating {nbytes:,} bytes.")


class _Block(np.ndarray):
    """Raw bytes. NumPy makes a view refer straight to the owner of its data, unless that owner is
    of another class, like this one. So views of a borrower keep the borrower itself alive."""

    __slots__ = ("start",)
    start: int


class _Loan(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("block",)
    block: _Block


class _Blocks:
    def __init__(self) -> None:
        self.idle: dict[int, list[_Block]] = {}
        self.idle_bytes = 0
        self.loans: dict[int, _Loan] = {}

    def lend(self, shape: Shape, dtype: DType, size: int) -> np.ndarray:
        try:
            block = self.idle[size].pop()
            self.idle_bytes -= size
        except LookupError:
            block = self.allocate(size)
        array = np.ndarray(shape, dtype, block, block.start)
        loan = _Loan(array, self.take_back)
        loan.block = block
        self.loans[id(loan)] = loan
        return array

    def take_back(
        self, loan: _Loan, id: Callable[[object], int] = id, limit: int = _IDLE_BYTES
    ) -> None:  # The defaults outlive the module's globals, as some arrays do at exit.
        del self.loans[id(loan)]
        size = loan.block.size
        if self.idle_bytes + size <= limit:
            self.idle.setdefault(size, []).append(loan.block)
            self.idle_bytes += size

    def allocate(self, size: int) -> _Block:
        for limit in (_IDLE_BYTES_WHEN_GROWING, 0):
            self.trim(limit)
            try:
                block = _Block(size, np.uint8)
            except (MemoryError, ValueError, OverflowError):
                continue
            block.start = -block.ctypes.data % _ALIGNMENT
            return block
        raise out_of_memory(size)

    def trim(self, limit: int) -> None:
        """Free idle blocks, oldest sizes first, until `limit` bytes of them remain."""
        groups = list(self.idle.copy().items())
        total = sum(size * len(blocks) for size, blocks in groups)
        for size, blocks in groups:
            if total > limit or not blocks:
                total -= size * len(self.idle.pop(size, ()))
        self.idle_bytes = total


_blocks = _Blocks()


def allocation(array_type: ArrayType) -> tuple[Callable[..., np.ndarray], tuple[object, ...]]:
    """A function and its arguments, which together make an uninitialised buffer."""
    args = array_type.shape, storage_dtype(array_type.dtype)
    if array_type.nbytes < POOLED_BYTES:
        return np.empty, args
    step = 1 << (array_type.nbytes.bit_length() - 4)  # Eight sizes to an octave share blocks.
    return _blocks.lend, (*args, -(-array_type.nbytes // step) * step + _ALIGNMENT)


def empty(array_type: ArrayType) -> np.ndarray:
    """An uninitialised buffer."""
    function, args = allocation(array_type)
    return function(*args)


def release_idle() -> None:
    """Give all idle blocks back to the system."""
    _blocks.trim(0)


def _references(array: ConcreteArray) -> int:
    return sys.getrefcount(array.buffer)


_SOLE_OWNER = _references(ConcreteArray(ArrayType((), np.dtype(bool)), np.empty((), bool)))


def writable_buffer(array: ConcreteArray, result: ArrayType) -> np.ndarray:
    """The bytes of a donated array, as a buffer for `result`. They are copied if shared."""
    unshared = _references(array) == _SOLE_OWNER
    buffer = array.buffer
    owned = buffer.base is None or type(buffer.base) is _Block
    if unshared and owned and buffer.flags.writeable:
        if array.type is result or array.type.matches(result):
            return buffer
        return buffer.reshape(-1).view(storage_dtype(result.dtype)).reshape(result.shape)
    copy = empty(result)
    copy.reshape(-1).view(buffer.dtype)[...] = buffer.reshape(-1)
    return copy
