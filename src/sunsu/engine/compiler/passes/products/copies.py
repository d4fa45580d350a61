"""Kernels that copy a factor into a form which a tile can read well."""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Buffer, Expr, Load, extent_of
from sunsu.engine.compiler.ir.products import Factor, Form
from sunsu.engine.compiler.ir.statements import Kernel, Store


class Copied(NamedTuple):
    """A kernel, and the factor that reads what it stores."""

    kernel: Kernel
    factor: Factor


def strided_copy(value: Expr, axes: Sequence[Axis], product: Kernel) -> Copied:
    """Store `value` in row-major order over `axes`."""
    buffer = Buffer(value.dtype, extent_of(axes))
    index = ex.index((axis, extent_of(axes[n + 1 :])) for n, axis in enumerate(axes))
    fresh = {axis: ex.axis(len(axes) - 1 - n, axis.extent) for n, axis in enumerate(axes)}
    store, load = Store(buffer, index, value).substituted(fresh), ex.load(buffer, index)
    assert isinstance(load, Load)
    kernel = Kernel(tuple(fresh.values()), (store,), product.sources)
    return Copied(kernel, Factor(load, (value.dtype,)))


def flat_copy(value: Expr, axis: Axis, index: Expr, product: Kernel) -> Copied:
    """Store `value` along one axis, to be read at `index`. So windows still overlap."""
    kernel, copy = strided_copy(value, [axis], product)
    return Copied(kernel, copy.at(index))


def copy_for_tile(factor: Factor, form: Form, product: Kernel) -> Copied | None:
    """A copy of a factor, if the tile cannot read it well as it is."""
    tile = form.tile
    if tile.along_sum and factor.stride(form.summed[-1]) != 1:
        kept = [a for a in product.axes if a in factor.load.axes and a not in form.summed]
        kernel, copy = strided_copy(factor.load, [*kept, *form.summed], product)
        return Copied(kernel, copy._replace(dtypes=factor.dtypes))
    if tile.along_sum or factor is not form.left or len(factor.dtypes) == 1 or tile.height == 1:
        return None
    # Elements that are broadcast one at a time would take longer to convert than to multiply.
    if not factor.has_windows:
        return strided_copy(factor.expr, factor.axes_in_memory, product)
    flat = ex.axis(0, factor.load.buffer.size)
    return flat_copy(factor.at(ex.index([(flat, 1)])).expr, flat, factor.load.index, product)
