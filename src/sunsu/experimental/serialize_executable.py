"""Storing a compiled function. The bytes hold its exported program, which loading compiles."""

from sunsu import export
from sunsu.engine.base.trees import PyTreeDef, tree_leaves
from sunsu.engine.core import PyTree
from sunsu.engine.dispatch import jit
from sunsu.engine.dispatch.stages import Compiled

__all__ = ["deserialize_and_load", "serialize"]


def serialize(compiled: Compiled) -> tuple[bytes, PyTreeDef, PyTreeDef]:
    """The bytes, and the structures of the arguments and the result, which they leave out."""
    entry = compiled._traced.entry
    if entry.has_references:
        raise ValueError("A function of mutable references cannot be serialized.")
    program, captured, _ = entry.traced
    flat = jit(lambda *leaves: program(*captured, *leaves))
    exported = export.export(flat)(*tree_leaves(compiled.in_avals))
    return bytes(exported.serialize()), compiled.in_tree, compiled.out_tree


def deserialize_and_load(
    serialized: bytes,
    in_tree: PyTreeDef,
    out_tree: PyTreeDef,
    backend: object = None,
    execution_devices: object = None,
) -> Compiled:
    """The function that `serialize` stored. It donates nothing, and runs on the default device."""
    exported = export.deserialize(serialized)

    def loaded(*args: PyTree, **kwargs: PyTree) -> PyTree:
        return out_tree.unflatten(exported.call(*tree_leaves((args, kwargs))))

    args, kwargs = in_tree.unflatten(exported.in_avals)
    return jit(loaded).lower(*args, **kwargs).compile()
