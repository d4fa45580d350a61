"""`custom_vmap`: a function with a `vmap` rule of the user's own.

The primitive holds the function as a program, and the rule on flat lists of arrays. Its derivative
is the same primitive, with both of those differentiated.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_flatten, tree_leaves, tree_map
from sunsu.engine.control import loops
from sunsu.engine.control.bodies import flatten_operand, trace_body, types_of
from sunsu.engine.control.call import program_results
from sunsu.engine.core import Array, MultiPrimitive, Program, PyTree, cut
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Splitter, Tangent
from sunsu.engine.custom.rules import CustomFunction
from sunsu.engine.primitives import indexing, shape
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.batch import batch_flat, stack_all
from sunsu.engine.transforms.flags import (
    arrays_among,
    either,
    merge,
    nonzero,
    partition,
    pick,
    with_zeros,
)
from sunsu.engine.transforms.functions import Function, function_name
from sunsu.engine.transforms.jvp import jvp_flat, jvp_program, results_and_tangents


@dataclass(frozen=True, eq=False, repr=False)
class VmapRule:
    """The rule, as the parameter of an equation.

    Attributes:
        function: `(size, batched, operands) -> (results, batched)`.
        needs_batch: whether some operand must be batched.
        primal: for a derivative, the program and the rule that it is the derivative of.
    """

    function: Callable[[int, Flags, Sequence[Array]], Batched]
    needs_batch: bool
    primal: "tuple[Program, VmapRule] | None" = None

    def __repr__(self) -> str:
        return "<rule>"


class custom_vmap(CustomFunction):  # noqa: N801
    """Decorate a function whose behaviour under `vmap` `def_vmap` will give."""

    vmap_rule: Function | None = None
    _needs_batch = False

    def def_vmap(self, vmap_rule: Function) -> Function:
        """Set the rule `(axis_size, in_batched, *args) -> (result, out_batched)`.

        The flags are trees of bools, and a flagged array has the batch axis first. In a derivative
        that has either a value or its tangent batched, but never both, no flag is set.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        name, user_rule = function_name(self.fun), self.vmap_rule
        if user_rule is None:
            raise AttributeError(f"The custom_vmap function {name} has no rule: call its def_vmap.")
        operands, tree = flatten_operand(list(self.positional(args, kwargs)), "args")
        traced = trace_body(self.fun, tree.children(), types_of(operands), "custom_vmap")
        out_tree, count = traced.out_tree, len(traced.captured)

        def flat(size: int, batched: Flags, values: Sequence[Array]) -> Batched:
            (outside, given), (_, values) = cut(batched, count), cut(values, count)
            if any(outside):
                raise ValueError(f"{name} closes over a batched value. Pass it as an argument.")
            result, mapped = user_rule(size, tree.unflatten(given), *tree.unflatten(values))
            results, result_tree = flatten_operand(result, "result")
            flags, flag_tree = tree_flatten(mapped)
            if not result_tree == flag_tree == out_tree:
                raise ValueError(
                    f"The vmap rule of {name} must return a result and flags with the structure "
                    f"{out_tree}, not {result_tree} and {flag_tree}."
                )
            return results, tuple(map(bool, flags))

        rule = VmapRule(flat, self._needs_batch)
        return out_tree.unflatten(
            custom_vmap_call(*traced.captured, *operands, program=traced.program, rule=rule)
        )


def sequential_vmap(f: Function) -> custom_vmap:
    """`f`, which `vmap` will apply to one example after another, in a loop."""
    function = custom_vmap(f)
    function._needs_batch = True

    @function.def_vmap
    def rule(axis_size: int, in_batched: PyTree, *args: PyTree) -> PyTree:
        (leaves, tree), flags = tree_flatten(args), tree_leaves(in_batched)
        fixed, moving = partition(flags, leaves)
        result = loops.map(
            lambda example: function(*tree.unflatten(merge(flags, fixed, example))), moving
        )
        return result, tree_map(lambda _: True, result)

    return function


def _derived_rule(
    rule: VmapRule, given: Flags, produced: Flags, size: int, batched: Flags, args: Sequence[Array]
) -> Batched:
    """The rule for `(*primals, *tangents)`. The user's sees a value and its tangent as one."""

    def differentiate(flags: Flags, args: Sequence[Array]) -> Batched:
        found: list[bool] = []

        def apply(*operands: Array) -> list[Array]:
            results, found[:] = rule.function(size, flags, operands)
            return results

        primals, moved = cut(args, len(given))
        results, tangents = jvp_flat(apply, primals, with_zeros(given, moved, types_of(primals)))
        results += map(instantiate, pick(produced, tangents))
        return results, (*found, *pick(produced, found))

    primal_flags, moved_flags = cut(batched, len(given))
    tangent_flags = merge(given, partition(given, primal_flags)[0], moved_flags)
    if rule.needs_batch or any(a and b for a, b in zip(primal_flags, tangent_flags)):
        joint = either(primal_flags, tangent_flags)
        settled = [had == has for had, has in zip(batched, [*joint, *pick(given, joint)])]
        return differentiate(joint, stack_all(size, settled, args))

    def example(number: Array, *args: Array) -> list[Array]:
        results, flags = differentiate((False,) * len(given), args)
        return [indexing.take(x, number) if flag else x for x, flag in zip(results, flags)]

    # As in JAX, the rule then sees one example, and is itself mapped.
    numbers = shape.iota(size=size, dtype=dtypes.I32)
    return batch_flat(example, BatchAxis(size), (True, *batched), [numbers, *args])


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, program: Program, rule: VmapRule
) -> Derived:
    given = nonzero(tangents)
    derived, produced = jvp_program(program, given, None)
    function = functools.partial(_derived_rule, rule, given, produced)
    joint = VmapRule(function, rule.needs_batch, (program, rule))
    results = custom_vmap_call(*primals, *arrays_among(tangents), program=derived, rule=joint)
    return results_and_tangents(produced, results)


def _split(
    trace: Splitter, unknown: Flags, *args: Array, program: Program, rule: VmapRule
) -> list[Array]:
    """The first results of a derivative are known as soon as its first operands are."""
    late = trace.defer(custom_vmap_call, args, {"program": program, "rule": rule})
    while rule.primal is not None:
        program, rule = rule.primal
        if not any(unknown[: len(program.inputs)]):
            known = custom_vmap_call(*args[: len(program.inputs)], program=program, rule=rule)
            return known + late[len(known) :]
    return late


def _transpose(*args: object, **params: object) -> NoReturn:
    raise ValueError(
        "A custom_vmap function has no reverse derivative, as in JAX. Wrap it in a custom_vjp."
    )


custom_vmap_call: MultiPrimitive = MultiPrimitive(
    "custom_vmap_call",
    program_results,
    execute=lambda *args, program, rule: program(*args),
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=lambda axis, batched, *args, program, rule: rule.function(axis.size, batched, args),
    holds_programs=True,
)
