"""Which classes are containers, and how each comes apart into children and static data."""

import contextlib
import dataclasses
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from sunsu.engine.base.trees.keys import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    KeyEntry,
    PyTree,
    SequenceKey,
)

Class = TypeVar("Class", bound=type[Any])
Opened = tuple[Iterable[Any], Any]  # A container's children, and its static data.
Flatten = Callable[[PyTree], Opened]
Unflatten = Callable[[Any, Any], PyTree]


class Registration(NamedTuple):
    """How to take one kind of node apart, and put it together again."""

    to_iter: Flatten
    from_iter: Unflatten
    to_keyed_iter: Flatten


def open_node(flatten: Flatten, node: PyTree) -> Opened:
    """Apply a rule that a user may have written, and check the form of its answer."""
    opened = flatten(node)
    if isinstance(opened, tuple) and len(opened) == 2:
        kind = type(opened[0])
        if (
            kind is tuple
            or kind is list
            or hasattr(kind, "__iter__")
            or hasattr(kind, "__getitem__")
        ):
            return opened
    raise ValueError(
        f"The function that flattens a {type(node).__name__} must return a tuple "
        f"(children, static_data), with iterable children, but it returned {opened!r:.80}."
    )


def sorted_keys(mapping: Mapping[Any, PyTree]) -> tuple[Hashable, ...]:
    """Keys of mixed types are grouped by type. Those that have no order at all keep theirs."""
    try:
        return tuple(sorted(mapping))
    except TypeError:
        with contextlib.suppress(TypeError):
            return tuple(sorted(mapping, key=lambda key: (_full_name(type(key)), key)))
        return tuple(mapping)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _by_position(flatten: Flatten, key: type) -> Flatten:
    def keyed(node: PyTree) -> Opened:
        children, data = open_node(flatten, node)
        return [(key(index), child) for index, child in enumerate(children)], data

    return keyed


def _without_keys(keyed: Flatten) -> Flatten:
    def flatten(node: PyTree) -> Opened:
        pairs, data = open_node(keyed, node)
        return [child for _, child in pairs], data

    return flatten


def _sequence(rebuild: Unflatten) -> Registration:
    def flatten(node: PyTree) -> Opened:
        return node or (), None

    return Registration(flatten, rebuild, _by_position(flatten, SequenceKey))


def _mapping(rebuild: Unflatten) -> Registration:
    def keyed(node: PyTree) -> Opened:
        keys = tuple(node) if type(node) is OrderedDict else sorted_keys(node)
        data = (node.default_factory, keys) if type(node) is defaultdict else keys
        return [(DictKey(key), node[key]) for key in keys], data

    return Registration(_without_keys(keyed), rebuild, keyed)


# The rules for any subclass of tuple that has `_fields`, and no rules of its own.
NAMED_TUPLE = Registration(
    lambda node: (list(node), type(node)),
    lambda kind, children: kind(*children),
    lambda node: (list(zip(map(GetAttrKey, node._fields), node, strict=True)), type(node)),
)

registry: dict[type, Registration] = {
    tuple: _sequence(lambda _, children: tuple(children)),
    list: _sequence(lambda _, children: list(children)),
    type(None): _sequence(lambda _, children: None),
    dict: _mapping(lambda keys, children: dict(zip(keys, children))),
    OrderedDict: _mapping(lambda keys, children: OrderedDict(zip(keys, children))),
    defaultdict: _mapping(lambda data, children: defaultdict(data[0], zip(data[1], children))),
}


# What unregistered classes were found to be, so that a walk needs one look-up for each.
leaf_kinds: set[type] = set()
named_tuple_kinds: set[type] = set()
_MOST_KINDS = 256  # They are kept alive, and a program may make classes without end.


def is_tree_node(typ: type) -> bool:
    """Whether instances of this class are containers, rather than leaves."""
    if typ in registry:
        return True
    is_tuple = issubclass(typ, tuple)
    if is_tuple and not hasattr(typ, "_fields"):
        return False  # It may yet be given some.
    found = named_tuple_kinds if is_tuple else leaf_kinds
    if len(found) >= _MOST_KINDS:
        found.clear()
    found.add(typ)
    if typ in registry:  # Another thread has just registered it.
        found.discard(typ)
    return is_tuple


def registration_of(kind: type) -> Registration | None:
    """The rules for instances of exactly this class, or None if they are leaves."""
    return registry.get(kind, NAMED_TUPLE) if is_tree_node(kind) else None


def _registration_for(tree: PyTree) -> Registration:
    found = registration_of(type(tree))
    if found is None:
        raise ValueError(f"A {type(tree).__name__} is a leaf, so it has no children to list.")
    return found


def flatten_one_level(tree: PyTree) -> Opened:
    """The immediate children of a container, and its static data."""
    return open_node(_registration_for(tree).to_iter, tree)


def flatten_one_level_with_keys(tree: PyTree) -> tuple[Iterable[tuple[KeyEntry, PyTree]], Hashable]:
    """The immediate children of a container, each with its key, and its static data."""
    pairs, data = open_node(_registration_for(tree).to_keyed_iter, tree)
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
    keyed = flatten_with_keys_func or _by_position(flatten_func, FlattenedIndexKey)
    registry[nodetype] = Registration(flatten_func, unflatten_func, keyed)
    leaf_kinds.discard(nodetype)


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
    register_pytree_node(cls, lambda node: node.tree_flatten(), cls.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Register a class that has the methods `tree_flatten_with_keys` and `tree_unflatten`."""
    register_pytree_with_keys(
        cls,
        lambda node: node.tree_flatten_with_keys(),
        cls.tree_unflatten,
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


def _field_rules(kind: type, data: Sequence[str], meta: Sequence[str]) -> tuple[Flatten, Unflatten]:
    """Rules that spell out a class's fields, and so take half as long as loops over their names."""

    def read(names: Sequence[str]) -> str:
        return "".join(f"getattr(node, {name!r}), " for name in names)

    def passed(names: Sequence[str], source: str) -> str:
        return "".join(f"{name!r}: {source}[{number}], " for number, name in enumerate(names))

    flatten = f"lambda node: ([{read(data)}], ({read(meta)}))"
    unflatten = f"lambda meta, data: kind(**{{{passed(meta, 'meta')}{passed(data, 'data')}}})"
    code = compile(f"{flatten}, {unflatten}", "<sunsu dataclass>", "eval")
    rules: tuple[Flatten, Unflatten] = eval(code, {"kind": kind})
    return rules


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
    flatten, unflatten = _field_rules(nodetype, data, meta)

    def keyed(node: PyTree) -> Opened:
        children, static = flatten(node)
        return list(zip(keys, children)), static

    register_pytree_node(nodetype, flatten, unflatten, keyed)
    return nodetype


class _Opaque:
    """Hides a partial function from `functools.partial`, which would merge its arguments."""

    def __init__(self, function: "functools.partial[object]") -> None:
        self.function = function
        self.func, self.args, self.keywords = function.func, function.args, function.keywords

    def __call__(self, *args: object, **keywords: object) -> object:
        return self.function(*args, **keywords)

    def __eq__(self, other: object) -> bool:
        return self.function == (other.function if isinstance(other, _Opaque) else other)

    def __hash__(self) -> int:
        return hash(self.function)

    def __repr__(self) -> str:
        return repr(self.function)


class Partial(functools.partial):
    """`functools.partial` as a pytree: the arguments are children and the function is static."""

    __module__ = "sunsu.tree_util"  # The name that pickles hold.

    def __new__(
        cls, func: Callable[..., object], /, *args: PyTree, **keywords: PyTree
    ) -> "Partial":
        if isinstance(func, functools.partial):
            func = _Opaque(func)
        return super().__new__(cls, func, *args, **keywords)


register_pytree_node(
    Partial,
    lambda node: ((node.args, node.keywords), node.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)
