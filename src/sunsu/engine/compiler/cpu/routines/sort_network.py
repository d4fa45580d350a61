"""Batcher's bitonic sorting network, on signed integers in vector registers and in the cache.

To merge two sorted halves, element `i` of the first is compared with its mirror image in the
second. Every later step compares the elements whose positions differ in one bit, from high to low.
"""

from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable

REGISTERS = 8  # A block is this many vectors. More would gain little and compile slowly.


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    return a.function.intrinsic("smin", a, b), a.function.intrinsic("smax", a, b)


class _Block:
    """Elements in vectors. Each bit of an element's position picks either a lane or a vector.

    Only whole vectors can be compared, so a bit must pick the vector when its step comes.
    """

    def __init__(self, vectors: Sequence[Value], lane_bits: list[int]) -> None:
        self.size, self.lane_bits = len(vectors) * vectors[0].lanes, lane_bits
        bases = (at for at in range(self.size) if not at & sum(lane_bits))
        self.vectors = dict(zip(bases, vectors))  # By the position of the first lane.

    def _lane_of(self, position: int) -> int:
        return sum(1 << at for at, bit in enumerate(self.lane_bits) if position & bit)

    def _vector_bits(self) -> list[int]:
        return [base for base in self.vectors if base.bit_count() == 1]

    def _swap(self, bit: int, other: int) -> None:
        """Make `bit` pick the vector, and `other` the lane in its place."""
        step, old = self._lane_of(bit), self.vectors
        self.lane_bits[self.lane_bits.index(bit)], self.vectors = other, {}
        for base, first in old.items():
            if not base & other:
                picks = [at + (first.lanes - step) * bool(at & step) for at in range(first.lanes)]
                self.vectors[base] = first.shuffle(picks, old[base | other])
                self.vectors[base | bit] = first.shuffle(
                    [at + step for at in picks], old[base | other]
                )

    def _compare(self, bit: int, mirrored: bool) -> None:
        # The maxima are left in reverse order, which makes no difference to a bitonic sequence.
        flipped, old = (bit - 1) * mirrored, dict(self.vectors)
        for base, first in old.items():
            if not base & bit:
                second = old[(base | bit) ^ (flipped & ~sum(self.lane_bits))]
                if step := self._lane_of(flipped):
                    second = second.shuffle([at ^ step for at in range(second.lanes)])
                self.vectors[base], self.vectors[base | bit] = _ordered(first, second)

    def run(self, steps: list[tuple[int, bool]]) -> list[Value]:
        """Take these steps, and give the vectors in the order of memory."""
        lanes = 1 << len(self.lane_bits)
        final = _bits(lanes, self.size)
        needs = [bit for bit, _ in steps] + final
        for at, bit in enumerate(needs):
            if bit in self.lane_bits:  # Give up the bit that is needed again last.
                later = needs[at:] + final + self._vector_bits()
                self._swap(bit, max(self._vector_bits(), key=later.index))
            if at < len(steps):
                self._compare(*steps[at])
        picks = [self._lane_of(at) for at in range(lanes)]
        return [self.vectors[base].shuffle(picks) for base in range(0, self.size, lanes)]


def _bits(low: int, high: int) -> list[int]:
    """The powers of two from `low` up to, but without, `high`."""
    return [1 << at for at in range(low.bit_length() - 1, high.bit_length() - 1)]


def sort_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Sort all lanes of two or more vectors. Both counts are powers of two."""
    size = len(vectors) * vectors[0].lanes
    steps = [(bit, bit == top) for top in _bits(1, size) for bit in reversed(_bits(1, 2 * top))]
    # The input is in no order, so the low bits, which have the most steps, may pick the vector.
    return _Block(vectors, _bits(len(vectors), size)).run(steps)


def _finish_merge(vectors: Sequence[Value]) -> list[Value]:
    block = _Block(vectors, _bits(1, vectors[0].lanes))
    return block.run([(bit, False) for bit in reversed(_bits(1, block.size))])


def block_size(function: Function, dtype: DType) -> int:
    return REGISTERS * function.target.vector_bytes // dtype.itemsize


def sort_blocks(function: Function, data: Value, count: Value, dtype: DType) -> None:
    """Sort whole blocks in place. Those beyond `count` are skipped, as if they were infinite."""
    size = block_size(function, dtype)
    lanes = size // REGISTERS

    def places(block: Value) -> list[Value]:
        start = data.offset(block * size, dtype)
        return [start.offset(at, dtype) for at in range(0, size, lanes)]

    def for_each_block(network: Callable[[list[Value]], list[Value]]) -> None:
        with function.loop(0, count, entered=True) as block:
            pointers = places(block)
            for pointer, vector in zip(
                pointers, network([function.load(p, dtype, lanes) for p in pointers])
            ):
                function.store(pointer, vector)

    def compare_blocks(bit: Value, mirrored: bool) -> None:
        upper = Variable(bit)
        picks = range(lanes)[::-1]
        with function.repeat(lambda: upper.get() < count):
            lower = places(upper.get() ^ (bit * 2 - 1 if mirrored else bit))
            for low, high in zip(lower[::-1] if mirrored else lower, places(upper.get())):
                first, second = function.load(low, dtype, lanes), function.load(high, dtype, lanes)
                first, second = _ordered(first, second.shuffle(picks) if mirrored else second)
                function.store(low, first)
                function.store(high, second.shuffle(picks) if mirrored else second)
            upper.set(upper.get() + 1 | bit)

    for_each_block(sort_vectors)
    top = Variable(function.index(1))
    with function.repeat(lambda: top.get() < count):
        compare_blocks(top.get(), mirrored=True)
        bit = Variable(top.get() >> 1)
        with function.repeat(lambda: bit.get() > 0):
            compare_blocks(bit.get(), mirrored=False)
            bit.set(bit.get() >> 1)
        for_each_block(_finish_merge)
        top.set(top.get() * 2)
