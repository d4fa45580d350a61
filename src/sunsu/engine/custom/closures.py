"""Two conveniences around `custom_vjp` that turn closed-over values into explicit ones."""

from sunsu.engine.base.trees import Partial, tree_map, tree_structure
from sunsu.engine.core import Array, PyTree, Tracer, type_of, user_source
from sunsu.engine.custom.custom_vjp import custom_vjp
from sunsu.engine.transforms.abstract import stage_on_types
from sunsu.engine.transforms.flags import merge, partition
from sunsu.engine.transforms.functions import Function, flatten_arguments, function_name, wraps


def closure_convert(fun: Function, *example_args: PyTree) -> tuple[Function, list[Array]]:
    """Expose the traced values that `fun` closes over, so that a custom rule can cover them.

    Returns a function and those values. Call it with arguments like `example_args`, followed by
    the values.
    """
    program, captured, out_tree = stage_on_types(fun, example_args, {}, "closure_convert")
    traced = [isinstance(value, Tracer) for value in captured]
    constants, hoisted = partition(traced, captured)
    expected, count, total = tree_structure((example_args, {})), len(example_args), len(hoisted)

    def converted(*args: PyTree) -> PyTree:
        leaves, tree = flatten_arguments(fun, args[:count], {}, "closure_convert")
        if tree != expected or len(args) != count + total:
            raise TypeError(
                f"{user_source()}: the converted {function_name(fun)} takes arguments structured "
                f"as its examples were, {expected.children()[0]}, and then {total} hoisted values."
            )
        return out_tree.unflatten(program(*merge(traced, constants, args[count:]), *leaves))

    return converted, hoisted


def custom_gradient(fun: Function) -> custom_vjp[PyTree]:
    """Decorate a function that returns its result and a pullback for it.

    The pullback takes the result's cotangent, and returns a tuple with one for each argument, or
    a bare array for a single one. It may close over anything that the function computed.
    """

    def forward(*args: PyTree) -> tuple[PyTree, PyTree]:
        result, pullback = fun(*args)
        cotangent = tree_map(lambda leaf: type_of(leaf).tangent(), result)
        converted, residuals = closure_convert(pullback, cotangent)
        return result, Partial(lambda saved, given: converted(given, *saved), residuals)

    def backward(pullback: Function, cotangent: PyTree) -> PyTree:
        found = pullback(cotangent)
        return found if isinstance(found, tuple | list) else (found,)

    decorated: custom_vjp[PyTree] = custom_vjp(wraps(fun, lambda *args: fun(*args)[0]))
    decorated.defvjp(forward, backward)
    return decorated
