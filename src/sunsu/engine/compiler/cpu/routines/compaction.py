"""Moving the chosen lanes of a vector to its front, without branches."""

import functools

from sunsu.engine.base.dtypes import I32, I64, U8, U32, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, type_suffix
from sunsu.engine.compiler.target import Target


def grouping_lanes(target: Target, dtype: DType) -> int:
    """The lanes of the vectors that `grouped` takes."""
    return target.vector_bytes // dtype.itemsize if "avx2" in target.features else 1


def mask_bits(mask: Value) -> Value:
    """A 64-bit word with one bit for each lane."""
    if mask.lanes == 1:
        return mask.cast(I64)
    word = mask.function.assign(f"bitcast {mask} to i{mask.lanes}")
    if mask.lanes == 64:
        return Value(mask.function, word, I64)
    return mask.function.value(f"zext i{mask.lanes} {word} to i64", I64)


def grouped(vector: Value, goes_first: Value) -> Value:
    """The lanes of a mask in their order, followed by the others."""
    function, dtype, lanes = vector.function, vector.dtype, vector.lanes
    if lanes == 1:
        return vector
    if "avx512f" in function.target.features:
        name = f"llvm.x86.avx512.mask.compress.{type_suffix(dtype, lanes)}"
        others = function.call_external(name, dtype, lanes, vector, vector, ~goes_first)
        others = others.shuffle(range(lanes)[::-1])
        return function.call_external(name, dtype, lanes, vector, others, goes_first)
    table = function.module.table(function, _permutations(lanes), U64)
    picks = function.load(table.offset(mask_bits(goes_first), U64), U8, 8).cast(U32)
    return function.call_external(
        "llvm.x86.avx2.permd", I32, 8, vector.bitcast(I32), picks
    ).bitcast(dtype)


@functools.cache
def _permutations(lanes: int) -> list[int]:
    """For each mask, the eight 32-bit pieces of a vector in their grouped order, a byte each."""
    return [
        int.from_bytes(sorted(range(8), key=lambda at: -(mask >> at * lanes // 8 & 1)), "little")
        for mask in range(1 << lanes)
    ]
