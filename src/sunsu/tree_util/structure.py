"""Opens the structures in pickles of release 0.1, as the states of `example_libraries` hold them.

Those name this module, and keep each structure as one of optree's. Nothing else imports it.
"""

import contextlib
import warnings
from collections import OrderedDict, defaultdict
from typing import Any

import optree

from sunsu.engine.base import trees
from sunsu.engine.base.trees.structure import Node


def _node(kind: type, data: Any, children: tuple[Node, ...]) -> Node:
    if kind is defaultdict:
        data = data[0], tuple(data[1])
    return kind, tuple(data) if kind in (dict, OrderedDict) else data, list(children)


def _converted(spec: optree.PyTreeSpec) -> trees.PyTreeDef:
    return trees.PyTreeDef(spec.walk([None] * spec.num_leaves, _node))


def __getattr__(name: str) -> object:
    if name != "PyTreeDef":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # pickle asks for this just before optree's structure, which needs its classes registered.
    for kind, rules in trees.default_registry.items():
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            optree.register_pytree_node(kind, *rules[:2], namespace="sunsu")
    return _converted
