"""The records that describe a kernel's grid, its blocks and its scratch memory."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from sunsu.engine.base.dtypes import canonicalize_dtype
from sunsu.engine.core import ArrayLike, ArrayType, DTypeLike, PyTree
from sunsu.engine.core.references import Memory


@dataclass(frozen=True)
class Blocked:
    """An axis that is cut into blocks of this size. The index map gives a block's number."""

    block_size: int


@dataclass(frozen=True)
class Element:
    """An axis on which the index map gives a block's first element, counting the `padding`."""

    block_size: int
    padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Squeezed:
    """An axis of which a block has one element, and which the kernel does not see."""


BlockDim: TypeAlias = Blocked | Element | Squeezed
squeezed = Squeezed()


@dataclass(frozen=True)
class Buffered:
    """How many blocks an accelerator keeps in flight. It has no effect here."""

    buffer_count: int
    use_lookahead: bool = False


@dataclass(frozen=True)
class CostEstimate:
    """What a kernel costs, for an accelerator's scheduler. It has no effect here."""

    flops: int
    transcendentals: int
    bytes_accessed: int
    remote_bytes_transferred: int = 0


@dataclass
class BlockSpec:
    """Which block of an array the kernel gets at each point of the grid.

    Attributes:
        block_shape: an entry for each axis. An integer means `Blocked`, and None `Squeezed`. By
            default the block is the whole array.
        index_map: from the point's indices to an index for each axis, by default all zero.
    """

    block_shape: Sequence[BlockDim | int | None] | None = None
    index_map: Callable[..., PyTree] | None = None
    pipeline_mode: Buffered | None = None
    _: KW_ONLY
    memory_space: object = None


class NoBlockSpec:
    """Stands for the whole of an array, at every point of the grid."""


no_block_spec = NoBlockSpec()


@dataclass
class GridSpec:
    """The arguments of `pallas_call` that have these names, as one."""

    grid: ArrayLike | Sequence[ArrayLike] = ()
    in_specs: PyTree = no_block_spec
    out_specs: PyTree = no_block_spec
    scratch_shapes: PyTree = ()


class MemoryRef(Memory):
    """The type of some scratch memory."""


class MemorySpace(enum.Enum):
    """Kinds of memory, which are all one on a CPU. Call one to describe scratch memory in it."""

    ANY = "any"
    DEFAULT = "default"

    def __call__(self, shape: Sequence[int], dtype: DTypeLike) -> MemoryRef:
        return MemoryRef(ArrayType(tuple(shape), canonicalize_dtype(dtype)), self)


ANY = MemorySpace.ANY
