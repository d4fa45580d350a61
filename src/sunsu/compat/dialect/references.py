"""`get_p` and `swap_p`: JAX's primitives on references, and the indexers that they take.

They can be bound, but no jaxpr has them: a reference is a plain value by the time it is recorded.
"""

from dataclasses import dataclass

from sunsu.engine.base.trees import PyTreeDef, register_pytree_node
from sunsu.engine.core import Array, ArrayLike, Shape
from sunsu.engine.references.cells import Indexed
from sunsu.lax.primitives.vocabulary import BuiltIn


@dataclass(frozen=True)
class NDIndexer:
    """An index into a reference of this shape. It is a pytree, whose leaves are its entries."""

    indices: tuple[object, ...]
    shape: Shape
    int_indexer_shape: Shape = ()

    @classmethod
    def from_indices_shape(cls, indices: object, shape: Shape) -> "NDIndexer":
        return cls(indices if isinstance(indices, tuple) else (indices,), shape)


register_pytree_node(
    NDIndexer,
    lambda indexer: (indexer.indices, indexer.shape),
    lambda shape, indices: NDIndexer(tuple(indices), shape),
)


def _viewed(ref: Indexed, leaves: tuple[object, ...], tree: PyTreeDef) -> Indexed:
    for indexer in tree.unflatten(leaves):
        ref = ref.at[indexer.indices]
    return ref


def _get(ref: Indexed, *leaves: object, tree: PyTreeDef) -> Array:
    return _viewed(ref, leaves, tree).get()


def _swap(ref: Indexed, value: ArrayLike, *leaves: object, tree: PyTreeDef) -> Array:
    return _viewed(ref, leaves, tree).swap(value)


# The last operands are the leaves of a tuple of indexers, which apply one after another.
get_p, swap_p = BuiltIn("get", _get), BuiltIn("swap", _swap)
