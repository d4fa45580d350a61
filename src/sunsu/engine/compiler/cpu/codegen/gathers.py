"""Loads whose lanes each have an index of their own, which is data."""

from sunsu.engine.base.dtypes import I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable, type_suffix


def gather(pointer: Value, steps: Value, element: DType, raw: DType, mask: Value | None) -> Value:
    """For each lane, the `raw` value at `steps` elements past `pointer`, or 0 if it is masked."""
    function = pointer.function
    if function.target.has_fast_gathers and raw.itemsize >= 4:
        return function.load(pointer.offset(steps, element), raw, 1, mask)
    if mask is None:
        return _lane_by_lane(pointer, steps, element, raw)
    # LLVM would branch at each lane. Instead, the masked ones repeat the load of another.
    result = Variable(function.constant(0, raw, steps.lanes))
    with function.when(mask.any()):
        enabled = function.select(mask, steps, -1 << (8 * steps.dtype.itemsize - 1))
        name = f"llvm.vector.reduce.smax.{type_suffix(steps.dtype, steps.lanes)}"
        safe = function.select(mask, steps, function.call_external(name, steps.dtype, 1, enabled))
        result.set(function.select(mask, _lane_by_lane(pointer, safe, element, raw), 0))
    return result.get()


def _lane_by_lane(pointer: Value, steps: Value, element: DType, raw: DType) -> Value:
    function, words = pointer.function, steps.bitcast(I64)
    scalars = [words.lane(lane) for lane in range(words.lanes)]
    if steps.dtype == I32:  # Two steps leave the vector unit in each word, as that move is slow.
        # If LLVM 22 can see the range of the steps, it may forget to cut off the upper one.
        hidden = (function.value(f'call i64 asm "", "=r,0"({word})', I64) for word in scalars)
        scalars = [half for word in hidden for half in (word.cast(I32), word >> 32)]
    vector = Value(function, "poison", raw, steps.lanes)
    for lane, step in enumerate(scalars):
        vector = vector.with_lane(lane, function.load(pointer.offset(step, element), raw))
    return vector


def load_or_gather(pointer: Value, steps: Value, raw: DType, mask: Value | None) -> Value:
    """Like `gather`, with one plain load whenever the steps turn out to be consecutive."""
    function, first = pointer.function, steps.lane(0)
    breaks = steps.ne(first + function.vector(range(steps.lanes), steps.dtype))
    is_broken = (breaks if mask is None else breaks | ~mask).any()
    result = Variable(function.constant(0, raw, steps.lanes))
    with function.when(~is_broken):
        result.set(function.load(pointer.offset(first, raw), raw, steps.lanes))
    with function.when(is_broken):
        result.set(gather(pointer, steps, raw, raw, mask))
    return result.get()
