"""Functions with a `vmap` rule of the user's own.

The primitive holds the function as a program, and the rule on flat lists of arrays. Its derivative
is the same primitive, with both of those differentiated.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sunsu.engine.base.trees import tree_flatten, tree_map, treedef_children
from sunsu.engine.control.bodies import flatten_operand, trace_body, types_of
from sunsu.engine.control.call import program_results
from sunsu.engine.control.loops import map as map_in_sequence
from sunsu.engine.core import Array, Primitive, Program
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.primitives.shape import with_batch_axis
from sunsu.engine.transforms.flags import Flags, either, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.functions import function_name
from sunsu.engine.transforms.jvp import jvp_flat, jvp_program

__all__ = ["custom_vmap", "sequential_vmap"]

FlatRule = Callable[[int, Flags, Sequence[Array]], tuple[list[Array], Flags]]


class custom_vmap:  # noqa: N801
    """Decorate a function whose behaviour under `vmap` `def_vmap` will give."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fun)
        self.fun = fun
        self.vmap_rule: Callable[..., Any] | None = None

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set the rule `(axis_size, in_batched, *args) -> (result, out_batched)`.

        The flags are trees of bools, and a flagged array has the batch axis first.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name, user_rule = function_name(self.fun), self.vmap_rule
        if user_rule is None:
            raise AttributeError(f"The custom_vmap function {name} has no rule: call its def_vmap.")
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"The custom_vmap function {name} takes no keyword-only arguments.")
            args = bound.args
        operands, tree = flatten_operand(list(args), "args")
        traced = trace_body(self.fun, treedef_children(tree), types_of(operands), "custom_vmap")
        count = len(traced.captured)

        def rule(size: int, batched: Flags, values: Sequence[Array]) -> tuple[list[Array], Flags]:
            if any(batched[:count]):
                raise ValueError(f"{name} closes over a batched value. Pass it as an argument.")
            result, flags = user_rule(
                size, tree.unflatten(batched[count:]), *tree.unflatten(values[count:])
            )
            (results, out_tree), (flags, flag_tree) = (
                flatten_operand(result, "result"),
                tree_flatten(flags),
            )
            if not out_tree == flag_tree == traced.out_tree:
                raise ValueError(
                    f"The vmap rule of {name} must return a result and flags with the structure "
                    f"{traced.out_tree}, not {out_tree} and {flag_tree}."
                )
            return results, tuple(map(bool, flags))

        results = custom_vmap_call(*traced.captured, *operands, program=traced.program, rule=rule)
        return traced.out_tree.unflatten(results)


def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """`f`, which `vmap` will apply to one example after another, in a loop."""
    function = custom_vmap(f)

    @function.def_vmap
    def rule(axis_size: int, in_batched: Any, *args: Any) -> Any:
        (leaves, tree), flags = tree_flatten(args), tree_flatten(in_batched)[0]
        fixed, moving = partition(flags, leaves)
        result = map_in_sequence(
            lambda example: function(*tree.unflatten(merge(flags, fixed, example))), moving
        )
        return result, tree_map(lambda _: True, result)

    return function


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, program: Program, rule: FlatRule
) -> Any:
    given, count = nonzero(tangents), len(primals)
    derived, produced = jvp_program(program, given, None)

    def derived_rule(size: int, batched: Flags, values: Sequence[Array]) -> Any:
        # The user's rule sees a value and its tangent as one, so both have the axis or neither has.
        tangent_flags = merge(given, [False] * given.count(False), batched[count:])
        joint = either(batched[:count], tangent_flags)
        wanted = zip(batched, [*joint, *pick(given, joint)], values)
        values = [with_batch_axis(x, has, size) if needs else x for has, needs, x in wanted]
        flags: list[bool] = []

        def apply(*operands: Array) -> list[Array]:
            results, flags[:] = rule(size, joint, operands)
            return results

        moved = with_zeros(given, values[count:], types_of(values[:count]))
        results, found = jvp_flat(apply, values[:count], moved)
        return [*results, *map(instantiate, pick(produced, found))], (
            *flags,
            *pick(produced, flags),
        )

    results = custom_vmap_call(*primals, *pick(given, tangents), program=derived, rule=derived_rule)
    moved = with_zeros(produced, results[len(program.outputs) :], program.output_types)
    return custom_vmap_call(*primals, program=program, rule=rule), moved


def _transpose(*args: Any, **params: Any) -> NoReturn:
    raise NotImplementedError(
        "A custom_vmap function has no reverse derivative, as in JAX. Wrap it in a custom_vjp."
    )


custom_vmap_call: Primitive = Primitive(
    "custom_vmap_call",
    program_results,
    execute=lambda *args, program, rule: program(*args),
    jvp=_jvp,
    transpose=_transpose,
    batch=lambda axis, batched, *args, program, rule: rule(axis.size, batched, args),
    multiple_results=True,
    holds_programs=True,
)
