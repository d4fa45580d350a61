"""`jax.api_util`: from a function of pytrees to one of leaves, and options matched to leaves."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence

from sunsu.compat.adapters.sequences import safe_map
from sunsu.engine.base.trees import PyTreeDef, broadcast_prefix, tree_flatten
from sunsu.engine.core import PyTree
from sunsu.engine.core import type_of as shaped_abstractify
from sunsu.engine.transforms.functions import function_name, positions_of
from sunsu.lax.primitives.jaxprs import DebugInfo
from sunsu.lax.primitives.wrapped import Store, WrappedFun, transformation_with_aux2

__all__ = [
    "argnums_partial", "debug_info", "donation_vector", "flatten_axes", "flatten_fun",
    "flatten_fun_nokwargs", "infer_argnums_and_argnames", "rebase_donate_argnums", "safe_map",
    "shaped_abstractify",
]  # fmt: skip


def debug_info(
    traced_for: str,
    fun: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    **details: object,
) -> DebugInfo:
    """Describe `fun`, which is about to be traced."""
    return DebugInfo(traced_for, function_name(fun))


def _leaves(result: PyTree, store: Store) -> list[object]:
    leaves, tree = tree_flatten(result)
    store.store(tree)
    return leaves


@transformation_with_aux2
def flatten_fun(
    function: Callable[..., PyTree], store: Store, in_tree: PyTreeDef, *leaves: object
) -> list[object]:
    """Go from the leaves of `(args, kwargs)` to leaves, and give a getter of the result's tree."""
    args, kwargs = in_tree.unflatten(leaves)
    return _leaves(function(*args, **kwargs), store)


@transformation_with_aux2
def flatten_fun_nokwargs(
    function: Callable[..., PyTree], store: Store, in_tree: PyTreeDef, *leaves: object
) -> list[object]:
    """Like `flatten_fun`, where `in_tree` describes the positional arguments alone."""
    return _leaves(function(*in_tree.unflatten(leaves)), store)


def argnums_partial(
    f: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[object],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[object, ...]]:
    """`f` as a function of the arguments at these positions, and those arguments."""
    positions = positions_of(dyn_argnums, len(args), "argnums", ValueError)
    if require_static_args_hashable:
        hash(tuple(arg for at, arg in enumerate(args) if at not in positions))

    def partial(*dynamic: object, **kwargs: object) -> object:
        given = dict(zip(positions, dynamic, strict=True))
        return f.call_wrapped(*(given.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    return f.calling(partial), tuple(args[at] for at in positions)


def flatten_axes(
    name: str, treedef: PyTreeDef, axis_tree: PyTree, **wording: bool
) -> list[int | None]:
    """One axis for each leaf of `treedef`, from a prefix of it."""
    skeleton = treedef.unflatten([object()] * treedef.num_leaves)
    try:
        return broadcast_prefix(axis_tree, skeleton, lambda axis: axis is None)
    except ValueError:
        raise ValueError(f"{name} must be a tree prefix of {treedef}, not {axis_tree}.") from None


def donation_vector(
    donate_argnums: Sequence[int],
    donate_argnames: Sequence[str],
    in_tree: PyTreeDef,
    kws: bool = True,
) -> tuple[bool, ...]:
    """For each leaf of `(args, kwargs)`, or without `kws` of `args`, whether it is donated."""
    skeleton = in_tree.unflatten([object()] * in_tree.num_leaves)
    args, kwargs = skeleton if kws else (skeleton, {})
    by_position = [at in donate_argnums for at in range(len(args))]
    by_name = {name: name in donate_argnames for name in kwargs}
    return tuple(broadcast_prefix((by_position, by_name), (list(args), kwargs)))


def rebase_donate_argnums(
    donate_argnums: Iterable[int], static_argnums: Sequence[int]
) -> tuple[int, ...]:
    """The positions of the donated arguments once the static ones are taken out."""
    donated, static = sorted(set(donate_argnums)), set(static_argnums)
    if not static.isdisjoint(donated):
        raise ValueError(f"An argument is both static ({static_argnums}) and donated ({donated}).")
    return tuple(at - sum(other < at for other in static) for at in donated)


def infer_argnums_and_argnames(
    sig: inspect.Signature,
    argnums: int | Iterable[int] | None,
    argnames: str | Iterable[str] | None,
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Both ways to select some arguments. One that is None is derived from the other."""
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums or ())
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    parameters = enumerate(sig.parameters.values())
    either = {at: each.name for at, each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD}
    if argnums is None:
        numbers = tuple(at for at, name in either.items() if name in names)
    elif argnames is None:
        names = tuple(name for at, name in either.items() if at in numbers)
    return numbers, names
