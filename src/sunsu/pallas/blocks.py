"""How a `BlockSpec` cuts one array: its padding, and the reading and writing of a block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sunsu import lax
from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import as_size
from sunsu.engine.core import Array, ArrayType, Shape, user_source
from sunsu.engine.primitives.shape import broadcast_to, reshape_to
from sunsu.pallas.specs import BlockDim, Blocked, BlockSpec, Element, NoBlockSpec, Squeezed

INDEX = ArrayType((), dtypes.I32)  # The type of a point's index along one axis.


def uninitialised(type: ArrayType) -> Array:
    """What memory holds before a kernel writes it: as in JAX, a value that is hard to overlook."""
    fill = {"f": np.nan, "c": np.nan, "b": False}.get(type.kind, 0)
    if type.kind == "i":
        fill = dtypes.iinfo(type.dtype).min
    return broadcast_to(core.constant(fill, type.dtype), type.shape)


def _dimension(entry: BlockDim | int | None) -> BlockDim:
    if entry is None:
        return Squeezed()
    return entry if isinstance(entry, BlockDim) else Blocked(as_size(entry))


class Blocking(NamedTuple):
    """The blocks of an array of this `shape`, which errors call `name`.

    Along the axes in `cut`, the array is just the one block that the index map would choose.
    """

    name: str
    shape: Shape
    dimensions: tuple[BlockDim, ...]
    spec: BlockSpec
    cut: frozenset[int] = frozenset()

    @classmethod
    def of(cls, spec: object, shape: Shape, name: str) -> "Blocking":
        spec = BlockSpec() if isinstance(spec, NoBlockSpec) else spec
        if not isinstance(spec, BlockSpec):
            raise ValueError(f"{user_source()}: {name} needs a BlockSpec, not {spec!r:.80}.")
        entries = shape if spec.block_shape is None else spec.block_shape
        found = cls(name, shape, tuple(map(_dimension, entries)), spec)
        if len(entries) != len(shape) or any(a < 1 and a != b for a, b in zip(found.sizes, shape)):
            raise ValueError(
                f"{user_source()}: the block shape {entries} for {name} must have a positive size "
                f"for each of the dimensions of its shape, {shape}."
            )
        return found

    @property
    def sizes(self) -> Shape:
        """The shape of a block, with its squeezed axes."""
        return tuple(1 if isinstance(x, Squeezed) else x.block_size for x in self.dimensions)

    def is_whole(self, padded_shape: Shape) -> bool:
        """Whether there is only one block, which is all of the padded array."""
        return self.dimensions == tuple(map(Blocked, padded_shape))

    @property
    def padding(self) -> list[tuple[int, int]]:
        """What each axis needs before and after it, so that no block reaches outside."""
        found = []
        for dimension, size, extent in zip(self.dimensions, self.sizes, self.shape):
            before, after = dimension.padding if isinstance(dimension, Element) else (0, 0)
            found.append((before, after + -(before + extent + after) % max(size, 1)))
        return found

    def indices(self, point: Sequence[Array]) -> list[Array]:
        """What the index map gives for a point of the grid."""
        index_map = self.spec.index_map
        given = [0] * len(self.shape) if index_map is None else index_map(*point)
        indices = list(map(core.as_array, given if isinstance(given, tuple | list) else [given]))
        if len(indices) != len(self.shape) or any(
            x.ndim or x.type.kind not in "iu" for x in indices
        ):
            raise ValueError(
                f"{user_source()}: the index map for {self.name} must return {len(self.shape)} "
                f"integer scalars, one for each axis, but returned {[x.type for x in indices]}."
            )
        return indices

    def starts(self, point: Sequence[Array]) -> list[Array]:
        """Where the block of a point of the grid begins, in the padded array."""
        steps = (x.block_size if isinstance(x, Blocked) else 1 for x in self.dimensions)
        return [
            core.constant(0, INDEX.dtype) if axis in self.cut else index.astype(INDEX.dtype) * step
            for axis, (index, step) in enumerate(zip(self.indices(point), steps))
        ]

    def unpadded(self, x: Array) -> Array:
        """The array itself, from a padded one."""
        edges = zip(self.padding, self.shape, x.shape)
        return padded(x, [(-before, before + size - extent) for (before, _), size, extent in edges])

    def read(self, padded: Array, starts: Sequence[Array]) -> Array:
        seen = [x.block_size for x in self.dimensions if not isinstance(x, Squeezed)]
        return reshape_to(lax.dynamic_slice(padded, starts, self.sizes), seen)

    def written(self, padded: Array, starts: Sequence[Array], block: Array) -> Array:
        return lax.dynamic_update_slice(padded, reshape_to(block, self.sizes), starts)


def padded(x: Array, padding: Sequence[tuple[int, int]]) -> Array:
    """`x` with uninitialised elements around it. Negative amounts take elements away."""
    if all(edges == (0, 0) for edges in padding):
        return x
    return lax.pad(x, uninitialised(x.type.with_shape(())), [(*each, 0) for each in padding])
