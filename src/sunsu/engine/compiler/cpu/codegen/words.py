"""The instructions that add several narrow products to each 32-bit lane of a sum."""

from sunsu.engine.base.dtypes import BF16, I8, I16, I32, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, type_suffix


def in_pairs(products: Value) -> Value:
    """The sums of neighbours. For widened integers LLVM then finds `pmaddwd`, or `vpdpwssd`."""
    even, odd = (products.shuffle(range(start, products.lanes, 2)) for start in (0, 1))
    return even + odd


def multiply_words(dtype: DType, left: Value, right: Value, total: Value) -> Value:
    """`total` plus, in each lane, the products of the terms of this dtype that the lane holds."""
    f, lanes = total.function, total.lanes
    if dtype == I16:
        return total + in_pairs(left.bitcast(I16).cast(I32) * right.bitcast(I16).cast(I32))
    # These instructions have no form for less than 16 bytes, so a shorter vector is repeated.
    picks = [lane % lanes for lane in range(max(lanes, 4))]
    total, left, right = (each.shuffle(picks) for each in (total, left, right))
    if dtype == BF16:
        name, unit = f"llvm.x86.avx512bf16.dpbf16ps.{32 * len(picks)}", I32
    else:
        types = f"{type_suffix(I32, 4)}.{type_suffix(I8, 16)}"
        name, unit = f"llvm.aarch64.neon.{'sdot' if dtype == I8 else 'udot'}.{types}", I8
    args = total, left.bitcast(unit), right.bitcast(unit)
    return f.call_external(name, total.dtype, len(picks), *args).shuffle(range(lanes))
