"""The structure of arguments and results as plain data.

A file gives a class only by a name that the reading program has registered, so it imports nothing.
"""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sunsu.engine.base.trees import PyTreeDef
from sunsu.export.vocabulary import Data, read, written

Class = TypeVar("Class", bound=type)


class _Registration(NamedTuple):
    kind: type
    name: str
    to_bytes: Callable[[Any], bytes]
    from_bytes: Callable[[bytes], object]


_BUILT_IN: dict[str, type] = {"tuple": tuple, "list": list, "dict": dict, "NoneType": type(None)}
_by_kind: dict[type, _Registration] = {}
_by_name: dict[str, _Registration] = {}
_HOW = "with export.register_pytree_node_serialization or register_namedtuple_serialization"


def register_pytree_node_serialization(
    nodetype: Class,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], object],
    from_children: object = None,
) -> Class:
    """Let a pytree class occur in the arguments and results of a serialized function.

    The writing and the reading program must both call this. The two functions convert the class's
    static data. `from_children` is not needed, as the class's own rule rebuilds it.
    """
    taken = _by_kind.get(nodetype) or _by_name.get(serialized_name)
    if taken is not None:
        raise ValueError(
            f"Duplicate serialization registration: {taken.kind} has the name {taken.name!r}."
        )
    entry = _Registration(nodetype, serialized_name, serialize_auxdata, deserialize_auxdata)
    _by_kind[nodetype] = _by_name[serialized_name] = entry
    return nodetype


def register_namedtuple_serialization(nodetype: Class, *, serialized_name: str) -> Class:
    """Let a named tuple occur in the arguments and results of a serialized function."""
    if not (issubclass(nodetype, tuple) and hasattr(nodetype, "_fields")):
        raise ValueError(f"{nodetype} is no named tuple: use register_pytree_node_serialization.")
    fields = ",".join(nodetype._fields).encode()

    def check_fields(stored: bytes) -> None:
        if stored != fields:
            raise ValueError(f"{nodetype} has the fields {fields!r}, and the file {stored!r}")

    return register_pytree_node_serialization(
        nodetype,
        serialized_name=serialized_name,
        serialize_auxdata=lambda _: fields,
        deserialize_auxdata=check_fields,
    )


def written_tree(tree: PyTreeDef) -> Data:
    """None for a leaf, and otherwise a node's kind, its static data and its children."""
    if (node := tree.node_data()) is None:
        return None
    (kind, static), children = node, list(map(written_tree, tree.children()))
    if kind in _BUILT_IN.values():
        return {"kind": kind.__name__, "keys": written(static), "children": children}
    if kind not in _by_kind:
        raise ValueError(f"Cannot serialize the unregistered type {kind}. Register it {_HOW}.")
    text = base64.b64encode(_by_kind[kind].to_bytes(static)).decode()
    return {"class": _by_kind[kind].name, "static": text, "children": children}


def read_tree(data: Data) -> PyTreeDef:
    """Undo `written_tree`."""
    if data is None:
        return PyTreeDef(None)
    if "kind" in data:
        node = _BUILT_IN[data["kind"]], read(data["keys"], int)
    elif entry := _by_name.get(data["class"]):
        node = entry.kind, entry.from_bytes(base64.b64decode(data["static"]))
    else:
        raise ValueError(f"it holds the unregistered type {data['class']!r}. Register it {_HOW}")
    return PyTreeDef.from_node_data_and_children(None, node, map(read_tree, data["children"]))
