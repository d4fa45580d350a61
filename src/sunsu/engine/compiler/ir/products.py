"""A matrix product in the loop IR: a reducing kernel, with a plan for its tiles and its blocks.

The plan follows Goto and van de Geijn ("Anatomy of high-performance matrix multiplication", 2008).
A tile of the result stays in registers, and a block of tiles uses operands that stay in the cache.
Operands may have any strides, so a transpose or a convolution's windows need no copy. "Left" and
"right" are roles that the plan assigns, whatever order the program wrote the factors in.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sunsu.engine.base.dtypes import KINDS, DType
from sunsu.engine.compiler.ir.expr import (
    Axis,
    Expr,
    Load,
    Op,
    converted,
    extent_of,
    load,
    stride_of,
)
from sunsu.engine.compiler.ir.statements import Kernel, Store
from sunsu.engine.core.forking import cached_property

SMALLEST_TILED = 1024  # Multiplications. An ordinary kernel does fewer just as well.
SHORT_TILE = 4  # The height of the tiles that finish a block which taller ones do not fill.
PACKED_ROWS = 16  # Of a panel of the left factor. Tall and short tiles cover it exactly.


class Factor(NamedTuple):
    """A load with constant strides. `dtypes` leads from the stored dtype to that of the sum."""

    load: Load
    dtypes: tuple[DType, ...]

    @property
    def expr(self) -> Expr:
        value: Expr = self.load
        for dtype in self.dtypes:
            value = converted(value, dtype)
        return value

    def stride(self, axis: Axis) -> int:
        return stride_of(self.load.index, axis) or 0

    @property
    def axes_in_memory(self) -> list[Axis]:
        """Its axes, outermost first."""
        return sorted(self.load.axes, key=lambda axis: (-abs(self.stride(axis)), axis.number))

    @property
    def has_windows(self) -> bool:
        """Whether it reads elements many times over, as the input of a convolution does."""
        return extent_of(self.load.axes) > self.load.buffer.size

    def at(self, index: Expr) -> "Factor":
        moved = load(self.load.buffer, index)
        assert isinstance(moved, Load)
        return self._replace(load=moved)


def factor_of(value: Expr) -> Factor | None:
    """`value` as a load with constant strides and the conversions that follow it, if it is that."""
    dtypes = [value.dtype]
    while isinstance(value, Op) and value.name == "convert":
        value = value.operands[0]
        dtypes.insert(0, value.dtype)
    if not isinstance(value, Load) or value.mask is not None:
        return None
    kinds = {KINDS[dtype] for dtype in dtypes}
    if not kinds <= set("iuf") and len(dtypes) > 1 or dtypes[0].itemsize > dtypes[-1].itemsize:
        return None
    is_strided = all(stride_of(value.index, axis) is not None for axis in value.axes)
    return Factor(value, tuple(dtypes)) if is_strided else None


class Tile(NamedTuple):
    """The rows and columns of the result that stay in registers.

    The lanes of a vector are neighbouring columns, for which the left factor is broadcast. With
    `along_sum` they are neighbouring terms instead, and each element has a vector to itself.
    """

    height: int
    width: int
    lanes: int
    along_sum: bool = False

    @property
    def shared(self) -> "Tile":
        """The tile whose code serves for this one."""
        return (
            self if self.along_sum else self._replace(width=whole_vectors(self.width, self.lanes))
        )


class Form(NamedTuple):
    """A kernel seen as `left[row, summed] @ right[summed, column]`, for each of its other axes."""

    left: Factor
    right: Factor
    row: Axis  # For a vector, an axis of extent 1 that the kernel does not have.
    column: Axis
    summed: tuple[Axis, ...]  # Outermost first.
    tile: Tile
    is_inline: bool  # Whether it is so small that it gets code of its own, with constant strides.
    packed: DType | None = None  # If each element is a word of several terms, their dtype.

    @property
    def dtype(self) -> DType:
        return self.left.dtypes[-1]


class Clip(NamedTuple):
    """Limits on a summed axis, beyond which a block would multiply only zeros.

    A term counts if its position times `stride`, plus the same for the `kept` axes at some element
    of the block, lies from `start` to `stop`.
    """

    axis: Axis
    stride: int
    kept: tuple[tuple[Axis, int], ...]
    start: int
    stop: int


class Blocking(NamedTuple):
    """How a product is cut up for the caches and for tasks."""

    lengths: Mapping[Axis, int]  # Of a block, along every axis. Outermost loop first.
    is_numbered: bool = False  # Tasks take whole blocks by number, not a range of one axis.
    is_symmetric: bool = False  # Only the lower triangle is computed, and then mirrored.
    packs_left: bool = False
    packs_right: bool = False  # Each task copies the part that it needs into panels.
    has_panels: bool = False  # An earlier statement has copied all of the right factor into panels.
    has_short_tiles: bool = False
    clips: tuple[Clip, ...] = ()


@dataclass(eq=False)
class Product(Kernel):
    """Its first store is the sum. Any others are made once for each finished element of that."""

    form: Form = field(kw_only=True)
    cuts: Blocking = field(kw_only=True)

    def __post_init__(self) -> None:
        """Take the factors from the sum, as a later pass may have moved them in memory."""
        left, right = map(factor_of, self.stores[0].value.operands)
        assert left is not None and right is not None
        self.form = self.form._replace(left=left, right=right)

    @property
    def total(self) -> Expr:
        """The load by which the later stores read the sum."""
        return load(self.stores[0].buffer, self.stores[0].index)

    @cached_property
    def forwarded(self) -> dict[Expr, Store]:
        return {load(store.buffer, store.index): store for store in self.stores}


def whole_vectors(width: int, lanes: int) -> int:
    """The width that stands for all those with as many vectors, so that they can share code."""
    return width if width < lanes else -(-width // lanes) * lanes


def block_count(extent: int, length: int, least: int) -> int:
    """How many blocks cover an axis. The last absorbs a remainder that is less than `least`."""
    return max((extent - least) // length + 1, 1)
