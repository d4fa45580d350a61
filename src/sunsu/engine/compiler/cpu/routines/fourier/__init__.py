"""Lowering of `fft`, to one routine for each sweep over memory.

`plan` chooses the sweeps, and `sweeps` writes their code. That is mostly calls to the few small
functions of `moves` and `butterflies`, which tables steer, so that all transforms share them.
`trimming` finds the padding and the cropping that the sweeps can do on their way.
"""

import functools
import math
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.cpu.routines.fourier.panels import Format
from sunsu.engine.compiler.cpu.routines.fourier.plan import (
    ENOUGH_STEPS,
    Lines,
    Plan,
    Side,
    Sweep,
    can_plan,
    plan_sweeps,
)
from sunsu.engine.compiler.cpu.routines.fourier.sweeps import write_sweep
from sunsu.engine.compiler.cpu.routines.fourier.trimming import use_of, without_zeros
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Load
from sunsu.engine.compiler.ir.statements import Routine, View
from sunsu.engine.compiler.lowering.layout import placed
from sunsu.engine.compiler.lowering.state import (
    Lazy,
    Lowering,
    lowers,
    result_type,
    stored,
)
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import ArrayType, Equation, Shape
from sunsu.engine.primitives.fft import one_by_one
from sunsu.engine.primitives.shape import inverse_permutation

_MISSES = 2  # By this factor, the cache makes a sweep slower than its plan says.


def _parts(buffer: Buffer) -> int:
    return 2 if buffer.dtype.kind == "c" else 1


def _is_cut_by_outermost(sweep: Sweep, source: View) -> bool:
    """Whether each step of the outermost dimension has an equal block of the arrays to itself."""
    outer, reals = sweep.batch[0], source.buffer.size * _parts(source.buffer)
    if outer.is_fold or outer.size * outer.destination != sweep.reals:
        return False
    if math.prod(source.shape) != source.buffer.size:
        return True  # Nothing is promised of a source that is not a whole buffer.
    by_size = sorted(zip(source.strides, source.shape))
    return outer.size * outer.source == reals and all(
        size == 1 or stride == math.prod(each for _, each in by_size[:number])
        for number, (stride, size) in enumerate(by_size)
    )


def _shares_tasks(sweep: Sweep, source: View, target: Target) -> bool:
    """Whether its rows should be those blocks, which tasks can take through other work as well.

    Blocks that stay in the cache are worth having only half as many tasks.
    """
    if not sweep.across and sweep.joins_lines:
        return False  # A task could end within a vector.
    blocks = sweep.steps[0]
    is_cached = 2 * sweep.reals * sweep.form.dtype.itemsize <= blocks * target.l2_bytes
    enough = min(math.prod(sweep.steps), ENOUGH_STEPS // 2 if is_cached else ENOUGH_STEPS)
    return blocks >= max(enough, 2) and _is_cut_by_outermost(sweep, source)


def _append(lowering: Lowering, sweep: Sweep, source: View, is_own: bool) -> Buffer:
    """Add the routine of one sweep. It may overwrite a source that `is_own`."""
    dtype, parts = sweep.form.dtype, sweep.written.parts
    if is_own and sweep.keeps_places and source.buffer.size * parts == sweep.reals:
        result = source.buffer
    else:
        result = Buffer(dtypes.complex_dtype(dtype) if parts == 2 else dtype, sweep.reals // parts)
    by_rows = _shares_tasks(sweep, source, lowering.target)
    rows, grain = (sweep.batch[0].size, sweep.grain) if by_rows else (math.prod(sweep.steps), 1)
    emit, cycles = functools.partial(write_sweep, sweep, by_rows), _MISSES * sweep.cycles
    schedule = rows, cycles, by_rows, (lowering.source,), grain
    lowering.append(Routine(sweep.kind, [source], [result], emit, *schedule))
    return result


def _grown(x: Lazy, shape: Shape) -> Lazy:
    """With zeros after the end of each axis."""
    return x if shape == x.shape else placed(x, [0] * len(shape), shape, ex.const(0, x.dtype))


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class _Step(NamedTuple):
    """The transform along one axis."""

    kind: str
    axis: int
    length: int
    wanted: Side

    def plan(self, source: View, target: Target) -> Plan:
        dtype, parts = dtypes.real_dtype(source.buffer.dtype), _parts(source.buffer)
        form = Format(dtype, target.vector_bytes // dtype.itemsize)
        strides = tuple(stride * parts for stride in source.strides)
        array = source.shape, strides, self.axis, parts
        return plan_sweeps(Lines(form, self.kind, self.length, *array, self.wanted))

    def run(self, lowering: Lowering, x: Lazy, is_own: bool) -> Lazy:
        """The result is row-major. An operand that `is_own` may be overwritten."""
        source = lowering.view(x)
        plan = self.plan(source, lowering.target)
        half = _with_size(x.shape, self.axis, self.length // 2 + 1)
        if plan.sweeps[0].is_mirrored and (x.shape != half or x.dtype.kind != "c"):
            whole = ex.converted(_grown(x, half).expr, dtypes.complex_dtype(x.dtype))
            return self.run(lowering, stored(lowering.copy(Lazy(half, whole)), half), True)
        for sweep in plan.sweeps:
            result = _append(lowering, sweep, source, is_own)
            source, is_own = lowering.view(stored(result, (result.size,))), True
        return stored(source.buffer, _with_size(x.shape, self.axis, plan.size))


def _has_lowering(x: ArrayType, *, kind: str, lengths: Shape) -> bool:
    steps = one_by_one(kind, lengths)
    return not x.size or all(can_plan(each, lengths[axis]) for each, axis in steps)


@lowers("fft", when=_has_lowering)
def _fft(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    """The result has the operand's layout, so a transform along any axis transposes nothing."""
    lengths, result, scope = equation.params["lengths"], result_type(equation), lowering.scope
    x = without_zeros(x, range(-len(lengths), 0))
    use, order = use_of(scope, equation.outputs[0]), x.memory_order()
    x = x.permuted(order)
    if is_own := not isinstance(x.expr, Load) and bool(scope.sole_user(equation.inputs[0])):
        x = stored(lowering.copy(x), x.shape)
    steps = one_by_one(equation.params["kind"], lengths)
    for kind, axis in steps:
        is_real = kind == "irfft" or kind != "rfft" and use.is_real and axis == steps[-1][1]
        wanted = Side(max(use.shape[axis], 1), 1 if is_real else 2)
        step = _Step(kind, order.index(result.ndim + axis), lengths[axis], wanted)
        x, is_own = step.run(lowering, x, is_own), True
    x = _grown(x.permuted(inverse_permutation(order)), result.shape)
    return Lazy(result.shape, ex.converted(x.expr, result.dtype))
