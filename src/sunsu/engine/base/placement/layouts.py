"""JAX's descriptions of the order of an array's axes in memory.

An order never changes a value, so any may be asked for. Every array is stored in row-major order.
"""

from dataclasses import dataclass, replace
from typing import ClassVar


@dataclass(frozen=True)
class Layout:
    """The axes, from the one whose stride is longest to the one whose stride is shortest."""

    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0

    AUTO: ClassVar[str] = "AUTO"
    update = replace


@dataclass(frozen=True)
class Format:
    """A layout and a sharding. It can be given wherever the sharding can."""

    layout: Layout | str | None = None
    sharding: object = None
