"""Masked loads of elements for which the processor has no such instruction.

AVX2 has none for 8 and 16 bits, and SSE and NEON have none at all. LLVM then branches at each lane,
which is slow to run and to compile. But the lanes that a mask turns off nearly always lie in the
buffer too, so they can be read and dropped.
"""

from sunsu.engine.base.dtypes import BOOL, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable
from sunsu.engine.compiler.ir.expr import Buffer


def load_and_drop(pointer: Value, buffer: Buffer, first: Value, raw: DType, mask: Value) -> Value:
    """The `raw` elements of `buffer` from number `first` on, with zeros where `mask` is false."""
    function, lanes = pointer.function, mask.lanes
    start = pointer.offset(first, raw)
    # If a task holds only a part of the buffer, the lanes that are on are all that surely exists.
    is_unsafe = first.bitcast(U64) > buffer.size - lanes if buffer.home.is_whole else (~mask).any()

    def lane_by_lane(callee: Function) -> Value:
        return callee.load(callee.parameter(POINTER), raw, lanes, callee.parameter(BOOL, lanes))

    safe = function.select(is_unsafe, function.module.table(function, [0] * lanes, raw), start)
    result = Variable(function.select(mask, function.load(safe, raw, lanes), 0))
    with function.when(is_unsafe, rare=True):
        name = function.module.shared((load_and_drop, raw, lanes), lane_by_lane)
        result.set(function.call(name, raw, lanes, start, mask))
    return result.get()
