"""What a per-device map is: its mesh, its program, and how it cuts arrays into blocks.

Each operand is cut into blocks, every device applies `program` to its own blocks, and the blocks
of each result are joined. A `Division` says which mesh axes cut each axis of an array. Along the
mesh axes that it leaves out, all devices get the same operand or give the same result.
"""

import contextlib
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base.placement.mesh import AbstractMesh, Mesh
from sunsu.engine.base.placement.shardings import Division, NamedSharding, restricted, sharding_of
from sunsu.engine.core import ArrayType, Program, Trace
from sunsu.engine.primitives.collectives import Axes, tracked_names
from sunsu.engine.primitives.varying import NamedAxis

NO_PROGRAM = Program((), (), ())  # For a map whose function is still to be staged.


class _Binding(Trace):
    """Gives an axis its name for the traces inside. It changes no primitive."""

    def __init__(self, axis: NamedAxis) -> None:
        super().__init__()
        self.axis = axis


@contextlib.contextmanager
def binding(axes: Axes) -> Iterator[None]:
    """Let collectives name these axes. Derivative rules that run late need this too."""
    with contextlib.ExitStack() as stack:
        for axis in axes:
            stack.enter_context(_Binding(axis))
        yield


class DeviceMap(NamedTuple):
    """The parameters of the primitive `per_device`.

    Attributes:
        manual: the axes of `mesh` that are mapped.
        nested: whether the map is inside another. Its instances then share that one's device.
        local: whether operands and results hold only the blocks of this process.
    """

    program: Program
    mesh: Mesh | AbstractMesh
    manual: Axes
    inputs: tuple[Division, ...]
    outputs: tuple[Division, ...]
    nested: bool = False
    local: bool = False

    def running(
        self, program: Program, inputs: Iterable[Division], outputs: Iterable[Division]
    ) -> "DeviceMap":
        return self._replace(program=program, inputs=tuple(inputs), outputs=tuple(outputs))

    def sharding(self, division: Division) -> NamedSharding:
        return sharding_of(self.mesh, division)

    def block_counts(self, division: Division) -> Sequence[int]:
        if self.local:
            return list(map(len, self.sharding(division).local_blocks(len(division))))
        return [math.prod(self.mesh.shape[name] for name in names) for names in division]

    def block_type(self, whole: ArrayType, division: Division) -> ArrayType:
        """The type of one device's block."""
        sizes = (size // count for size, count in zip(whole.shape, self.block_counts(division)))
        cutting = tracked_names(self.manual) & {name for names in division for name in names}
        block = ArrayType(tuple(sizes), whole.dtype, whole.weak, whole.varying | cutting)
        return block.on(self.sharding(self._unmapped(whole))) if whole.divided else block

    def whole_type(self, block: ArrayType, division: Division) -> ArrayType:
        """The type of the array that these blocks make."""
        sizes = (size * count for size, count in zip(block.shape, self.block_counts(division)))
        varying = block.varying - tracked_names(self.manual)
        whole = ArrayType(tuple(sizes), block.dtype, block.weak, varying)
        if self.local or not self.mesh.explicit_axes:
            return whole
        return whole.on(self.sharding(tuple(map(operator.add, division, self._unmapped(block)))))

    def _unmapped(self, type: ArrayType) -> Division:
        """How the Explicit axes that are not mapped cut an array, and so each of its blocks."""
        mapped = (axis.name for axis in self.manual)
        return restricted(type.division, set(self.mesh.explicit_axes).difference(mapped))

    def untracked_copies(self, division: Division) -> Axes:
        """The axes along which an array is repeated, with no type to say so."""
        cutting = {name for names in division for name in names}
        return tuple(axis for axis in self.manual if not axis.tracked and axis.name not in cutting)
