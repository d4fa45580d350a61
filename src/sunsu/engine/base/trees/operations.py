"""Functions over whole pytrees: maps, folds, paths and broadcasting."""

import functools
from collections.abc import Callable, Iterable

from sunsu.engine.base.trees.keys import KeyPath, PyTree, keystr
from sunsu.engine.base.trees.registry import is_tree_node
from sunsu.engine.base.trees.structure import (
    IsLeaf,
    PyTreeDef,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_structure,
)

_UNSPECIFIED = object()


def tree_map(
    f: Callable[..., PyTree], tree: PyTree, *rest: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """Apply `f` to each leaf of `tree`, along with what stands in its place in each of `rest`."""
    leaves, structure = tree_flatten(tree, is_leaf)
    if structure.node is None:
        return f(tree, *rest)
    if not rest:
        return structure.unflatten([f(leaf) for leaf in leaves])
    others = [structure.flatten_up_to(other) for other in rest]
    if len(others) == 1:
        return structure.unflatten([f(leaf, other) for leaf, other in zip(leaves, *others)])
    return structure.unflatten([f(*group) for group in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[PyTree, PyTree], PyTree],
    tree: PyTree,
    initializer: PyTree = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> PyTree:
    """Fold the leaves from left to right."""
    start = () if initializer is _UNSPECIFIED else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[PyTree, PyTree], PyTree],
    tree: PyTree,
    *,
    identity: PyTree = _UNSPECIFIED,
    is_leaf: IsLeaf = None,
) -> PyTree:
    """Combine the leaves by halves, so that the depth is logarithmic in their number."""

    def combine(leaves: list[PyTree]) -> PyTree:
        half = len(leaves) // 2
        return operation(combine(leaves[:half]), combine(leaves[half:])) if half else leaves[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _UNSPECIFIED:
        raise TypeError("tree_reduce_associative: the tree has no leaves, so pass an identity.")
    return combine(leaves) if leaves else identity


def tree_all(tree: PyTree, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def all_leaves(iterable: Iterable[PyTree], is_leaf: IsLeaf = None) -> bool:
    """Whether every item is a leaf, rather than a container."""
    return all((is_leaf and is_leaf(item)) or not is_tree_node(type(item)) for item in iterable)


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: PyTree
) -> PyTree:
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


def broadcast_prefix(
    prefix_tree: PyTree, full_tree: PyTree, is_leaf: IsLeaf = None
) -> list[PyTree]:
    """For each leaf of `full_tree`, the leaf of `prefix_tree` that covers it.

    Raises ValueError, naming the place, if the one tree is not a prefix of the other.
    """
    leaves, structure = tree_flatten(prefix_tree, is_leaf)
    subtrees = structure.flatten_up_to(full_tree)
    return [leaf for leaf, subtree in zip(leaves, subtrees) for _ in tree_leaves(subtree)]


def tree_broadcast(prefix_tree: PyTree, full_tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Repeat the leaves of `prefix_tree` to fill the structure of `full_tree`."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def tree_leaves_with_path(
    tree: PyTree, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, PyTree]]:
    """The `(path, leaf)` pairs of `tree`."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., PyTree],
    tree: PyTree,
    *rest: PyTree,
    is_leaf: Callable[..., bool] | None = None,
    is_leaf_takes_path: bool = False,
) -> PyTree:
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
