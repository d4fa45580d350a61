"""What the code for blocks of a product has in common: sizes that may be known or not, and vectors.

An emitter takes its sizes and strides as `Number`s. Given integers, it writes code for one shape.
Through `call_shared` they are parameters, and every product of a module uses the same function.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from sunsu.engine.base.dtypes import I32, DType
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.maths import formats

Number: TypeAlias = int | Value


class Level(NamedTuple):
    """One loop of a sum, with the elements by which a step moves each of two pointers."""

    length: Number
    first: Number
    second: Number


Kind = TypeVar("Kind", bound=Hashable)
Record = TypeVar("Record", bound=NamedTuple)
Emitter: TypeAlias = Callable[[Function, Kind, Record, Sequence[Level]], None]


def call_shared(
    f: Function, emit: Emitter[Kind, Record], kind: Kind, record: Record, levels: Sequence[Level]
) -> None:
    """Call the function that `emit` writes for this `kind`, with all else as its arguments."""
    if len(levels) == 2 or f.module.has_shared((emit, kind, 3)):  # The code for three will do.
        levels = [*[Level(1, 0, 0)] * (3 - len(levels)), *levels]

    def build(callee: Function) -> None:
        def received(numbers: Sequence[Number]) -> list[Value]:
            return [callee.parameter(f.index(each).dtype) for each in numbers]

        own = record._make(received(record))
        emit(callee, kind, own, [Level(*received(level)) for level in levels])

    name = f.module.shared((emit, kind, len(levels)), build)
    f.call(name, None, 1, *map(f.index, itertools.chain(record, *levels)))


def smaller(f: Function, first: Number, second: Number) -> Number:
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return f.intrinsic("smin", first, second)


def larger(f: Function, first: Number, second: Number) -> Number:
    if isinstance(first, int) and isinstance(second, int):
        return max(first, second)
    return f.intrinsic("smax", first, second)


def quotient(number: Number, divisor: int) -> Number:
    return number // divisor if isinstance(number, int) else number / divisor


def weighted_sum(*terms: tuple[Number, Number]) -> Number:
    """The sum of the products of some pairs, with no instructions for zeros and ones."""
    total: Number = 0
    for number, weight in terms:
        if number != 0 and weight != 0:
            term = number if weight == 1 else weight if number == 1 else number * weight
            total = term if total == 0 else total + term
    return total


@contextlib.contextmanager
def steps(f: Function, start: Number, stop: Number, step: int = 1) -> Iterator[Number]:
    """A loop that runs at least once. It is left out if it is known to run just once."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield start
    else:
        with f.loop(start, stop, step, entered=True) as counter:
            yield counter


@contextlib.contextmanager
def nested(f: Function, levels: Sequence[Level]) -> Iterator[tuple[Number, Number]]:
    """Nested loops. Yields how far each of the two pointers has moved."""
    with contextlib.ExitStack() as stack:
        counters = [stack.enter_context(steps(f, 0, level.length)) for level in levels]
        yield (
            weighted_sum(*zip(counters, (level.first for level in levels))),
            weighted_sum(*zip(counters, (level.second for level in levels))),
        )


def vector_starts(f: Function, width: int, lanes: int, most: Number) -> list[Number]:
    """Where the vectors that cover `width` elements begin. The last overlaps to end by `most`."""
    *starts, last = range(0, width, lanes)
    return [*starts, smaller(f, last, most - lanes)] if starts else [0]


def widened(raw: Value, dtypes: Sequence[DType]) -> Value:
    """Elements as memory holds them, taken through a factor's conversions."""
    value = formats.decode(raw, dtypes[0])
    for source, result in zip(dtypes, dtypes[1:]):
        value = formats.convert(value, source, result)
    return value


def read(pointer: Value, dtypes: Sequence[DType], lanes: int, wanted: int | None = None) -> Value:
    """Consecutive elements, but no more than `wanted`. Complex ones stay interleaved."""
    f, (raw, parts) = pointer.function, formats.memory_dtype(dtypes[0])
    if wanted is None or wanted >= lanes:
        return widened(f.load(pointer, raw, lanes * parts), dtypes)
    if raw.itemsize < 4 or f.target.vector_bytes < 32:  # There is no instruction with a mask.
        return widened(access.load_run(pointer, raw, wanted * parts), dtypes)
    mask = f.vector(range(lanes * parts), I32) < f.opaque(wanted * parts, I32)
    return widened(f.load(pointer, raw, lanes * parts, mask), dtypes)


def prefetch(pointer: Value) -> None:
    """Ask for a line to be brought into the cache. It is only a hint, so any address will do."""
    to_read, nearest, as_data = (pointer.function.constant(each, I32) for each in (0, 3, 1))
    pointer.function.call_external("llvm.prefetch.p0", None, 1, pointer, to_read, nearest, as_data)


def write(pointer: Value, vector: Value, dtype: DType, wanted: int) -> None:
    """Store the elements of a vector, but no more than `wanted`."""
    access.store_run(pointer, vector, min(vector.lanes, wanted * formats.memory_dtype(dtype)[1]))
