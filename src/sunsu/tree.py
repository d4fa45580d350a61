"""The common functions of `sunsu.tree_util`, under short names."""

import dataclasses
from typing import Any

from sunsu.engine.base import trees

all = trees.tree_all
broadcast = trees.tree_broadcast
flatten = trees.tree_flatten
flatten_with_path = trees.tree_flatten_with_path
leaves = trees.tree_leaves
leaves_with_path = trees.tree_leaves_with_path
map = trees.tree_map
map_with_path = trees.tree_map_with_path
reduce = trees.tree_reduce
reduce_associative = trees.tree_reduce_associative
structure = trees.tree_structure
transpose = trees.tree_transpose
unflatten = trees.tree_unflatten


def static(**options: Any) -> Any:
    """A `dataclasses.field` that `register_dataclass` takes for static data."""
    metadata = {**(options.pop("metadata", None) or {}), "static": True}
    return dataclasses.field(metadata=metadata, **options)
