"""`jax.interpreters.mlir`: how the user's primitives are compiled.

There is no MLIR. A lowering is a Python function of arrays, which the compiler traces.
"""

from typing import Any, NoReturn

from sunsu.compat.adapters.placeholders import unavailable
from sunsu.compat.adapters.primitive import Primitive, RuleTable
from sunsu.engine.core import Array, ArrayType, Rule

_WHY = "there is no MLIR. Register mlir.lower_fun(function), and use pure_callback inside it"

emit_python_callback = unavailable("jax.interpreters.mlir.emit_python_callback", _WHY)
LoweringRuleContext = unavailable("jax.interpreters.mlir.LoweringRuleContext", _WHY)


class lower_fun:  # noqa: N801
    """The lowering that computes a primitive as `fun(*operands, **params)`."""

    def __init__(self, fun: Rule, multiple_results: bool = True) -> None:
        self.fun = fun

    def __call__(self, *args: Any, **params: Any) -> NoReturn:
        raise NotImplementedError(f"A lowering cannot be called by hand in Sunsu: {_WHY}.")


def _expand_rule(primitive: Primitive, rule: Rule) -> Rule:
    def expand(*operands: Array, **params: Any) -> list[Array]:
        if not isinstance(rule, lower_fun):
            raise NotImplementedError(f"Sunsu cannot use the lowering of '{primitive}': {_WHY}.")
        results = primitive.arrays(rule.fun(*operands, **params))
        found = [result.type for result in results]
        promised = primitive.core.result_types(operands, params)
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
    prim: Primitive, rule: Rule, platform: str | None = None, **options: Any
) -> Rule:
    """Say how to compile a primitive. A rule for "cpu" wins over one for every platform."""
    if platform == "cpu":
        _made_for_cpu.add(prim)
    if platform == "cpu" or (platform is None and prim not in _made_for_cpu):
        _lowerings[prim] = rule
    return rule
