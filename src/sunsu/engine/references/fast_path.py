"""What the fast path of `jit` does about references: it reads their cells, and fills them again."""

from collections.abc import Container, Mapping, Sequence

from sunsu.engine import core
from sunsu.engine.core import PyTree
from sunsu.engine.dispatch.fast_path import Writer
from sunsu.engine.dispatch.options import Place
from sunsu.engine.dispatch.plan import Plan
from sunsu.engine.dispatch.retracing import Signature
from sunsu.engine.references.cells import Ref


class ReferenceWriter(Writer):
    """For a plan whose last leaves are `closed_over`, and whose last results are new contents.

    `written` has the position of the reference that each of those is for, among all the leaves.
    """

    def __init__(
        self, signature: Signature, plan: Plan, closed_over: Sequence[Ref], written: Sequence[int]
    ) -> None:
        super().__init__(signature, plan)
        self.types += tuple(ref.type for ref in closed_over)
        self.closed_over, self.written = closed_over, written
        self.references: dict[int, str] = {}

    def arguments(
        self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree], static: Container[Place]
    ) -> None:
        super().arguments(args, kwargs, static)
        count = len(self.leaves)
        for ref in self.closed_over:
            self.foreign(self.constant(ref), ref)
        del self.leaves[count:]  # The guards know only of the arguments.
        if len(names := self.references.values()) > max(1, len(self.closed_over)):
            self.refuse(f"len({{{', '.join(names)}}}) != {len(names)}")

    def foreign(self, name: str, example: PyTree) -> None:
        if type(example) is not Ref:
            return super().foreign(name, example)
        self.refuse(f"{name}.refusal or {name}.scope or {name}.type.kind != {example.type.kind!r}")
        self.references[len(self.leaves)] = name
        self.array(self.assign(f"{name}.contents"))
        self.leaves[-1] = name

    def results(self, computed: Sequence[str]) -> list[str]:
        arrays = list(map(self.assign, super().results(computed)))
        results, contents = core.cut(arrays, len(arrays) - len(self.written))
        self.lines.append(self.forgetting_buffers())
        for position, value in zip(self.written, contents):
            self.lines.append(f"{self.references[position]}.replace({value})")
        return results
