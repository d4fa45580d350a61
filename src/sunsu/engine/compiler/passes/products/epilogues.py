"""Finds whether a product can make the stores of the elementwise kernel that follows it.

It then makes them for each block as it is finished, so a bias, an activation or a residual costs no
pass over memory, and the plain product may need no buffer at all.
"""

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Choice, Expr, extent_of
from sunsu.engine.compiler.ir.products import Product
from sunsu.engine.compiler.ir.statements import Kernel, Store
from sunsu.engine.compiler.passes.schedule import fuse_axes

_SHORT = 24  # Instructions. A longer body is not written twice for a ragged edge.
_DEEP_ROW = 1 << 14  # Multiplications in a row, beside which one store with a mask is cheap.
_MOST_STREAMS = 4  # More arrays than this are better read whole than a block at a time.


def epilogue(product: Product, follower: Kernel) -> tuple[Store, ...]:
    """The stores of `follower` over the product's axes, or none."""
    form, (reads, writes) = product.form, follower.accesses()
    shares_sum = product.schedule and product.schedule.split in form.summed
    if shares_sum or product.cuts.is_symmetric or form.tile.along_sum:
        return ()
    if follower.reduce_axes or follower.ordered or follower.schedule:
        return ()
    # Later blocks still read the factors, so those cannot be updated in place.
    if product.stores[0].buffer.home not in reads or not writes.isdisjoint(product.accesses()[0]):
        return ()
    moved = _over_axes_of(product, fuse_axes(follower))
    return moved.stores if moved is not None and _suits_blocks(product, moved) else ()


def _over_axes_of(product: Product, follower: Kernel) -> Kernel | None:
    """`follower` with the product's axes, if it reads each element of the result exactly once."""
    total = product.stores[0]
    loads = [load for load in follower.loads if load.buffer.home is total.buffer.home]
    moved: dict[Axis, Expr] = {}
    for axis in follower.axes:  # Each becomes the axes of the product that span the same elements.
        step = ex.stride_of(loads[0].index, axis) or 0
        parts = [(a, s) for a, s in total.index.affine[0] if step <= s < step * axis.extent]
        moved[axis] = ex.index((part, stride // step) for part, stride in parts)
        if moved[axis].bounds != axis.bounds:
            return None
    is_same = [ex.substitute(load, moved) for load in loads] == [product.total]
    if not is_same or follower.size != total.buffer.size:
        return None
    return Kernel(product.axes, tuple(store.substituted(moved) for store in follower.stores))


def _suits_blocks(product: Product, kernel: Kernel) -> bool:
    """Whether it runs as well along the rows of a block as with a schedule of its own."""
    form, accesses = product.form, kernel.memory_accesses
    if any(ex.stride_of(each.index, form.column) not in (0, 1) for each in accesses):
        return False
    if any(store.combine or store.mask for store in kernel.stores):
        return False
    is_deep = extent_of([form.column, *form.summed]) >= _DEEP_ROW
    if form.column.extent % form.tile.lanes and (kernel.cost > _SHORT or not is_deep):
        return False
    streams = sum(each.index.axes == product.total.axes for each in accesses)
    return streams <= _MOST_STREAMS and not any(isinstance(node, Choice) for node in kernel.nodes)
