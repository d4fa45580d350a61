"""Finds the terms of a convolution that only meet its zero padding, so that blocks can skip them.

The zeros are still in memory, so a block may skip any part of those terms, or none.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Expr, Load, Op
from sunsu.engine.compiler.ir.products import Clip, Factor, Form
from sunsu.engine.compiler.ir.statements import Kernel, Store

_MOST_FILLED = 0.96  # Of a padded axis. A thinner margin does not repay the code that skips it.


class Margin(NamedTuple):
    """A factor is zero unless `sum(stride * axis)` lies in `filled`, a share of all its values."""

    strides: dict[Axis, int]
    filled: range
    share: float


def _ranges(condition: Expr | None) -> Iterator[tuple[Axis, range]]:
    """Ranges of single axes, outside which the condition is false."""
    if isinstance(condition, Op) and condition.name == "bit_and":
        for operand in condition.operands:
            yield from _ranges(operand)
    elif isinstance(condition, Op) and condition.name == "within":
        terms, offset = condition.operands[0].affine
        if len(terms) == 1 and terms[0][1] == 1 and isinstance(axis := terms[0][0], Axis):
            yield (
                axis,
                range(max(-offset, 0), min(condition.params["extent"] - offset, axis.extent)),
            )


def _nonzero_if(value: Expr) -> Expr | None:
    if isinstance(value, Op) and value.name == "convert":
        return _nonzero_if(value.operands[0])
    if isinstance(value, Op) and value.name == "select":
        return value.operands[0] if value.operands[2] is ex.const(0, value.dtype) else None
    return value.mask if isinstance(value, Load) else None


def _fills_in_order(kernel: Kernel, store: Store) -> bool:
    axes = kernel.axes
    in_order = ex.index((axis, ex.extent_of(axes[n + 1 :])) for n, axis in enumerate(axes))
    is_plain = store.mask is None and store.combine is None
    return is_plain and store.index is in_order and kernel.size == store.buffer.size


def margins(factor: Factor, writer: Kernel) -> Iterator[Margin]:
    """Those of a factor, given the only statement that writes its buffer."""
    store = next((each for each in writer.stores if each.buffer is factor.load.buffer), None)
    if store is None or not _fills_in_order(writer, store):
        return
    terms, offset = factor.load.index.affine
    for axis, filled in _ranges(_nonzero_if(store.value)):
        step = ex.stride_of(store.index, axis) or 0
        period, share = step * axis.extent, len(filled) / axis.extent
        inner = [(term, stride) for term, stride in terms if stride % period]
        strides = {term: stride for term, stride in inner if isinstance(term, Axis) and stride > 0}
        start = offset % period
        stays_inside = len(strides) == len(inner) and ex.index(inner, start).bounds[1] < period
        if stays_inside and 0 < share <= _MOST_FILLED:
            yield Margin(
                strides, range(filled.start * step - start, filled.stop * step - start), share
            )


def clips(form: Form, found: list[Margin], lengths: Mapping[Axis, int]) -> Iterator[Clip]:
    """The summed axes that the first or the last of these blocks need not take whole."""
    for strides, filled, _ in () if form.is_inline or form.tile.along_sum else found:
        kept = tuple((axis, stride) for axis, stride in strides.items() if axis not in form.summed)
        reach = {axis: stride * (axis.extent - 1) for axis, stride in strides.items()}
        first = sum(stride * (min(lengths[axis], axis.extent) - 1) for axis, stride in kept)
        last = sum(reach[axis] for axis, _ in kept) - first
        for axis in filter(strides.__contains__, form.summed):
            others = sum(reach.get(each, 0) for each in form.summed if each is not axis)
            if first + others < filled.start or last + reach[axis] >= filled.stop:
                yield Clip(axis, strides[axis], kept, filled.start - others, filled.stop)
