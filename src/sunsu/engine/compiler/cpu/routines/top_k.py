"""Lowering of `top_k`, as the `k` least of the negated ranks.

A row is dealt into at least `1.5 k` groups. The k-th least of their minima is a bound that `k`
elements meet, and seldom many more, so only those candidates are sorted.
"""

from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, I32, I64, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.maths.floats import select
from sunsu.engine.compiler.cpu.routines import sort
from sunsu.engine.compiler.cpu.routines.compaction import mask_bits
from sunsu.engine.compiler.cpu.routines.sort_words import sort_words
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.layout import sliced
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, stored
from sunsu.engine.core import Equation

_SHORT_ROW = 128  # A row below this length is sorted whole.
_LEAST_GROUPS = 32  # A multiple of the lanes of any two vectors.
_STRETCH = 64  # Elements whose hits are listed together. Each list ends in a wrong guess.


class _Selection(NamedTuple):
    """The sizes of one selection, and its four scratch arrays, each as long as a row."""

    length: int
    k: int
    dtype: DType
    candidates: Value
    positions: Value
    ordered: Value
    spare: Value

    @property
    def lanes(self) -> int:
        return self.candidates.function.target.vector_bytes // self.dtype.itemsize

    def sort_candidates(self, count: Value) -> None:
        sort_words(self.candidates, self.ordered, self.spare, count, self.length, self.dtype)

    def bound(self, row: Value) -> Value:
        function, dtype, lanes = row.function, self.dtype, self.lanes
        groups = -(-3 * self.k // (2 * _LEAST_GROUPS)) * _LEAST_GROUPS
        function.copy(self.candidates, row, groups * dtype.itemsize)
        with (
            function.loop(groups, self.length - groups + 1, groups) as start,
            function.loop(0, groups, 2 * lanes) as at,
        ):
            place = self.candidates.offset(at, dtype)
            pair = (
                function.load(p, dtype, 2 * lanes) for p in (place, row.offset(start + at, dtype))
            )
            function.store(place, function.intrinsic("smin", *pair))
        self.sort_candidates(function.index(groups))
        return function.load(self.ordered.offset(self.k - 1, dtype), dtype)

    def collect(self, row: Value, bound: Value) -> Value:
        """List the candidates in their order in the row, and count them."""
        function, dtype, lanes = row.function, self.dtype, _STRETCH
        count, tighter = Variable(function.index(0)), function.intrinsic("ssub.sat", bound, 1)
        with function.loop(0, self.length, lanes) as at:
            # The last vector is moved back to fit, and the lanes that it repeats are shifted out.
            start = function.intrinsic("smin", at, self.length - lanes)
            words = function.load(row.offset(start, dtype), dtype, lanes)
            limit = select(count.get() < self.k, bound, tighter)  # A late tie cannot win.
            hits = Variable((mask_bits(words <= limit).bitcast(U64) >> (at - start)).bitcast(I64))
            with function.repeat(lambda: hits.get().ne(0)):
                never_zero = function.constant(True, BOOL)
                position = at + function.call_external(
                    "llvm.cttz.i64", I64, 1, hits.get(), never_zero
                )
                word = function.load(row.offset(position, dtype), dtype)
                function.store(self.candidates.offset(count.get(), dtype), word)
                function.store(self.positions.offset(count.get(), I32), position.cast(I32))
                count.set(count.get() + 1)
                hits.set(hits.get() & (hits.get() - 1))
        return count.get()

    def place(self, count: Value, result: Value) -> None:
        """Write each candidate's position where its word was sorted to, after earlier ties."""
        function, dtype, ties = count.function, self.dtype, self.spare
        with function.loop(0, self.k) as at:
            function.store(ties.offset(at, I32), function.constant(0, I32))
        last = function.load(self.ordered.offset(self.k - 1, dtype), dtype)
        with function.loop(0, count, entered=True) as at:
            word = function.load(self.candidates.offset(at, dtype), dtype)
            first, span = function.index(0), self.k
            while span > 1:  # A binary search. LLVM would make a select here a branch.
                probe = function.load(self.ordered.offset(first + (span // 2 - 1), dtype), dtype)
                first, span = first + (probe < word).cast(I64) * (span // 2), span - span // 2
            earlier = function.load(ties.offset(first, I32), I32)
            slot = first + earlier.cast(I64)
            with function.when((word <= last) & (slot < self.k)):
                function.store(ties.offset(first, I32), earlier + 1)
                function.store(
                    result.offset(slot, I32), function.load(self.positions.offset(at, I32), I32)
                )


def _least_positions(lowering: Lowering, words: Lazy, k: int) -> Lazy:
    length, dtype = words.shape[-1], words.dtype
    rows, scratch_bytes = words.size // length, 4 * length * dtype.itemsize
    outputs = [Buffer(I32, rows * k)]
    if scratch_bytes > 2 * sort.SCRATCH_BYTES:
        outputs.append(Buffer(dtype, 4 * words.size))

    def emit(function: Function, call: RoutineCall) -> None:
        source, result, *rest = call.pointers
        with function.loop(call.begin, call.end) as number:
            row = source.offset(number * length, dtype)
            if rest:
                scratch = rest[0].offset(number * (4 * length), dtype)
            else:
                scratch = function.scratch(scratch_bytes)
            arrays = (scratch.offset(at * length, dtype) for at in range(4))
            selection = _Selection(length, k, dtype, *arrays)
            count = selection.collect(row, selection.bound(row))
            selection.sort_candidates(count)
            selection.place(count, result.offset(number * k, I32))

    inputs, cycles = [lowering.view(words, contiguous=True)], rows * (length // 4 + 100 * k + 500)
    lowering.append(Routine("top_k", inputs, outputs, emit, rows, cycles, True, (lowering.source,)))
    return stored(outputs[0], (*words.shape[:-1], k))


@lowers("top_k", when=lambda x, k: x.shape[-1] < 2**31)
def _top_k(lowering: Lowering, equation: Equation, x: Lazy) -> list[Lazy]:
    k, x = equation.params["k"], lowering.settle(x)
    descending = sort.operate("bit_xor", sort.ranks(x.expr), -1)
    if x.shape[-1] >= max(_SHORT_ROW, 16 * k):
        order = _least_positions(lowering, Lazy(x.shape, sort.widened(descending)), k)
    elif x.shape[-1] == 1:
        order = Lazy(x.shape, ex.const(0, I32))
    else:
        order = sort.stable_order(lowering, x.shape, sort.fields(descending))
        order = sliced(order, [*map(range, x.shape[:-1]), range(k)])
    return [sort.taken(x, order), order]
