"""Shardings in types: how the Explicit axes of a mesh pass from operands to results.

A type's `divided` says which of them cut each of its axes. `Primitive.result_types` comes here only
for an operand that has one, so other programs never load this folder. No value depends on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base.errors import ShardingTypeError
from sunsu.engine.core import ArrayType, Params, Primitive, user_source
from sunsu.engine.explicit.callers import is_called_directly
from sunsu.engine.explicit.cuts import Cuts
from sunsu.engine.explicit.rules import BROADCASTING, RULES


class Divided(NamedTuple):
    """The types of an operation's results. If they are a guess, another call may have to raise."""

    types: list[ArrayType]
    is_guess: bool


def divide_results(
    primitive: Primitive, operands: Sequence[ArrayType], params: Params, results: list[ArrayType]
) -> Divided:
    """`results`, cut as the operands are. Where that is ambiguous, the first operand decides."""
    rule = RULES.get(primitive.name, BROADCASTING)
    mesh = next(each.divided.mesh for each in operands if each.divided)
    found = [Cuts(mesh, each) for each in results]
    for cuts in found:
        rule.cut(cuts, *operands, **params)
    doubt = next((cuts.doubt for cuts in found if cuts.doubt), None)
    if doubt and is_called_directly(rule.callers):
        raise ShardingTypeError(
            f"{user_source()}: the sharding of {primitive.name}({', '.join(map(str, operands))}) "
            f"is ambiguous, as {doubt}. {rule.fix}"
        )
    return Divided([cuts.type() for cuts in found], doubt is not None)
