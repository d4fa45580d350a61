"""Long operations as calls, so that a module holds the code of each in only a few widths.

LLVM's time for a function grows with its lanes. No result depends on their number, so a short
vector is padded, and a long one goes through the function piece by piece.
"""

from collections.abc import Callable, Hashable, Sequence

from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.maths.floats import join
from sunsu.engine.compiler.cpu.maths.formats import Element

_MOST_REGISTERS = 4  # Side by side, they hide each other's latency.
_FEWEST_BYTES = 16


def parts_of(elements: Sequence[Element]) -> list[Value]:
    return [part for each in elements for part in (each if isinstance(each, Pair) else (each,))]


def _piece(part: Value, start: int, width: int) -> Value:
    """`width` lanes of a vector from `start` on, going round again if it is too short."""
    if part.lanes == 1:
        return part
    if part.number is not None:
        return part.function.constant(part.number, part.dtype, width)
    return part.shuffle([(start + lane) % part.lanes for lane in range(width)])


def _width(part: Value, lanes: int) -> int:
    """The lanes of the function that serves for so many."""
    size, register = part.dtype.itemsize, part.function.target.vector_bytes
    # Integers cost no more in a whole register. Floats may be widened, or divided.
    fewest = _FEWEST_BYTES if part.dtype.kind == "f" else register
    return min(max(lanes * size, fewest), _MOST_REGISTERS * register) // size if lanes > 1 else 1


def called(
    key: Hashable,
    emit: Callable[[list[Element]], Element],
    operands: Sequence[Element],
    gives_pair: bool,
    is_general: bool,
) -> Element:
    """`emit(operands)`, by a function that all operations with this `key` may share.

    Unless it `is_general`, there is one for each way in which operands are constants or scalars.
    """
    parts = parts_of(operands)
    function, lanes = parts[0].function, max(part.lanes for part in parts)
    width, count = _width(parts[0], lanes), 1 + gives_pair
    calls = [[_piece(part, start, width) for part in parts] for start in range(0, lanes, width)]
    if is_general:
        calls = [[piece.splat(width) for piece in pieces] for pieces in calls]

    def build(body: Function) -> Value:
        def receive(piece: Value) -> Value:
            parameter = body.parameter(piece.dtype, piece.lanes)
            if is_general or piece.number is None:
                return parameter
            return body.constant(piece.number, piece.dtype, piece.lanes)

        received = map(receive, calls[0])
        inner = [
            Pair(next(received), next(received)) if isinstance(each, Pair) else next(received)
            for each in operands
        ]
        return join([part.splat(width) for part in parts_of([emit(inner)])])

    kinds = ((piece.lanes, is_general or repr(piece.number)) for piece in calls[0])
    callee = function.module.shared((key, *kinds), build)
    results = [function.call(callee, parts[0].dtype, count * width, *pieces) for pieces in calls]
    kept = [range(n * width, n * width + min(width, lanes)) for n in range(count)]
    joined = [join([result.shuffle(picks) for result in results]) for picks in kept]
    return Pair(*joined) if gives_pair else joined[0]
