"""`PyTreeDef`: the shape of a nest of containers. optree does the flattening, in C++."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import optree
from optree import PyTreeSpec

from sunsu.engine.base.trees.registry import NAMESPACE, registration_of, registry

IsLeaf = Callable[[Any], bool] | None

# optree opens deques and JAX does not. This test is a C function, so it costs no Python frame.
_is_deque = deque.__instancecheck__


def _in_key_order(node: Any) -> Any:
    """optree rebuilds a dict in the order of insertion, and JAX in the order of its keys."""
    kind = type(node)
    if kind is dict or kind is defaultdict:
        try:
            keys = sorted(node)
        except TypeError:
            keys = optree.utils.total_order_sorted(node)
        for key in keys:
            node[key] = node.pop(key)
    return node


class PyTreeDef:
    """A pytree without its leaves. Equal structures compare and hash equal."""

    __slots__ = ("__weakref__", "spec")

    def __init__(self, spec: PyTreeSpec) -> None:
        self.spec = spec

    @property
    def num_leaves(self) -> int:
        return self.spec.num_leaves

    @property
    def num_nodes(self) -> int:
        return self.spec.num_nodes

    def unflatten(self, leaves: Iterable[Any], /) -> Any:
        """The tree of this structure with these leaves."""
        return self.spec.traverse(leaves, _in_key_order)

    def flatten_up_to(self, tree: Any, /) -> list[Any]:
        """The subtrees of `tree` that stand where this structure has leaves."""
        try:
            return self.spec.flatten_up_to(tree)
        except ValueError:
            difference = self.first_difference(tree)
            if difference is None:
                raise
            raise ValueError(f"The pytree structures do not match: {difference}") from None

    def first_difference(self, tree: Any, path: str = "") -> str | None:
        """A sentence on the first place where this structure is not a prefix of `tree`."""
        expected = self.node_data()
        if expected is None:
            return None
        where = f"at {path or 'the root'}, expected"
        if type(tree) is not expected[0]:
            return f"{where} {_kind_name(expected[0])} but found {_kind_name(type(tree))}."
        rules = registration_of(type(tree))
        assert rules is not None
        pairs = list(rules.to_keyed_iter(tree)[0])
        found = tree_structure(tree).node_data()
        if found is not None and found[1] != expected[1]:
            label = "keys" if isinstance(tree, dict) else "static data"
            return f"{where} the {label} {expected[1]!r} but found {found[1]!r}."
        if len(pairs) != self.spec.num_children:
            return f"{where} {self.spec.num_children} children but found {len(pairs)}."
        for child, (key, subtree) in zip(self.children(), pairs):
            if difference := child.first_difference(subtree, f"{path}{key}"):
                return difference
        return None

    def children(self) -> list["PyTreeDef"]:
        """The structures of the root's children."""
        return [PyTreeDef(child) for child in self.spec.children()]

    def compose(self, inner: "PyTreeDef", /) -> "PyTreeDef":
        """This structure with `inner` in the place of every leaf."""
        return PyTreeDef(self.spec.compose(inner.spec))

    def node_data(self) -> tuple[type, Any] | None:
        """The root's class and static data, or None if the root is a leaf."""
        root = self.spec.one_level()
        if root is None:
            return None
        return root.walk(range(root.num_leaves), lambda kind, data, _: (kind, _static(kind, data)))

    def walk(
        self,
        f_node: Callable[[Any, Any], Any],
        f_leaf: Callable[[Any], Any] | None,
        leaves: Iterable[Any],
        /,
    ) -> Any:
        """Fold the tree from its leaves up, with `f_node(children, static_data)`."""
        return self.spec.walk(
            leaves, lambda kind, data, children: f_node(children, _static(kind, data)), f_leaf
        )

    def from_iterable_tree(self, tree: Any, /) -> Any:
        """Rebuild this structure from nested iterables of the same shape."""

        def leaves(spec: PyTreeSpec, nest: Any) -> list[Any]:
            if spec.is_leaf():
                return [nest]
            pairs = zip(spec.children(), nest, strict=True)
            return [leaf for pair in pairs for leaf in leaves(*pair)]

        return self.unflatten(leaves(self.spec, tree))

    @staticmethod
    def from_node_data_and_children(
        registry: Any, node_data: tuple[type, Any] | None, children: Iterable["PyTreeDef"]
    ) -> "PyTreeDef":
        """The inverse of `node_data` and `children`. There is one registry, so any will do."""
        if node_data is None:
            return tree_structure(0)
        kind, data = node_data
        rules = registration_of(kind)
        if rules is None:
            raise TypeError(f"{kind} is not registered as a pytree container.")
        specs = [child.spec for child in children]
        node = rules.from_iter(kind if _is_record(kind) else data, specs)
        return PyTreeDef(optree.treespec_from_collection(node, namespace=NAMESPACE))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PyTreeDef) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(self.spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self.spec,)

    def __repr__(self) -> str:
        return f"PyTreeDef({self.spec.walk(['*'] * self.num_leaves, _node_text)})"


def _is_record(kind: type) -> bool:
    """Whether a container's class is a named tuple that has no rules of its own."""
    return kind not in registry


def _static(kind: type, data: Any) -> Any:
    """A node's static data in JAX's form."""
    if kind is OrderedDict:
        return tuple(data)
    if kind is defaultdict:
        return data[0], tuple(data[1])
    return None if _is_record(kind) else data


def _kind_name(kind: type) -> str:
    return "None" if kind is type(None) else f"a value of type {kind.__name__}"


def _node_text(kind: type, data: Any, children: tuple[str, ...]) -> str:
    listed = ", ".join(children)
    if kind is type(None):
        return "None"
    if kind is tuple:
        return f"({listed}{',' if len(children) == 1 else ''})"
    if kind is list:
        return f"[{listed}]"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(data, children)) + "}"
    if _is_record(kind):
        return f"CustomNode(namedtuple[{kind.__name__}], [{listed}])"
    return f"CustomNode({kind.__name__}[{_static(kind, data)!r}], [{listed}])"


def too_deep(tree: Any) -> RecursionError:
    """The error for a tree that has no bottom."""
    return RecursionError(
        f"This {type(tree).__name__} cannot be flattened as a pytree: it contains itself, or it "
        "is nested too deeply."
    )


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of `tree` from left to right, and its structure. Dicts go in key order."""
    stop = _is_deque if is_leaf is None else lambda node: bool(is_leaf(node)) or type(node) is deque
    try:
        leaves, spec = optree.tree_flatten(tree, stop, namespace=NAMESPACE)
        if is_leaf is None and any(map(_is_deque, leaves)):
            # The quick test also stops at subclasses, which may be registered as containers.
            return tree_flatten(tree, lambda node: False)
    except RecursionError:
        raise too_deep(tree) from None
    return leaves, PyTreeDef(spec)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, from left to right."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple whose items have these structures."""
    return PyTreeDef(optree.treespec_tuple([each.spec for each in treedefs], namespace=NAMESPACE))


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node: a leaf, or an empty container."""
    return treedef.num_nodes == 1


def treedef_is_strict_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single leaf."""
    return treedef.num_nodes == 1 and treedef.num_leaves == 1
