"""`jax.api_util` and `jax.extend.linear_util`: functions over flat lists of leaves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.trees import PyTreeDef, tree_flatten, treedef_tuple
from sunsu.engine.core import type_of
from sunsu.engine.transforms.functions import function_name

shaped_abstractify = type_of


class DebugInfo(NamedTuple):
    """What error messages say about a traced function."""

    traced_for: str
    func_name: str


class WrappedFun(NamedTuple):
    """A function, and its description."""

    call_wrapped: Callable[..., Any]
    debug_info: DebugInfo | None


def debug_info(
    traced_for: str, fun: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **details: Any
) -> DebugInfo:
    """Describe `fun`, which is about to be traced."""
    return DebugInfo(traced_for, function_name(fun))


def wrap_init(
    f: Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    debug_info: DebugInfo | None = None,
) -> WrappedFun:
    """Wrap `f`, fixing the keyword arguments in `params`."""
    return WrappedFun(lambda *args, **kwargs: f(*args, **(params or {}), **kwargs), debug_info)


def flatten_fun(fun: WrappedFun, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """`fun` from the leaves of `(args, kwargs)` to leaves, and a getter of its result's tree."""
    out_trees: list[PyTreeDef] = []

    def flat(*leaves: Any) -> list[Any]:
        args, kwargs = in_tree.unflatten(leaves)
        results, tree = tree_flatten(fun.call_wrapped(*args, **kwargs))
        out_trees.append(tree)
        return results

    def out_tree() -> PyTreeDef:
        if not out_trees:
            raise RuntimeError("The tree of the result is known only once the function has run.")
        return out_trees[-1]

    return WrappedFun(flat, fun.debug_info), out_tree


def flatten_fun_nokwargs(
    fun: WrappedFun, in_tree: PyTreeDef
) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """Like `flatten_fun`, where `in_tree` describes the positional arguments alone."""
    return flatten_fun(fun, treedef_tuple([in_tree, tree_flatten({})[1]]))
