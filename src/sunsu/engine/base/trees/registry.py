"""Which classes are containers, and how each comes apart into children and static data."""

import dataclasses
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import optree

from sunsu.engine.base.trees.keys import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    KeyEntry,
    SequenceKey,
)

NAMESPACE = "sunsu"

Class = TypeVar("Class", bound=type)
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Any], Any]


class Registration(NamedTuple):
    """How to take one kind of node apart, and put it together again."""

    to_iter: Flatten
    from_iter: Unflatten
    to_keyed_iter: Flatten


def _by_position(flatten: Flatten, key: type) -> Flatten:
    def keyed(node: Any) -> tuple[Iterable[Any], Any]:
        children, data = flatten(node)
        return [(key(index), child) for index, child in enumerate(children)], data

    return keyed


def _without_keys(keyed: Flatten) -> Flatten:
    def flatten(node: Any) -> tuple[Iterable[Any], Any]:
        pairs, data = keyed(node)
        return [child for _, child in pairs], data

    return flatten


def _sequence(rebuild: Unflatten) -> Registration:
    def flatten(node: Any) -> tuple[Iterable[Any], None]:
        return node or (), None

    return Registration(flatten, rebuild, _by_position(flatten, SequenceKey))


def _mapping(node: Any) -> tuple[Iterable[Any], Any]:
    if type(node) is OrderedDict:
        keys = tuple(node)
    else:
        keys = tuple(optree.utils.total_order_sorted(node))
    data = (node.default_factory, keys) if type(node) is defaultdict else keys
    return [(DictKey(key), node[key]) for key in keys], data


def _keyed(keyed: Flatten, rebuild: Unflatten) -> Registration:
    return Registration(_without_keys(keyed), rebuild, keyed)


_NAMED_TUPLE = _keyed(
    lambda node: (list(zip(map(GetAttrKey, node._fields), node)), type(node)),
    lambda kind, children: kind(*children),
)
_STRUCT_SEQUENCE = _keyed(
    _by_position(lambda node: (node, type(node)), SequenceKey),
    lambda kind, children: kind(children),
)

registry: dict[type, Registration] = {
    tuple: _sequence(lambda _, children: tuple(children)),
    list: _sequence(lambda _, children: list(children)),
    type(None): _sequence(lambda _, children: None),
    dict: _keyed(_mapping, lambda keys, children: dict(zip(keys, children))),
    OrderedDict: _keyed(_mapping, lambda keys, children: OrderedDict(zip(keys, children))),
    defaultdict: _keyed(_mapping, lambda data, kids: defaultdict(data[0], zip(data[1], kids))),
}


def registration_of(kind: type) -> Registration | None:
    """The rules for instances of exactly this class, or None if they are leaves."""
    found = registry.get(kind)
    if found is None and issubclass(kind, tuple):
        if optree.is_namedtuple_class(kind):
            return _NAMED_TUPLE
        if optree.is_structseq_class(kind):
            return _STRUCT_SEQUENCE
    return found


def is_tree_node(typ: type) -> bool:
    """Whether instances of this class are containers, rather than leaves."""
    return registration_of(typ) is not None


def _registration_for(tree: Any) -> Registration:
    found = registration_of(type(tree))
    if found is None:
        raise ValueError(f"A {type(tree).__name__} is a leaf, so it has no children to list.")
    return found


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Hashable]:
    """The immediate children of a container, and its static data."""
    return _registration_for(tree).to_iter(tree)


def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[KeyEntry, Any]], Hashable]:
    """The immediate children of a container, each with its key, and its static data."""
    pairs, data = _registration_for(tree).to_keyed_iter(tree)
    return tuple(pairs), data


def register_pytree_node(
    nodetype: type,
    flatten_func: Flatten,
    unflatten_func: Unflatten,
    flatten_with_keys_func: Flatten | None = None,
) -> None:
    """Make a class a container.

    `flatten_func(node)` returns `(children, static_data)`, and
    `unflatten_func(static_data, children)` builds a node from them.
    """
    if nodetype in registry:
        raise ValueError(f"Duplicate pytree registration: {nodetype} is a container already.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # optree remarks on overriding a named tuple's rules.
        optree.register_pytree_node(nodetype, flatten_func, unflatten_func, namespace=NAMESPACE)  # type: ignore[arg-type]
    keyed = flatten_with_keys_func or _by_position(flatten_func, FlattenedIndexKey)
    registry[nodetype] = Registration(flatten_func, unflatten_func, keyed)


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Flatten,
    unflatten_func: Unflatten,
    flatten_func: Flatten | None = None,
) -> None:
    """Make a class a container whose children come as `(key, child)` pairs."""
    flatten_func = flatten_func or _without_keys(flatten_with_keys)
    register_pytree_node(nodetype, flatten_func, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Class) -> Class:
    """Register a class that has the methods `tree_flatten` and `tree_unflatten`."""
    register_pytree_node(cls, lambda node: node.tree_flatten(), cls.tree_unflatten)  # type: ignore[attr-defined]
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Register a class that has the methods `tree_flatten_with_keys` and `tree_unflatten`."""
    register_pytree_with_keys(
        cls,
        lambda node: node.tree_flatten_with_keys(),
        cls.tree_unflatten,  # type: ignore[attr-defined]
        getattr(cls, "tree_flatten", None),
    )
    return cls


def register_static(cls: Class) -> Class:
    """Register a class whose instances hold no leaves, and so are part of the structure."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def _check_fields(nodetype: type, listed: Sequence[str], dropped: Sequence[str]) -> None:
    if repeated := sorted({name for name in listed if listed.count(name) > 1}):
        raise ValueError(f"register_dataclass: the fields {repeated} are listed more than once.")
    if dataclasses.is_dataclass(nodetype):
        wanted = {field.name for field in dataclasses.fields(nodetype) if field.init} - {*dropped}
        if wanted != set(listed):
            raise ValueError(
                f"register_dataclass: data_fields and meta_fields must together list the fields "
                f"of {nodetype.__name__}.__init__. Missing: {sorted(wanted - set(listed))}. "
                f"Unexpected: {sorted(set(listed) - wanted)}."
            )


def register_dataclass(
    nodetype: Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Class:
    """Register a class that is rebuilt by passing its fields to `__init__` as keywords.

    Without lists of fields, those with `metadata={"static": True}` are static data and the rest
    are children.
    """
    if data_fields is None or meta_fields is None:
        if data_fields is not None or meta_fields is not None:
            raise TypeError(
                "register_dataclass: give both data_fields and meta_fields, or neither."
            )
        if not dataclasses.is_dataclass(nodetype):
            raise TypeError(f"register_dataclass: {nodetype} is no dataclass, so list its fields.")
        fields = [each for each in dataclasses.fields(nodetype) if each.name not in drop_fields]
        meta_fields = [each.name for each in fields if each.metadata.get("static")]
        data_fields = [each.name for each in fields if not each.metadata.get("static")]
    data, meta = tuple(data_fields), tuple(meta_fields)
    _check_fields(nodetype, data + meta, drop_fields)
    keys = [GetAttrKey(name) for name in data]

    def flatten(node: Any) -> tuple[Iterable[Any], Any]:
        children = [getattr(node, name) for name in data]
        return children, tuple([getattr(node, name) for name in meta])

    def keyed(node: Any) -> tuple[Iterable[Any], Any]:
        children, static = flatten(node)
        return list(zip(keys, children)), static

    def unflatten(static: tuple[Any, ...], children: Iterable[Any]) -> Any:
        return nodetype(**dict(zip(meta + data, (*static, *children))))

    register_pytree_node(nodetype, flatten, unflatten, keyed)
    return nodetype


class _Opaque:
    """Hides a partial function from `functools.partial`, which would merge its arguments."""

    def __init__(self, function: "functools.partial[Any]") -> None:
        self.function = function
        self.func, self.args, self.keywords = function.func, function.args, function.keywords

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)

    def __eq__(self, other: object) -> bool:
        return self.function == (other.function if isinstance(other, _Opaque) else other)

    def __hash__(self) -> int:
        return hash(self.function)

    def __repr__(self) -> str:
        return repr(self.function)


class Partial(functools.partial):  # type: ignore[type-arg]
    """`functools.partial` as a pytree: the arguments are children and the function is static."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> "Partial":
        if isinstance(func, functools.partial):
            func = _Opaque(func)
        return super().__new__(cls, func, *args, **keywords)


register_pytree_node(
    Partial,
    lambda node: ((node.args, node.keywords), node.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)
