"""Loads and stores of kernels, which remember what memory holds until the next branch or call.

Programs over small arrays are long runs of such accesses, and most read what was just read or
written. LLVM cannot tell that buffers are apart, so it would keep those loads, and be slow on them.
"""

from collections.abc import Hashable

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir.expr import Buffer


def _way(pointer: Value, buffer: Buffer, position: Position) -> Hashable:
    """All that identifies an access but its offset."""
    base = None if position.base is None else position.base.text
    return pointer.text, buffer.dtype, base, position.lanes, position.wanted


def _reads_back(value: Element, buffer: Buffer) -> bool:
    """Whether a value can stand for a load of it. A store to a narrower type rounds, and code
    that is given a constant may round unlike that for a variable."""
    is_scalar = isinstance(value, Value) and value.lanes == 1
    return is_scalar and value.dtype == buffer.dtype and value.number is None


def _is_run_of(position: Position, value: Element) -> bool:
    """Whether each lane of a computed vector goes to the next element."""
    if not isinstance(value, Value) or value.number is not None or position.vectors:
        return False
    return position.lanes == tuple(range(value.lanes))


def read(pointer: Value, buffer: Buffer, position: Position, mask: Value | None) -> Element:
    """Like `access.read`, but emits nothing for elements that are already in a register."""
    if mask is not None or position.vectors:
        return access.read(pointer, buffer, position, mask)
    ways = pointer.function.contents.setdefault(buffer.home, {})
    known = ways.setdefault(_way(pointer, buffer, position), {})
    if position.offset not in known:
        known[position.offset] = access.read(pointer, buffer, position, None)
    return known[position.offset]


def write(
    pointer: Value, buffer: Buffer, position: Position, value: Element, mask: Value | None
) -> None:
    """Like `access.write`, but forgets only what this store may change."""
    function = pointer.function
    contents = function.contents
    access.write(pointer, buffer, position, value, mask)
    function.contents = contents
    ways = contents.pop(buffer.home, {})
    if mask is None and position.is_uniform and _reads_back(value, buffer):
        way = _way(pointer, buffer, position)
        known = ways.get(way, {})  # Single elements at other offsets stay as they were.
        known[position.offset], contents[buffer.home] = value, {way: known}
    elif mask is None and buffer.dtype == BOOL and _is_run_of(position, value):
        # Without mask registers, it takes several shuffles to pack a mask and to unpack it again.
        contents[buffer.home] = {_way(pointer, buffer, position): {position.offset: value}}
