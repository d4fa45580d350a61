"""Saving a traced function, and calling it later without its source. Symbolic shapes.

`recording` turns a program into a graph of plain data in the words of `vocabulary`, and `replaying`
applies one. `exported` wraps that as a function with a derivative, and `files` stores it.
"""

from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.symbolic.scopes import (
    SymbolicScope,
    symbolic_args_specs,
    symbolic_dim_bounds,
    symbolic_shape,
)
from sunsu.export.exported import (
    DisabledSafetyCheck,
    Exported,
    default_export_platform,
    deserialize,
    export,
)
from sunsu.export.files import FORMAT_VERSION
from sunsu.export.trees import register_namedtuple_serialization, register_pytree_node_serialization

minimum_supported_calling_convention_version = 1
maximum_supported_calling_convention_version = FORMAT_VERSION

__all__ = [
    "DisabledSafetyCheck", "Exported", "SymbolicScope", "default_export_platform", "deserialize",
    "export", "is_symbolic_dim", "maximum_supported_calling_convention_version",
    "minimum_supported_calling_convention_version", "register_namedtuple_serialization",
    "register_pytree_node_serialization", "symbolic_args_specs", "symbolic_dim_bounds",
    "symbolic_shape",
]  # fmt: skip
