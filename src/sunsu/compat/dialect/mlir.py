"""`jax.interpreters.mlir`: how the user's primitives are compiled.

There is no MLIR. A lowering is a Python function of arrays, which the compiler traces. In place
of any other kind, compiled code calls back to the rule that the primitive runs outside `jit`.
"""

import threading
from collections.abc import Sequence
from typing import NoReturn

from sunsu.compat.declared import DECLARED
from sunsu.compat.dialect.rules import RuleTable, engine_primitive
from sunsu.engine.core import Array, ArrayLike, ArrayType, Params, Rule, as_array
from sunsu.engine.debugging.callbacks import io_callback, pure_callback
from sunsu.lax.primitives.vocabulary import Primitive

_WHY = DECLARED["jax.interpreters.mlir"].why


class lower_fun:  # noqa: N801
    """The lowering that computes a primitive as `fun(*operands, **params)`."""

    def __init__(self, fun: Rule, multiple_results: bool = True) -> None:
        self.fun = fun

    def __call__(self, *args: object, **params: object) -> NoReturn:
        raise NotImplementedError(f"A lowering cannot be called by hand in Sunsu: {_WHY}.")


class _Evaluating(threading.local):
    primitives: tuple[Primitive, ...] = ()


_evaluating = _Evaluating()


def _calling_back(primitive: Primitive, operands: Sequence[Array], params: Params) -> list[Array]:
    ours = engine_primitive(primitive, "expand")
    if primitive in _evaluating.primitives:  # Its evaluation rule only compiles it again.
        raise NotImplementedError(f"Sunsu cannot use the lowering of '{primitive}': {_WHY}.")

    def evaluate(*values: ArrayLike) -> list[Array]:
        before = _evaluating.primitives
        _evaluating.primitives = (*before, primitive)
        try:
            return primitive.arrays(primitive.impl(*map(as_array, values), **params))
        finally:
            _evaluating.primitives = before

    callback = pure_callback if ours.effects is None else io_callback
    return callback(evaluate, ours.result_types(operands, params), *operands)


def _expand_rule(primitive: Primitive, rule: Rule) -> Rule:
    def expand(*operands: Array, **params: object) -> list[Array]:
        if not isinstance(rule, lower_fun):
            return _calling_back(primitive, operands, params)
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
