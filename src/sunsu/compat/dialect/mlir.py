"""`jax.interpreters.mlir`: how the user's primitives are compiled.

There is no MLIR. A lowering is a Python function of arrays, which the compiler traces.
"""

from typing import NoReturn

from sunsu.compat.declared import DECLARED
from sunsu.compat.dialect.rules import RuleTable, engine_primitive
from sunsu.engine.core import Array, ArrayType, Rule
from sunsu.lax.primitives.vocabulary import Primitive

_WHY = DECLARED["jax.interpreters.mlir"].why


class lower_fun:  # noqa: N801
    """The lowering that computes a primitive as `fun(*operands, **params)`."""

    def __init__(self, fun: Rule, multiple_results: bool = True) -> None:
        self.fun = fun

    def __call__(self, *args: object, **params: object) -> NoReturn:
        raise NotImplementedError(f"A lowering cannot be called by hand in Sunsu: {_WHY}.")


def _expand_rule(primitive: Primitive, rule: Rule) -> Rule:
    def expand(*operands: Array, **params: object) -> list[Array]:
        if not isinstance(rule, lower_fun):
            raise NotImplementedError(f"Sunsu cannot use the lowering of '{primitive}': {_WHY}.")
        results = primitive.arrays(rule.fun(*operands, **params))
        found = [result.type for result in results]
        promised = engine_primitive(primitive, "expand").result_types(operands, params)
        if len(found) != len(promised) or not all(map(ArrayType.matches, found, promised)):
            raise TypeError(
                f"The lowering of '{primitive}' gives {found}, but its abstract evaluation "
                f"promised {promised}."
            )
        return results

    return expand


_lowerings = RuleTable("expand", _expand_rule)
_made_for_cpu: set[Primitive] = set()


def register_lowering(
    prim: Primitive, rule: Rule, platform: str | None = None, **options: object
) -> Rule:
    """Say how to compile a primitive. A rule for "cpu" wins over one for every platform."""
    if platform == "cpu":
        _made_for_cpu.add(prim)
    if platform == "cpu" or (platform is None and prim not in _made_for_cpu):
        _lowerings[prim] = rule
    return rule
