"""`PyTreeDef`: the shape of a nest of containers, and the walk that finds it."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any, TypeAlias

from sunsu.engine.base.trees.keys import KeyPath, PyTree
from sunsu.engine.base.trees.registry import (
    NAMED_TUPLE,
    flatten_one_level_with_keys,
    is_tree_node,
    leaf_kinds,
    named_tuple_kinds,
    open_node,
    registration_of,
    registry,
    sorted_keys,
)

IsLeaf: TypeAlias = Callable[[PyTree], bool] | None

# A container's class, its static data and its children, or None for a leaf. These are plain
# tuples and lists because Python builds and compares those fastest.
Container: TypeAlias = "tuple[type, Any, list[Node]]"
Node: TypeAlias = "Container | None"

_MAPPINGS = (dict, OrderedDict, defaultdict)


def _flatten(tree: PyTree, leaves: list[PyTree], is_leaf: IsLeaf) -> Node:
    """The structure of a tree that `is_leaf` has refused. Its leaves are appended to `leaves`.

    A call costs as much as all else that is done for a container, so these walks make no other
    for the built-in ones, and none for a leaf.
    """
    kind = type(tree)
    nodes: list[Node] = []
    if kind is dict:
        keys = [*tree]
        try:
            keys.sort()  # In two thirds of the time that `sorted` takes.
        except TypeError:
            keys = [*sorted_keys(tree)]
        for key in keys:
            child = tree[key]
            if (is_leaf is not None and is_leaf(child)) or type(child) in leaf_kinds:
                leaves.append(child)
                nodes.append(None)
            else:
                nodes.append(_flatten(child, leaves, is_leaf))
        return kind, tuple(keys), nodes
    if kind is tuple or kind is list:
        data = None
    elif tree is None:
        return kind, None, nodes
    elif kind in registry:
        tree, data = open_node(registry[kind].to_iter, tree)
    elif kind in named_tuple_kinds or is_tree_node(kind):
        data = kind
    else:
        leaves.append(tree)
        return None
    for child in tree:
        if (is_leaf is not None and is_leaf(child)) or type(child) in leaf_kinds:
            leaves.append(child)
            nodes.append(None)
        else:
            nodes.append(_flatten(child, leaves, is_leaf))
    return kind, data, nodes


def _collect(tree: PyTree, leaves: list[PyTree]) -> None:
    """Append the leaves, as `_flatten` would, without recording any structure."""
    kind = type(tree)
    if kind is dict:
        keys = [*tree]
        try:
            keys.sort()
        except TypeError:
            keys = [*sorted_keys(tree)]
        for key in keys:
            if type(child := tree[key]) in leaf_kinds:
                leaves.append(child)
            else:
                _collect(child, leaves)
        return
    if tree is None:
        return
    if kind is not tuple and kind is not list:
        if kind in registry:
            tree = open_node(registry[kind].to_iter, tree)[0]
        elif kind not in named_tuple_kinds and not is_tree_node(kind):
            return leaves.append(tree)
    for child in tree:
        if type(child) in leaf_kinds:
            leaves.append(child)
        else:
            _collect(child, leaves)


def _build(node: Container, leaves: Iterator[PyTree]) -> PyTree:
    kind, data, nodes = node
    if kind is dict:
        mapping, position = {}, 0
        for child in nodes:
            mapping[data[position]] = next(leaves) if child is None else _build(child, leaves)
            position += 1  # noqa: SIM113, as making a `zip` or an `enumerate` takes longer.
        return mapping
    children = []
    for child in nodes:
        children.append(next(leaves) if child is None else _build(child, leaves))
    if kind is list:
        return children
    if kind is tuple:
        return tuple(children)
    if kind is NoneType:
        return None
    return registry[kind].from_iter(data, tuple(children)) if kind in registry else kind(*children)


class _Mismatch(Exception):
    """Carries the reason, and collects the path on its way up to the root."""

    path = ""


def _match(node: Container, tree: PyTree, subtrees: list[PyTree]) -> None:
    """Append the subtrees that stand where `node` has leaves."""
    kind, data, nodes = node
    is_alike = kind is type(tree)
    if is_alike and (kind is tuple or kind is list or kind not in registry):
        children = tree
    elif is_alike and kind is dict and len(tree) == len(data):
        try:
            children = [tree[key] for key in data]
        except KeyError:
            children = _children_like(node, tree)
    else:
        children = _children_like(node, tree)
    if len(children) != len(nodes):
        raise _Mismatch(f"{len(nodes)} children but found {len(children)}")
    position = 0
    try:
        for child in nodes:
            if child is None:
                subtrees.append(children[position])
            else:
                _match(child, children[position], subtrees)
            position += 1
    except _Mismatch as mismatch:
        key, _ = list(flatten_one_level_with_keys(tree)[0])[position]
        mismatch.path = f"{key}{mismatch.path}"
        raise


def _children_like(node: Container, tree: PyTree) -> Sequence[PyTree]:
    kind, data, _ = node
    if kind in _MAPPINGS and type(tree) in _MAPPINGS:  # These match each other by key.
        keys, children = data[1] if kind is defaultdict else data, []
        for key in keys:
            if key in tree:
                children.append(tree[key])
        if len(children) == len(keys) == len(tree):
            return children
        raise _Mismatch(f"the keys {list(keys)} but found {list(sorted_keys(tree))}")
    if type(tree) is not kind:
        raise _Mismatch(f"{_kind_name(kind)} but found {_kind_name(type(tree))}")
    if tree is None:
        return ()
    contents, found = open_node(registry[kind].to_iter, tree)
    if found is not data and found != data:
        raise _Mismatch(f"the static data {data!r} but found {found!r}")
    return tuple(contents)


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
        remaining = self._counted(leaves)
        return next(remaining) if self.node is None else _build(self.node, remaining)

    def flatten_up_to(self, tree: PyTree, /) -> list[PyTree]:
        """The subtrees of `tree` that stand where this structure has leaves."""
        if self.node is None:
            return [tree]
        subtrees: list[PyTree] = []
        try:
            _match(self.node, tree, subtrees)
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
    return "None" if kind is NoneType else f"a value of type {kind.__name__}"


def _node_text(kind: type, data: Any, children: list[str]) -> str:
    listed = ", ".join(children)
    if kind is NoneType:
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
    if (is_leaf is not None and is_leaf(tree)) or type(tree) in leaf_kinds:
        return [tree], PyTreeDef(None, 1)
    leaves: list[PyTree] = []
    try:
        node = _flatten(tree, leaves, is_leaf)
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
    if is_leaf is not None:
        return tree_flatten(tree, is_leaf)[0]
    leaves: list[PyTree] = []
    try:
        _collect(tree, leaves)
    except RecursionError:
        raise _too_deep(tree) from None
    return leaves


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
