"""The mesh axes that cut one result, while a rule collects them from the operands."""

import math
from collections.abc import Hashable, Iterable

from sunsu.engine.base.placement.mesh import AbstractMesh, Mesh
from sunsu.engine.base.placement.shardings import sharding_of
from sunsu.engine.core import ArrayType


class Cuts:
    """They are always a valid sharding of the result. `doubt` says why one had to be left out."""

    def __init__(self, mesh: Mesh | AbstractMesh, result: ArrayType) -> None:
        self.mesh, self.result = mesh, result
        self.division: list[tuple[Hashable, ...]] = [()] * result.ndim
        self.doubt: str | None = None

    def count(self, names: Iterable[Hashable]) -> int:
        """Into how many blocks these mesh axes cut."""
        return math.prod(self.mesh.shape.get(name, 1) for name in names)

    def follow(self, operand: ArrayType, sources: Iterable[int], first: int = 0) -> None:
        """Cut the result's axes, from `first` on, as these axes of `operand` are."""
        for axis, source in enumerate(sources, first):
            self.cut(axis, operand.division[source])

    def follow_trailing(self, operand: ArrayType, rank: int) -> None:
        """Follow an operand that is broadcast to the result's first `rank` axes."""
        for source, size in enumerate(operand.shape):
            axis = source + rank - operand.ndim
            if size == self.result.shape[axis]:
                self.cut(axis, operand.division[source])

    def cut(self, axis: int, names: tuple[Hashable, ...]) -> None:
        """Let `names` cut one axis, unless its size or an earlier cut is against that."""
        if not names or names == self.division[axis] or self.result.shape[axis] % self.count(names):
            return
        if not all(name in self.mesh.shape for name in names):
            self.doubt = "the operands are on different meshes"
        elif self.division[axis]:
            self.doubt = f"both {self.division[axis]} and {names} would cut its axis {axis}"
        elif taken := [name for each in self.division for name in each if name in names]:
            self.doubt = f"the mesh axis {taken[0]!r} would cut two of its axes"
        else:
            self.division[axis] = names

    def type(self) -> ArrayType:
        """The result's type, with the cuts."""
        return self.result.on(sharding_of(self.mesh, tuple(self.division)))
