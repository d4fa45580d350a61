"""References in functions that have a custom derivative rule.

The function or its rule may run much later, on other values, so their contents travel as operands
and results. A backward rule needs nothing here: its loads and stores are discharged wherever the
transposed program is applied.
"""

import contextlib
from collections.abc import Callable, Sequence

from sunsu.engine import core
from sunsu.engine.core import Array, Derived, Program, Tangent, Zero, current, user_source
from sunsu.engine.custom.rules import Custom, FlatRule
from sunsu.engine.references.cells import Indexed, Ref, late_rule
from sunsu.engine.references.discharge import accessed
from sunsu.engine.transforms.batch import BatchTracer
from sunsu.engine.transforms.flags import nonzero


class _Holder:
    """Makes a function and its rule take the contents of references first, and give them first.

    Attributes:
        writable: for each reference, whether the caller will store what comes out for it.
        written: those to which the function or the rule has written so far.
    """

    def __init__(self, custom: Custom, writable: dict[Ref, bool]) -> None:
        self.custom, self.writable = custom, writable
        self.written: set[Ref] = set()

    def _run(self, values: Sequence[Array], run: Callable[[], Derived]) -> Derived:
        with contextlib.ExitStack() as stack:
            for ref, value in zip(self.writable, values, strict=True):
                stack.enter_context(ref.holding(value))
            initial = {ref: ref.contents for ref in self.writable}
            outputs, tangents = run()
            changed = {ref: ref.load() for ref in initial if ref.contents is not initial[ref]}
        if not all(self.writable[ref] for ref in changed):
            raise NotImplementedError(
                f"{user_source()}: the custom rule of {self.custom.name} writes to a reference "
                "that the function only reads. Pass it as an argument, which any vmap maps over."
            )
        self.written.update(changed)
        contents = list(map(changed.get, self.writable, values))
        return contents + outputs, [*(Zero(x.type.tangent()) for x in contents), *tangents]

    def function(self, *operands: Array) -> list[Array]:
        values, others = core.cut(operands, len(self.writable))
        return self._run(values, lambda: (list(self.custom.function(*others)), []))[0]

    def rule(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
        values, others = core.cut(primals, len(self.writable))
        own, moving = core.cut(tangents, len(self.writable))
        if any(nonzero(own)):
            raise NotImplementedError(
                f"{user_source()}: the custom rule of {self.custom.name} gives no derivative for "
                "what a reference holds, and that is being differentiated. Pass ref[...] instead."
            )
        return self._run(values, lambda: self.custom.rule(others, moving))


def apply_holding(
    custom: Custom, args: Sequence[Array], given: Sequence[Indexed], staged: Program | None = None
) -> list[Array]:
    """Call a function that was `given` references, or whose `staged` program closes over some.

    A rule may write to any that it was given, but to others only if its function does.
    """
    for ref in given:
        ref.root.has_backward_use = True
    writable = accessed([staged] if staged else []) | {ref.root: True for ref in given}
    holder, before = _Holder(custom, writable), [ref.load() for ref in writable]
    found = custom._replace(function=holder.function, rule=holder.rule).apply([*before, *args])
    contents, results = core.cut(found, len(before))
    for ref, old, new in zip(writable, before, contents):
        # Under vmap, every result of a staged custom function has the batch axis, if only in name.
        if ref not in holder.written and type(new) is BatchTracer and type(old) is not BatchTracer:
            writable[ref] = False
        if writable[ref] and new is not old:
            ref.store(new)
    return results


def run_late(rule: FlatRule, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
    """Run the rule of a staged function. The only references in step with it are its operands."""
    outer, late_rule.trace = late_rule.trace, current.trace
    try:
        return rule(primals, tangents)
    finally:
        late_rule.trace = outer
