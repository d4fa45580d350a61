"""Lowering of `fft`, to one routine for each sweep over memory.

`plan` chooses the sweeps, and `sweeps` writes their code. That is mostly calls to the few small
functions of `moves` and `butterflies`, which tables steer, so that all transforms share them.
"""

import functools
import math

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.cpu.routines.fourier.panels import Format
from sunsu.engine.compiler.cpu.routines.fourier.plan import (
    ENOUGH_STEPS,
    Lines,
    Sweep,
    can_plan,
    plan_sweeps,
)
from sunsu.engine.compiler.cpu.routines.fourier.sweeps import write_sweep
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, View
from sunsu.engine.compiler.lowering.state import (
    Lazy,
    Lowering,
    lowers,
    result_type,
    row_major,
    stored,
)
from sunsu.engine.core import ArrayType, Equation, Shape
from sunsu.engine.primitives.fft import one_by_one


def _parts(buffer: Buffer) -> int:
    return 2 if buffer.dtype.kind == "c" else 1


def _blocks(sweep: Sweep, source: View) -> int:
    """Into how many equal blocks the outermost dimension cuts both arrays. Zero if it does not."""
    outer, reals = sweep.batch[0], source.buffer.size * _parts(source.buffer)
    by_size = sorted(zip(source.strides, source.shape))
    is_dense = all(
        size == 1 or stride == math.prod(each for _, each in by_size[:number])
        for number, (stride, size) in enumerate(by_size)
    )
    spans = (outer.size * outer.source, outer.size * outer.destination) == (reals, sweep.reals)
    is_ragged = sweep.across == 0 and outer.size % sweep.form.lanes
    return sweep.steps[0] if is_dense and spans and not is_ragged and not outer.is_fold else 0


def _append(lowering: Lowering, sweep: Sweep, source: View, is_own: bool) -> Buffer:
    """Add the routine of one sweep. It may overwrite a source that `is_own`."""
    if is_own and sweep.kind in ("fft", "ifft") and not sweep.whole:
        result = source.buffer
    elif sweep.kind == "irfft":
        result = Buffer(sweep.form.dtype, sweep.reals)
    else:
        result = Buffer(dtypes.complex_dtype(sweep.form.dtype), sweep.reals // 2)
    # With blocks for its rows, it can share its tasks with the work before and after it.
    steps, blocks = math.prod(sweep.steps), _blocks(sweep, source)
    by_rows = blocks >= min(steps, ENOUGH_STEPS)
    rows = blocks if by_rows else steps
    emit, cycles = functools.partial(write_sweep, sweep, rows), sweep.cycles
    sources = (lowering.source,)
    lowering.append(Routine(sweep.kind, [source], [result], emit, rows, cycles, by_rows, sources))
    return result


def _has_lowering(x: ArrayType, *, kind: str, lengths: Shape) -> bool:
    steps = one_by_one(kind, lengths)
    return not x.size or all(can_plan(each, lengths[axis]) for each, axis in steps)


@lowers("fft", when=_has_lowering)
def _fft(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    """The result has the operand's layout, so a transform along any axis transposes nothing."""
    lengths, dtype = equation.params["lengths"], dtypes.real_dtype(x.dtype)
    form = Format(dtype, lowering.target.vector_bytes // dtype.itemsize)
    x = lowering.in_memory(x)
    order = x.memory_order()
    source, is_own = lowering.view(x.permuted(order)), False
    shape, strides = list(source.shape), source.strides
    for kind, logical in one_by_one(equation.params["kind"], lengths):
        axis = order.index(len(order) + logical)
        shape[axis] = lengths[logical]
        steps = tuple(stride * _parts(source.buffer) for stride in strides)
        for sweep in plan_sweeps(Lines(form, kind, tuple(shape), steps, axis)):
            result = _append(lowering, sweep, source, is_own)
            source, is_own = lowering.view(stored(result, (result.size,))), True
        shape[axis] = result_type(equation).shape[logical]
        strides = row_major(shape)
    return stored(source.buffer, result_type(equation).shape, order)
