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
    size, register = parts[0].dtype.itemsize, function.target.vector_bytes
    # Integers cost no more in a whole register. Floats may be widened, or divided.
    fewest = (_FEWEST_BYTES if parts[0].dtype.kind == "f" else register) // size
    width = min(max(lanes, fewest), _MOST_REGISTERS * register // size) if lanes > 1 else 1
    shapes = [(width, None) if is_general else (min(x.lanes, 2), x.number) for x in parts]

    def build(body: Function) -> Value:
        def receive(shape: tuple[int, float | None], part: Value) -> Value:
            parameter = body.parameter(part.dtype, 1 if shape[0] == 1 else width)
            if shape[1] is None:
                return parameter
            return body.constant(shape[1], part.dtype, parameter.lanes)

        received = map(receive, shapes, parts)
        inner = [
            Pair(next(received), next(received)) if isinstance(each, Pair) else next(received)
            for each in operands
        ]
        return join([part.splat(width) for part in parts_of([emit(inner)])])

    callee = function.module.shared((key, width, repr(shapes)), build)
    count, results = 1 + gives_pair, []
    for start in range(0, lanes, width):
        pieces = [_piece(part, start, width) for part in parts]
        pieces = [each.splat(width) for each in pieces] if is_general else pieces
        results.append(function.call(callee, parts[0].dtype, count * width, *pieces))
    kept = [range(n * width, n * width + min(width, lanes)) for n in range(count)]
    joined = [join([result.shuffle(picks) for result in results]) for picks in kept]
    return Pair(*joined) if gives_pair else joined[0]
