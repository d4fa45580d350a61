"""Recognises kernels that do the same to other buffers, so that their code is written only once.

Equal layers, stages and unrolled steps lower to such twins. Any two functions with the same text
are compiled once in any case; this saves writing that text again.
"""

from collections.abc import Hashable

from sunsu.engine.compiler.ir.expr import Buffer, Expr, Index, Load, Op
from sunsu.engine.compiler.ir.statements import Kernel

_OF_AXES = ("axes", "reduce_axes", "ordered", "schedule")  # The fields that mention no buffer.


def form_of(kernel: Kernel) -> Hashable:
    """All that a kernel's code depends on, with buffers and expressions numbered in turn."""
    numbers: dict[Expr, int] = {node: number for number, node in enumerate(kernel.nodes)}
    buffers: dict[Buffer, int] = {}

    def buffer_form(buffer: Buffer) -> Hashable:
        own = buffers.setdefault(buffer, len(buffers))
        home = buffers.setdefault(buffer.home, len(buffers))
        return own, home, buffer.dtype, buffer.size, buffer.capacity

    def node_form(node: Expr) -> object:
        if not node.cost:  # It loads nothing, so twins have the very same node.
            return node
        details: Hashable = None
        if isinstance(node, Op):
            details = node.name, *node.params.items()
        elif isinstance(node, Load):
            details = buffer_form(node.buffer)
        elif isinstance(node, Index):
            details = node.offset, *[stride for _, stride in node.terms]
        return type(node), node.dtype, node.bounds, details, *map(numbers.get, node.operands)

    def field_form(value: Hashable) -> Hashable:
        if isinstance(value, tuple):
            return tuple(map(field_form, value))
        if isinstance(value, dict):
            return field_form(tuple(value.items()))
        if isinstance(value, Expr) and value in numbers:
            return Expr, numbers[value]
        return buffer_form(value) if isinstance(value, Buffer) else value

    # The names come from the class, so that any new field tells twins apart.
    fields = [
        getattr(kernel, name) if name in _OF_AXES else field_form(getattr(kernel, name))
        for name in kernel.__dataclass_fields__
        if name != "sources"
    ]
    return *map(node_form, kernel.nodes), *fields
