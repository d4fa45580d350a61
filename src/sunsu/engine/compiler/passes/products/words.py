"""Packs narrow factors into words of several terms, for instructions that multiply them at once.

Such an instruction adds to each 32-bit lane the products of two or four neighbouring terms. So once
the terms are packed, this is a product of 32-bit elements with a shorter sum, and is tiled and cut
like any other. The words have the dtype of the sum, but are only ever moved or multiplied so.
"""

import functools
from typing import NamedTuple

from sunsu.engine.base.dtypes import BF16, F32, I8, I16, U8, U16, U32, DType
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Expr, extent_of
from sunsu.engine.compiler.ir.products import Factor
from sunsu.engine.compiler.ir.statements import Kernel
from sunsu.engine.compiler.passes.products.copies import Copied, flat_copy, strided_copy
from sunsu.engine.compiler.passes.products.forms import Circumstances, candidates, multiplies_pairs
from sunsu.engine.compiler.target import Target

_LEAST_USES = 16  # Of each element, to repay packing it.
_LEAST_TERMS = 8  # Along the axis that is packed, whose last word may be part empty.


class Words(NamedTuple):
    """A word holds neighbouring terms along `axis`, each as `dtype`, and the first lowest."""

    dtype: DType
    axis: Axis

    @property
    def terms(self) -> int:
        return 4 // self.dtype.itemsize

    @property
    def short_axis(self) -> Axis:
        return ex.axis(self.axis.number, -(-self.axis.extent // self.terms))

    def product(self, kernel: Kernel, left: Factor, right: Factor) -> Kernel:
        """`kernel` with these packed factors."""
        axes = tuple(self.short_axis if axis is self.axis else axis for axis in kernel.axes)
        summed = kernel.reduce_axes - {self.axis} | {self.short_axis}
        term = ex.op("multiply", left.load.dtype, left.load, right.load)
        return Kernel(axes, (kernel.stores[0]._replace(value=term),), kernel.sources, summed)


def _term_dtype(left: Factor, right: Factor, target: Target) -> DType | None:
    if left.dtypes == right.dtypes == (BF16, F32):
        return BF16 if target.multiplies_bfloat16 else None
    if not multiplies_pairs(left, right):
        return None
    if target.is_x86:
        return I16
    is_bytes = left.dtypes == right.dtypes and left.dtypes[0].itemsize == 1
    return left.dtypes[0] if is_bytes and target.multiplies_bytes else None


def _starts_on_words(factor: Factor, words: Words) -> bool:
    """Whether its words are those of its buffer, so that windows can go on sharing them."""
    terms, offset = factor.load.index.affine
    others = [stride for term, stride in terms if term is not words.axis]
    counts = *others, offset, words.axis.extent, factor.load.buffer.size
    return factor.stride(words.axis) == 1 and not any(each % words.terms for each in counts)


def words_for(kernel: Kernel, factors: tuple[Factor, Factor], target: Target) -> Words | None:
    """How to pack both factors, if the processor has the instruction and they are used enough."""
    if (dtype := _term_dtype(*factors, target)) is None:
        return None
    if any(extent_of(each.load.axes) * _LEAST_USES > kernel.size for each in factors):
        return None
    shared = kernel.reduce_axes & factors[0].load.axes & factors[1].load.axes
    axes = [axis for axis in kernel.axes if axis in shared and axis.extent >= _LEAST_TERMS]
    axes.sort(key=lambda axis: min(abs(each.stride(axis)) for each in factors))
    for words in (Words(dtype, axis) for axis in axes):
        if all(_starts_on_words(each, words) for each in factors if each.has_windows):
            left, right = (packed(each, words, kernel).factor for each in factors)
            known = Circumstances((left, right), (), {})
            if any(candidates(words.product(kernel, left, right), known, target)):
                return words  # An ordinary kernel could not multiply them.
    return None


def _word(factor: Factor, words: Words) -> Expr:
    """The word at each position of the short axis. Terms past the end are zero."""
    parts = []
    for number in range(words.terms):
        place = ex.index([(words.short_axis, words.terms)], number)
        inside = ex.within(place, words.axis.extent)
        term = ex.substitute(factor.load, {words.axis: place}, inside)  # Masked only for safety.
        term = ex.op("select", term.dtype, inside, term, ex.const(0, term.dtype))
        bits = _bitcast(ex.converted(term, words.dtype), U8 if words.dtype in (I8, U8) else U16)
        shift = ex.const(8 * words.dtype.itemsize * number, U32)
        parts.append(ex.op("shift_left", U32, ex.converted(bits, U32), shift))
    word = functools.reduce(functools.partial(ex.op, "bit_or", U32), parts)
    return _bitcast(word, factor.dtypes[-1])


def _bitcast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else ex.op("bitcast", dtype, value, dtype=dtype)


def packed(factor: Factor, words: Words, product: Kernel) -> Copied:
    """A copy of a factor in words."""
    if not factor.has_windows:
        axes = [words.short_axis if each is words.axis else each for each in factor.axes_in_memory]
        return strided_copy(_word(factor, words), axes, product)
    flat = Words(words.dtype, ex.axis(0, factor.load.buffer.size))
    terms, offset = factor.load.index.affine
    steps = [
        (words.short_axis, 1) if term is words.axis else (term, stride // words.terms)
        for term, stride in terms
    ]
    whole = _word(factor.at(ex.index([(flat.axis, 1)])), flat)
    return flat_copy(whole, flat.short_axis, ex.index(steps, offset // words.terms), product)
