"""Chooses how each kernel runs: which axis is the vector, how wide, and what is unrolled.

The choices depend on shapes and on the processor, and never on the number of threads, so
reductions give the same bits however many there are.
"""

from dataclasses import replace

from sunsu.engine.base.dtypes import KINDS
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.calls import stages
from sunsu.engine.compiler.ir.expr import Axis, Choice, Load, extent_of, power_of_two_above
from sunsu.engine.compiler.ir.statements import Block, Kernel, Repetition, Schedule
from sunsu.engine.compiler.target import Target

_SHORT = 4  # An axis this short is unrolled rather than looped over.
_LONG_CHAIN = 24  # Instructions beyond which several vectors at once are needed to hide latency.
_LONG_SUM = 1 << 15  # Terms beyond which a reduction is done in blocks, for accuracy.
_GATHER = 2.0  # Instructions for each lane of a gather or a scatter.
_MANY_GATHERS = 3
_TRANSPOSE_ROWS = 8
_MANY_ROWS = 32
_LONG_KERNEL = 500_000  # Cycles, as estimated: up to a millisecond.
_BRIEF = 64_000  # Cycles of one task.
_MANY_TASKS = 48  # So that 16 threads end together, however the tasks divide among them.
_LINE_PAIR = 128  # Bytes. Threads that write within one such span slow each other down.


def _choice_axes(kernel: Kernel) -> set[Axis]:
    chosen = [node.operands[0].axes for node in kernel.nodes if isinstance(node, Choice)]
    return {axis for axes in chosen for axis in axes if axis.extent <= _SHORT}


def fuse_axes(kernel: Kernel) -> Kernel:
    """Join neighbouring axes that are only ever stepped through together."""
    if len(kernel.axes) < 2:
        return kernel
    apart, runs = _choice_axes(kernel), [[kernel.axes[0]]]
    for axis in kernel.axes[1:]:
        pair = runs[-1][-1], axis
        alike = len(kernel.reduce_axes & {*pair}) != 1 != len(kernel.ordered & {*pair})
        if alike and apart.isdisjoint(pair) and ex.can_fuse(kernel.nodes, *pair):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if len(runs) == len(kernel.axes):
        return kernel
    joined = {run[-1]: ex.axis(len(runs) - 1 - n, extent_of(run)) for n, run in enumerate(runs)}
    moved = {axis: joined.get(axis, ex.index(())) for axis in kernel.axes}
    stores = tuple(store.substituted(moved) for store in kernel.stores)
    reduce_axes, ordered = (
        frozenset(joined[axis] for axis in group if axis in joined)
        for group in (kernel.reduce_axes, kernel.ordered)
    )
    return Kernel(tuple(joined.values()), stores, kernel.sources, reduce_axes, ordered)


def _widest(kernel: Kernel) -> int:
    """The bytes of the widest type that the kernel computes with. Short floats are widened."""
    dtypes = {store.value.dtype for store in kernel.stores}
    for node in kernel.nodes:
        if node.axes and isinstance(node, (Load, ex.Op)) and not ex.wrap_extent(node):
            dtypes.add(node.dtype)
    sizes = {dtype: dtype.itemsize // (2 if KINDS[dtype] in "ck" else 1) for dtype in dtypes}
    return max(size if dtype.kind in "biu" else max(size, 4) for dtype, size in sizes.items())


def _lanes(kernel: Kernel, target: Target) -> int:
    """Lanes to a register, which must also hold the indices and conditions of 32 bits."""
    return target.vector_bytes // max(_widest(kernel), 4)


def _cost_per_position(kernel: Kernel, axis: Axis, lanes: int, is_chosen: bool) -> float:
    """Instructions for each position of the kernel, if `axis` is its vector."""
    lanes_used = min(lanes, axis.extent)
    total: float = kernel.cost * (axis.extent if is_chosen else 1)
    is_odd = lanes_used.bit_count() > 1  # Then each access is made in pieces.
    stored = {store.index for store in kernel.stores}
    for place in (access.index for access in kernel.memory_accesses):
        stride = ex.step_of(place, axis)
        if stride is None or abs(stride) > _SHORT:
            extra = _GATHER * lanes_used * (1.5 if place in stored else 1)
        else:
            extra = 0 if stride in (0, 1) else 2 * abs(stride)
            extra += bool(stride) * is_odd
        # An access that skips the reduce axes is made only once for all of their positions.
        total += extra and extra / extent_of(kernel.reduce_axes - place.axes)
    total *= -(-axis.extent // lanes) / axis.extent
    if axis in kernel.reduce_axes:
        halving = len(kernel.stores) * (2 + 2 * lanes_used.bit_length())
        total += halving / extent_of(kernel.reduce_axes)
    return total


def _inline_schedule(kernel: Kernel, lanes: int) -> Schedule | None:
    """Straight-line code for a tiny kernel, whose operands can then stay in registers."""
    kept = tuple(axis for axis in kernel.axes if axis not in kernel.reduce_axes)
    summed = tuple(axis for axis in kernel.axes if axis in kernel.reduce_axes)
    if kernel.size > max(4 * lanes, 64):
        return None
    if kernel.size <= _SHORT and (kernel.cost <= _LONG_CHAIN or _choice_axes(kernel)):
        return Schedule(unrolled=kernel.axes)
    if kernel.ordered or any(load.mask for load in kernel.loads):
        return None
    if any(map(ex.wrap_extent, kernel.nodes)):
        return None
    if kept and (not summed or extent_of(kept) > 2 and extent_of(summed) * kernel.cost <= 64):
        if len(kept) > 1 and extent_of(kept) > lanes:
            return None
        return Schedule(unrolled=summed, vector=kept, width=power_of_two_above(extent_of(kept)))
    if extent_of(kept) <= 2 and len(summed) == 1:
        return Schedule(unrolled=kept, vector=summed, width=power_of_two_above(extent_of(summed)))
    return None


def _side_by_side(kernel: Kernel, axis: Axis, lanes: int, target: Target, hot: bool) -> int:
    """How many vectors a step should take, so that each has work while the others wait."""
    work = kernel.size * kernel.cost
    # With few registers four vectors spill, but still win where there is time to compile them.
    if _LONG_CHAIN // 2 < kernel.cost <= 4 * _LONG_CHAIN and work >= 1 << 23:
        return 4
    if kernel.cost >= _LONG_CHAIN and (hot or work >= 1 << 18):
        has_room = kernel.cost <= 8 * _LONG_CHAIN and target.vector_registers > 16
        # The processor cannot look beyond one step of so long a chain, to overlap it with the next.
        repays = hot or work >= 1 << 24 and _widest(kernel) == 8
        is_long = repays and kernel.cost > 4 * _LONG_CHAIN and axis.extent >= 64 * lanes
        return 4 if has_room or is_long or stages(kernel, target) else 2
    if kernel.reduce_axes:
        return 4 if len(kernel.stores) <= 4 else 2
    return 2 if hot and kernel.cost <= 8 else 1


def _width(kernel: Kernel, axis: Axis, lanes: int, copies: int, target: Target, hot: bool) -> int:
    if axis.extent <= lanes:
        return power_of_two_above(axis.extent)
    steps = [ex.step_of(each.index, axis) for each in kernel.loads]
    if steps.count(None) >= _MANY_GATHERS:
        return lanes  # They overlap each other, and each lane of each is several lines of code.
    if kernel.cost < _LONG_CHAIN and any(abs(step or 0) > _SHORT for step in steps):
        return lanes  # So is each lane of a load with a long stride.
    vectors = _side_by_side(kernel, axis, lanes, target, hot)
    if {0, 1}.issuperset(steps) and axis.extent >= 16 * lanes:
        vectors = max(vectors, 4 // _widest(kernel))  # So that narrow integers fill a register.
    is_complex = any(KINDS[load.dtype] == "c" for load in kernel.loads if axis in load.axes)
    if is_complex and (vectors > 2 or kernel.cost < 3 * _LONG_CHAIN):
        copies *= 2  # Each value takes two registers as it is.
    vectors = max(1, vectors // copies)
    needed = -(-axis.extent // lanes)
    if vectors == 4 and needed == 3 and kernel.reduce_axes and axis not in kernel.reduce_axes:
        return needed * lanes  # A lone total would wait for itself at each term.
    while -needed % vectors > needed // 8:
        vectors //= 2
    return vectors * lanes


def _transposing(kernel: Kernel, vector: Axis, lanes: int) -> Schedule | None:
    """Take several rows of a second axis at once, if shuffles can then replace a gather."""
    in_place = not set.isdisjoint(*kernel.accesses())
    if in_place or kernel.reduce_axes or any(store.combine for store in kernel.stores):
        return None
    lanes = min(lanes, 1 << (vector.extent.bit_length() - 1))
    rows = min(lanes, _TRANSPOSE_ROWS)
    if kernel.ordered or kernel.cost > _LONG_CHAIN or rows < _SHORT:
        return None
    for load in kernel.loads:
        far = abs(ex.stride_of(load.index, vector) or 0) >= rows and load.mask is None
        for axis in kernel.axes if far else ():
            if ex.stride_of(load.index, axis) == 1 and axis.extent >= rows:
                loops = (*(a for a in kernel.axes if a not in (vector, axis)), axis, vector)
                cycles = kernel.size * (kernel.cost + 8) // lanes
                return Schedule(loops, (), (vector,), lanes, (axis, rows), True, cycles=cycles)
    return None


def _unrolled_cost(kernel: Kernel, axes: set[Axis]) -> int:
    """The instructions of all copies of the body, which share what does not tell them apart."""
    return sum(node.own_cost * extent_of(node.axes & axes) for node in kernel.nodes)


def _looped_schedule(kernel: Kernel, lanes: int, target: Target, hot: bool) -> Schedule:
    chosen = _choice_axes(kernel)
    candidates = [axis for axis in kernel.axes[::-1] if axis not in kernel.ordered]
    costs = {axis: _cost_per_position(kernel, axis, lanes, axis in chosen) for axis in candidates}
    vector = min(costs, key=costs.__getitem__, default=None)
    written = [axis for axis in candidates if ex.stride_of(kernel.stores[0].index, axis) == 1]
    for axis in [vector, *written] if vector is not None and not chosen else ():
        if tiled := _transposing(kernel, axis, lanes):
            return tiled
    if vector is not None and costs[vector] >= kernel.cost:
        vector = None
    after = kernel.axes[kernel.axes.index(vector) + 1 :] if vector else kernel.axes[1:]
    unrolled: list[Axis] = []
    for axis in kernel.axes[::-1]:
        # Unrolling moves an axis innermost, which the order of colliding stores does not allow.
        wanted = axis in chosen or axis in after or axis in kernel.reduce_axes
        affordable = extent_of([*unrolled, axis]) * kernel.cost <= 160
        if axis in chosen:  # A loop would compute all the options at each step.
            affordable = _unrolled_cost(kernel, {*unrolled, axis}) <= max(400, 2 * kernel.cost)
        short = axis.extent <= _SHORT and axis is not vector and axis not in kernel.ordered
        if wanted and short and affordable:
            unrolled.insert(0, axis)
    loops = sorted(
        (a for a in kernel.axes if a not in unrolled), key=kernel.reduce_axes.__contains__
    )
    moved = sum(extent_of(each.index.axes) for each in kernel.memory_accesses) * 64 // lanes
    cycles = int(kernel.size * (costs[vector] if vector else kernel.cost)) // 2 + moved // 512
    if vector is None:
        return Schedule(tuple(loops), tuple(unrolled), cycles=cycles)
    copies = extent_of(axis for axis in unrolled if axis not in kernel.reduce_axes)
    width = _width(kernel, vector, lanes, copies, target, hot)
    if kernel.ordered:
        width = min(width, _LINE_PAIR // kernel.stores[0].buffer.dtype.itemsize)
    return Schedule(tuple(loops), tuple(unrolled), (vector,), width, cycles=cycles)


def _mixes_within_few_blocks(kernel: Kernel, schedule: Schedule) -> bool:
    """Whether the outermost loop runs over brief blocks, which each read and write only themselves.

    A gate on a state vector and a step of a butterfly do so. Dividing their long inner axis instead
    would give each thread other elements at each step, which must come from another core's cache.
    """
    if len(schedule.loops) < 3 or kernel.reduce_axes or kernel.ordered:
        return False
    block, (vector,) = schedule.loops[0], schedule.vector
    streams = (each.index.axes for each in kernel.memory_accesses if vector in each.index.axes)
    return schedule.cycles <= block.extent * _BRIEF and all(block in axes for axes in streams)


def _with_split(kernel: Kernel, schedule: Schedule) -> Kernel:
    """Attach `schedule`, with the loop to divide among tasks: the outermost that is long enough."""

    def pieces(axis: Axis) -> int:
        return axis.extent // (schedule.width if axis in schedule.vector else 1)

    loops = [axis for axis in kernel.axes if axis in schedule.loops and axis not in kernel.ordered]
    columns = 0
    if kernel.ordered:  # Tasks can share out the columns only if no two share a cache line.
        columns = _LINE_PAIR // kernel.stores[0].buffer.dtype.itemsize
        wide = [axis for axis in schedule.vector if not axis.extent % columns]
        loops = [axis for axis in loops if axis is kernel.axes[0] or axis in wide]
    terms = extent_of(kernel.reduce_axes)
    summed = [axis for axis in loops if axis in kernel.reduce_axes]
    if summed and terms > _LONG_SUM:
        loops = summed
    # Tasks that take all components of some elements can go on through the next kernels.
    long = [axis for axis in loops if pieces(axis) >= _MANY_ROWS and axis not in summed]
    if long and all(axis.extent < _MANY_ROWS for axis in loops if axis not in long):
        loops = long
    wanted = _MANY_TASKS if schedule.cycles >= _LONG_KERNEL else 8
    # Every task that had a part of the lanes' axis of a sum would add up its lanes again.
    loops.sort(key=lambda axis: axis in summed and axis in schedule.vector)
    enough = (axis for axis in loops if pieces(axis) >= wanted)
    split = next(enough, max(loops, key=pieces, default=None))
    if split in schedule.vector and _mixes_within_few_blocks(kernel, schedule):
        split = schedule.loops[0]
    least = 1
    if split is not None and split in kernel.reduce_axes:
        # Each task adds a partial result, which must be worth it.
        least = -(-16 * split.extent // terms)
    elif split in schedule.vector:
        least = max(least, columns)
    return replace(kernel, schedule=schedule._replace(split=split, least_rows=least))


def scheduled(kernel: Kernel, target: Target, hot: bool = False) -> Kernel:
    """`kernel` with a schedule. `hot` says that it is inside a loop, so more code is worthwhile."""
    if kernel.schedule is not None:
        return kernel
    kernel = fuse_axes(kernel)
    lanes = _lanes(kernel, target) if kernel.axes else 1
    inline = _inline_schedule(kernel, lanes) if kernel.axes else Schedule()
    if inline is not None:
        kernel.schedule = inline
        return kernel
    return _with_split(kernel, _looped_schedule(kernel, lanes, target, hot))


def schedule_kernels(block: Block, target: Target, hot: bool = False) -> None:
    for number, statement in enumerate(block):
        if isinstance(statement, Kernel):
            block[number] = scheduled(statement, target, hot)
        for inner in statement.blocks:
            schedule_kernels(inner, target, hot or isinstance(statement, Repetition))
