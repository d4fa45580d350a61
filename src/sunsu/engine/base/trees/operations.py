"""Functions over whole pytrees: maps, folds, paths and broadcasting."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from sunsu.engine.base.trees.keys import KeyPath, keystr
from sunsu.engine.base.trees.registry import is_tree_node, registration_of
from sunsu.engine.base.trees.structure import (
    IsLeaf,
    PyTreeDef,
    too_deep,
    tree_flatten,
    tree_leaves,
    tree_structure,
)

_UNSPECIFIED: Any = object()


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree`, along with what stands in its place in each of `rest`."""
    leaves, structure = tree_flatten(tree, is_leaf)
    others = [structure.flatten_up_to(other) for other in rest]
    return structure.unflatten([f(*group) for group in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> Any:
    """Fold the leaves from left to right."""
    start = () if initializer is _UNSPECIFIED else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves by halves, so that the depth is logarithmic in their number."""

    def combine(leaves: list[Any]) -> Any:
        half = len(leaves) // 2
        return operation(combine(leaves[:half]), combine(leaves[half:])) if half else leaves[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _UNSPECIFIED:
        raise TypeError("tree_reduce_associative: the tree has no leaves, so pass an identity.")
    return combine(leaves) if leaves else identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether every item is a leaf, rather than a container."""
    return all((is_leaf and is_leaf(item)) or not is_tree_node(type(item)) for item in iterable)


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out."""
    leaves, structure = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        expected = outer_treedef.compose(inner_treedef)
        raise TypeError(f"tree_transpose: expected {expected}, but the tree is {structure}.")
    return inner_treedef.unflatten(
        [outer_treedef.unflatten(leaves[start::width]) for start in range(width)]
    )


def broadcast_prefix(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `full_tree`, the leaf of `prefix_tree` that covers it.

    Raises ValueError, naming the place, if the one tree is not a prefix of the other.
    """
    leaves, structure = tree_flatten(prefix_tree, is_leaf)
    subtrees = structure.flatten_up_to(full_tree)
    return [leaf for leaf, subtree in zip(leaves, subtrees) for _ in tree_leaves(subtree)]


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat the leaves of `prefix_tree` to fill the structure of `full_tree`."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def _walk(
    tree: Any, is_leaf: Callable[..., bool] | None, is_leaf_takes_path: bool
) -> tuple[list[tuple[KeyPath, Any]], list[bool]]:
    """The `(path, leaf)` pairs, and what `is_leaf` said of each node."""
    pairs: list[tuple[KeyPath, Any]] = []
    stops: list[bool] = []

    def visit(path: KeyPath, node: Any) -> None:
        stop = is_leaf is not None and (
            is_leaf(path, node) if is_leaf_takes_path else is_leaf(node)
        )
        stops.append(stop)
        rules = None if stop else registration_of(type(node))
        if rules is None:
            pairs.append((path, node))
        else:
            for key, child in rules.to_keyed_iter(node)[0]:
                visit((*path, key), child)

    try:
        visit((), tree)
    except RecursionError:
        raise too_deep(tree) from None
    return pairs, stops


def tree_flatten_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `tree_flatten`, with each leaf as a `(path, leaf)` pair."""
    pairs, stops = _walk(tree, is_leaf, is_leaf_takes_path)
    # Flattening meets the nodes in the same order, so the answers of `is_leaf` can be replayed.
    answers = iter(stops)
    return pairs, tree_structure(tree, (lambda _: next(answers)) if any(stops) else None)


def tree_leaves_with_path(
    tree: Any, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """The `(path, leaf)` pairs of `tree`."""
    return _walk(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, with the leaf's path as the first argument of `f`."""
    pairs, structure = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    others = [structure.flatten_up_to(other) for other in rest]
    return structure.unflatten([f(*pair, *group) for pair, *group in zip(pairs, *others)])


def leaf_names(structure: PyTreeDef, root: str = "") -> list[str]:
    """A name such as `params['w']` for each leaf of a structure, for error messages."""
    try:
        pairs = tree_leaves_with_path(structure.unflatten(range(structure.num_leaves)))
    except Exception:  # A class may refuse to be rebuilt around integers.
        pairs = []
    if len(pairs) != structure.num_leaves:
        return [f"{root}[<leaf {index}>]" for index in range(structure.num_leaves)]
    return [root + keystr(path) for path, _ in pairs]
