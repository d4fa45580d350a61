"""References in functions that have a custom derivative rule.

The function or its rule may run much later, on other values, so their contents travel as operands
and results. A backward rule needs nothing here: its loads and stores are discharged wherever the
transposed program is applied.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from sunsu.engine import core
from sunsu.engine.core import Array, Derived, Program, Tangent, Zero, current, user_source
from sunsu.engine.custom.rules import Custom, FlatRule
from sunsu.engine.references.cells import Indexed, Ref, late_rule
from sunsu.engine.references.discharge import accessed
from sunsu.engine.transforms.flags import nonzero


@contextlib.contextmanager
def _holding(references: Sequence[Ref], values: Sequence[Array]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for ref, value in zip(references, values, strict=True):
            stack.enter_context(ref.holding(value))
        yield


def apply_holding(
    custom: Custom, args: Sequence[Array], given: Sequence[Indexed], staged: Program | None = None
) -> list[Array]:
    """Call a function that was `given` references, or whose `staged` program closes over some.

    A rule may write to any that it was given, but to others only if its function does.
    """
    writable = accessed([staged] if staged else []) | {ref.root: True for ref in given}
    references, count = list(writable), len(writable)
    for ref in given:
        ref.root.has_backward_use = True

    def holding(values: Sequence[Array], run: Callable[[], Derived]) -> Derived:
        with _holding(references, values):
            initial = [ref.contents for ref in references]
            outputs, tangents = run()
            changed = [ref.contents is not old for ref, old in zip(references, initial)]
            contents = [
                ref.load() if flag else x for ref, flag, x in zip(references, changed, values)
            ]
        if any(flag and not writable[ref] for ref, flag in zip(references, changed)):
            raise NotImplementedError(
                f"{user_source()}: the custom rule of {custom.name} writes to a reference that the "
                "function only reads. Pass the reference as an argument of the function."
            )
        return contents + outputs, [*(Zero(x.type.tangent()) for x in contents), *tangents]

    def function(*operands: Array) -> list[Array]:
        values, others = core.cut(operands, count)
        return holding(values, lambda: (list(custom.function(*others)), []))[0]

    def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
        (values, others), (own, moving) = core.cut(primals, count), core.cut(tangents, count)
        if any(nonzero(own)):
            raise NotImplementedError(
                f"{user_source()}: the custom rule of {custom.name} gives no derivative for what a "
                "reference holds, and that is being differentiated. Pass ref[...] as an argument."
            )
        return holding(values, lambda: custom.rule(others, moving))

    before = [ref.load() for ref in references]
    found = custom._replace(function=function, rule=rule).apply([*before, *args])
    contents, results = core.cut(found, count)
    for ref, old, new in zip(references, before, contents):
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
