"""The loop IR as text, for people: `print(describe(generate(program, target).report))`."""

from collections.abc import Iterator

from sunsu.engine.compiler.ir.expr import Axis, Buffer, Choice, Const, Expr, Index, Load, Op
from sunsu.engine.compiler.ir.statements import (
    Block,
    Blocks,
    Kernel,
    Loop,
    Procedure,
    Routine,
    Statement,
    Store,
    Tasks,
)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer.home, f"{buffer.home.role[0]}{len(self.names)}")

    def axis(self, axis: Axis) -> str:
        return "ijklmnpqrsuvwxyz"[axis.number % 16]

    def expr(self, node: Expr) -> str:
        if isinstance(node, Axis):
            return self.axis(node)
        if isinstance(node, Const):
            return f"{node.value:.6g}" if isinstance(node.value, float) else str(node.value)
        if isinstance(node, Index):
            terms = [f"{s}*{self.expr(t)}" if s != 1 else self.expr(t) for t, s in node.terms]
            return " + ".join(terms + [str(node.offset)] * bool(node.offset))
        operands = [self.expr(each) for each in node.operands]
        if isinstance(node, Load):
            return f"{self.buffer(node.buffer)}[{' if '.join(operands)}]"
        if isinstance(node, Choice):
            return f"({', '.join(operands[1:])})[{operands[0]}]"
        assert isinstance(node, Op)
        return f"{node.name}({', '.join(operands)})"

    def store(self, store: Store) -> str:
        place = (
            f"{'' if store.kept else 'let '}{self.buffer(store.buffer)}[{self.expr(store.index)}]"
        )
        mask = "" if store.mask is None else f" if {self.expr(store.mask)}"
        return f"{place} {store.combine or ''}= {self.expr(store.value)}{mask}"

    def header(self, statement: Statement) -> str:
        if isinstance(statement, Kernel):
            schedule, axes = statement.schedule, []
            for axis in statement.axes:
                notes = ["reduce"] * (axis in statement.reduce_axes)
                if schedule is not None:
                    notes += [f"{schedule.width} lanes"] * (axis in schedule.vector)
                    notes += ["unrolled"] * (axis in schedule.unrolled)
                    notes += [f"tile {t[1]}" for t in [schedule.tile] if t and t[0] is axis]
                    notes += ["split"] * (axis in schedule.divided)
                axes.append(" ".join([f"{self.axis(axis)} < {axis.extent}", *notes]))
            return f"kernel({', '.join(axes)})"
        if isinstance(statement, Tasks):
            return f"tasks({statement.count}, {len(statement.local)} local buffers)"
        if isinstance(statement, Loop):
            return f"for {self.buffer(statement.counter)} < {statement.length}"
        name = (
            statement.name if isinstance(statement, Routine) else type(statement).__name__.lower()
        )
        reads, writes = (
            " ".join(map(self.buffer, each)) for each in (statement.reads, statement.writes)
        )
        return f"{name}({reads}) -> {writes}".removesuffix(" -> ")

    def lines(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block:
            yield indent + self.header(statement)
            if isinstance(statement, Kernel):
                yield from (f"{indent}  {self.store(store)}" for store in statement.stores)
            if isinstance(statement, Tasks):
                yield from self.lines([*statement.members], indent + "  ")
            if isinstance(statement, Blocks):
                yield from self.lines(statement.procedure.body, indent + "  ")
            for number, inner in enumerate(statement.blocks):
                yield from [f"{indent}--"] * bool(number)
                yield from self.lines(inner, indent + "  ")


def describe(procedure: Procedure) -> str:
    return "\n".join(_Printer().lines(procedure.body, ""))
