"""Masked loads of consecutive elements, where the processor has no such instruction.

That is so on NEON and SSE, and for 8 and 16 bits on AVX2. LLVM would spell out a branch for each
lane, which is slow to compile and to run. Here that is one function, for the rare cases.
"""

from typing import TYPE_CHECKING

from sunsu.engine.base.dtypes import I64, U8, DType
from sunsu.engine.compiler.cpu.codegen.values import POINTER, Value, Variable

if TYPE_CHECKING:
    from sunsu.engine.compiler.cpu.codegen.builder import Function

_FEW_LANES = 8  # For these, the branches are as quick.
_PAGE_BYTES = 4096  # Every system's pages are a multiple of this.


def is_emulated(f: "Function", dtype: DType, lanes: int) -> bool:
    return not f.target.has_masked_loads(dtype.itemsize) and lanes > _FEW_LANES


def load(pointer: Value, dtype: DType, mask: Value) -> Value:
    """A vector that lies in one page, beside a lane that may be read, can be loaded whole."""
    f, lanes, nbytes = pointer.function, mask.lanes, mask.lanes * dtype.itemsize

    def lane_by_lane(g: "Function") -> Value:
        return g.masked_load(g.parameter(POINTER), dtype, g.parameter(U8, lanes).ne(0))

    pointer = f.select(mask.any(), pointer, f.module.data(f, bytes(nbytes)))
    in_page = f.value(f"ptrtoint {pointer} to i64", I64) & (_PAGE_BYTES - 1)
    result = Variable(f.constant(0, dtype, lanes))
    slow, quick, after = f.label(), f.label(), f.label()
    f.branch(in_page > _PAGE_BYTES - nbytes, slow, quick, rare=True)
    f.begin(slow)
    function = f.module.shared(("masked load", dtype, lanes), lane_by_lane)
    result.set(f.call(function, dtype, lanes, pointer, mask.cast(U8)))
    f.jump(after)
    f.begin(quick)
    result.set(f.load(pointer, dtype, lanes))
    f.jump(after)
    f.begin(after)
    return f.select(mask, result.get(), 0)
