"""`PyTreeDef`: the shape of a nest of containers, and the walk that finds it."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from sunsu.engine.base.trees.keys import KeyPath, PyTree
from sunsu.engine.base.trees.registry import (
    NAMED_TUPLE,
    Opened,
    flatten_one_level_with_keys,
    is_tree_node,
    open_node,
    registration_of,
    registry,
    sorted_keys,
)

IsLeaf: TypeAlias = Callable[[PyTree], bool] | None

# A container's class, its static data and its children, or None for a leaf. These are plain
# tuples and lists because Python builds and compares those fastest.
Node: TypeAlias = "tuple[type, Any, list[Node]] | None"

_MAPPINGS = (dict, OrderedDict, defaultdict)


def _open(tree: PyTree) -> Opened:
    """A container's children and static data. The common ones skip the call to their rule."""
    kind = type(tree)
    if kind is dict:
        keys = sorted_keys(tree)
        return map(tree.__getitem__, keys), keys
    if kind is tuple or kind is list:
        return tree, None
    if kind not in registry:
        return tree, kind
    return ((), None) if tree is None else open_node(registry[kind].to_iter, tree)


def _flatten(tree: PyTree, keep: Callable[[PyTree], None], is_leaf: IsLeaf) -> Node:
    """The structure of a container. `keep` gets its leaves."""
    children, data = _open(tree)
    nodes: list[Node] = []
    for child in children:
        if (is_leaf is None or not is_leaf(child)) and (
            type(child) in registry or (isinstance(child, tuple) and is_tree_node(type(child)))
        ):
            nodes.append(_flatten(child, keep, is_leaf))
        else:
            keep(child)
            nodes.append(None)
    return type(tree), data, nodes


def _build(node: Node, leaves: Iterator[PyTree]) -> PyTree:
    if node is None:
        return next(leaves)
    kind, data, nodes = node
    children = []
    for child in nodes:
        children.append(next(leaves) if child is None else _build(child, leaves))
    if kind is dict:
        return dict(zip(data, children))
    if kind is list:
        return children
    if kind is tuple:
        return tuple(children)
    return registry[kind].from_iter(data, tuple(children)) if kind in registry else kind(*children)


class _Mismatch(Exception):
    """Carries the reason, and collects the path on its way up to the root."""

    path = ""


def _match(node: Node, tree: PyTree, keep: Callable[[PyTree], None]) -> None:
    """Give `keep` the subtrees that stand where `node` has leaves."""
    if node is None:
        return keep(tree)
    kind, data, nodes = node
    children = _children_like(kind, data, tree)
    if len(children) != len(nodes):
        raise _Mismatch(f"{len(nodes)} children but found {len(children)}")
    for position, child in enumerate(nodes):
        if child is None:
            keep(children[position])
            continue
        try:
            _match(child, children[position], keep)
        except _Mismatch as mismatch:
            key, _ = list(flatten_one_level_with_keys(tree)[0])[position]
            mismatch.path = f"{key}{mismatch.path}"
            raise


def _children_like(kind: type, data: Any, tree: PyTree) -> list[PyTree]:
    if kind in _MAPPINGS and type(tree) in _MAPPINGS:  # These match each other by key.
        keys = data[1] if kind is defaultdict else data
        if tree.keys() != {*keys}:
            raise _Mismatch(f"the keys {list(keys)} but found {list(sorted_keys(tree))}")
        return list(map(tree.__getitem__, keys))
    if type(tree) is not kind:
        raise _Mismatch(f"{_kind_name(kind)} but found {_kind_name(type(tree))}")
    children, found = _open(tree)
    if found is not data and found != data:
        raise _Mismatch(f"the static data {data!r} but found {found!r}")
    return list(children)


def _count(node: Node, containers: bool = False) -> int:
    """The number of leaves, or of all nodes."""
    if node is None:
        return 1
    total = int(containers)
    for child in node[2]:
        total += 1 if child is None else _count(child, containers)
    return total


class PyTreeDef:
    """A pytree without its leaves. Equal structures compare and hash equal."""

    __module__ = "sunsu.tree_util"  # The name that pickles hold.
    __slots__ = ("__weakref__", "node", "num_leaves")

    def __init__(self, node: Node, num_leaves: int | None = None) -> None:
        self.node = node
        self.num_leaves = _count(node) if num_leaves is None else num_leaves

    @property
    def num_nodes(self) -> int:
        return _count(self.node, containers=True)

    def _counted(self, leaves: Iterable[PyTree]) -> Iterator[PyTree]:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            amount = "few" if len(leaves) < self.num_leaves else "many"
            raise ValueError(
                f"Too {amount} leaves for {self}: it has {self.num_leaves}, not {len(leaves)}."
            )
        return iter(leaves)

    def unflatten(self, leaves: Iterable[PyTree], /) -> PyTree:
        """The tree of this structure with these leaves."""
        return _build(self.node, self._counted(leaves))

    def flatten_up_to(self, tree: PyTree, /) -> list[PyTree]:
        """The subtrees of `tree` that stand where this structure has leaves."""
        subtrees: list[PyTree] = []
        try:
            _match(self.node, tree, subtrees.append)
        except _Mismatch as mismatch:
            raise ValueError(
                f"The pytree structures do not match: at {mismatch.path or 'the root'}, "
                f"expected {mismatch}."
            ) from None
        return subtrees

    def children(self) -> list["PyTreeDef"]:
        """The structures of the root's children."""
        return [] if self.node is None else list(map(PyTreeDef, self.node[2]))

    def node_data(self) -> tuple[type, Any] | None:
        """The root's class and static data, or None if the root is a leaf."""
        return self.node and (self.node[0], _shown(*self.node[:2]))

    def fold(self, join: Callable[[type, Any, list[Any]], Any], leaves: Iterable[PyTree]) -> Any:
        """Combine `leaves` from the bottom up, with `join(class, static_data, children)`."""
        remaining = self._counted(leaves)

        def visit(node: Node) -> object:
            if node is None:
                return next(remaining)
            return join(node[0], node[1], list(map(visit, node[2])))

        return visit(self.node)

    def compose(self, inner: "PyTreeDef", /) -> "PyTreeDef":
        """This structure with `inner` in the place of every leaf."""
        return PyTreeDef(self.fold(lambda *node: node, [inner.node] * self.num_leaves))

    def walk(
        self,
        f_node: Callable[[Any, Any], PyTree],
        f_leaf: Callable[[PyTree], PyTree] | None,
        leaves: Iterable[PyTree],
        /,
    ) -> PyTree:
        """Fold the tree from its leaves up, with `f_node(children, static_data)`."""
        return self.fold(
            lambda kind, data, children: f_node(tuple(children), _shown(kind, data)),
            leaves if f_leaf is None else map(f_leaf, leaves),
        )

    def from_iterable_tree(self, tree: PyTree, /) -> PyTree:
        """Rebuild this structure from nested iterables of the same shape."""

        def leaves(node: Node, nest: PyTree) -> list[PyTree]:
            if node is None:
                return [nest]
            return [leaf for pair in zip(node[2], nest, strict=True) for leaf in leaves(*pair)]

        return self.unflatten(leaves(self.node, tree))

    @staticmethod
    def from_node_data_and_children(
        registry: object, node_data: tuple[type, Any] | None, children: Iterable["PyTreeDef"]
    ) -> "PyTreeDef":
        """The inverse of `node_data` and `children`. There is one registry, so any will do."""
        if node_data is None:
            return PyTreeDef(None)
        kind, data = node_data
        rules = registration_of(kind)
        if rules is None:
            raise TypeError(f"{kind} is not registered as a pytree container.")
        data = kind if rules is NAMED_TUPLE else tuple(data) if kind is dict else data
        return PyTreeDef((kind, data, [child.node for child in children]))

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, PyTreeDef) and self.node == other.node
        except ValueError as error:
            raise ValueError(
                "The static data of two pytrees cannot be compared. It must give a plain bool "
                f"for ==, so an array must be a child, not static. The comparison raised: {error}"
            ) from error

    def __hash__(self) -> int:
        return hash((self.num_leaves, self.node and self.node[0]))  # Static data may have no hash.

    def __reduce__(self) -> tuple[object, ...]:
        return PyTreeDef, (self.node,)

    def __repr__(self) -> str:
        return f"PyTreeDef({self.fold(_node_text, ['*'] * self.num_leaves)})"


def _shown(kind: type, data: Any) -> object:
    """A node's static data in the form that JAX reports."""
    return list(data) if kind is dict else data if kind in registry else None


def _kind_name(kind: type) -> str:
    return "None" if kind is type(None) else f"a value of type {kind.__name__}"


def _node_text(kind: type, data: Any, children: list[str]) -> str:
    listed = ", ".join(children)
    if kind is type(None):
        return "None"
    if kind is tuple:
        return f"({listed}{',' if len(children) == 1 else ''})"
    if kind is list:
        return f"[{listed}]"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(data, children)) + "}"
    if kind not in registry:
        return f"CustomNode(namedtuple[{kind.__name__}], [{listed}])"
    return f"CustomNode({kind.__name__}[{data!r}], [{listed}])"


def _too_deep(tree: PyTree) -> RecursionError:
    return RecursionError(
        f"This {type(tree).__name__} cannot be flattened as a pytree: it contains itself, or it "
        "is nested too deeply."
    )


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[PyTree], PyTreeDef]:
    """The leaves of `tree` from left to right, and its structure. Dicts go in key order."""
    if (is_leaf is not None and is_leaf(tree)) or not is_tree_node(type(tree)):
        return [tree], PyTreeDef(None, 1)
    leaves: list[PyTree] = []
    try:
        node = _flatten(tree, leaves.append, is_leaf)
    except RecursionError:
        raise _too_deep(tree) from None
    return leaves, PyTreeDef(node, len(leaves))


def tree_flatten_with_path(
    tree: PyTree, is_leaf: Callable[..., bool] | None = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, PyTree]], PyTreeDef]:
    """Like `tree_flatten`, with each leaf as a `(path, leaf)` pair."""
    pairs: list[tuple[KeyPath, PyTree]] = []

    def visit(path: KeyPath, subtree: PyTree) -> Node:
        question = (path, subtree) if is_leaf_takes_path else (subtree,)
        stops = is_leaf is not None and is_leaf(*question)
        if stops or (rules := registration_of(type(subtree))) is None:
            pairs.append((path, subtree))
            return None
        children, data = open_node(rules.to_keyed_iter, subtree)
        return type(subtree), data, [visit((*path, key), child) for key, child in children]

    try:
        return pairs, PyTreeDef(visit((), tree), len(pairs))
    except RecursionError:
        raise _too_deep(tree) from None


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[PyTree]) -> PyTree:
    """The inverse of `tree_flatten`."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[PyTree]:
    """The leaves of `tree`, from left to right."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple whose items have these structures."""
    return PyTreeDef((tuple, None, [each.node for each in treedefs]))


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node: a leaf, or an empty container."""
    return treedef.node is None or not treedef.node[2]


def treedef_is_strict_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single leaf."""
    return treedef.node is None
