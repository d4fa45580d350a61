"""The form of the table of primitives. Its rows are in the `rows_*` files."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import ArrayType, from_buffer

# The first dtype of a row is tested by default, and the others by `make test-all`.
FLOATS = ("float32", "float64", "float16", "bfloat16")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOATS + COMPLEX
LAPACK = ("float32", "float64", *COMPLEX)
INTEGERS = ("int32", "uint8", "int8", "uint16", "int16", "uint32", "int64", "uint64")
REALS = FLOATS + INTEGERS
NUMBERS = INEXACT + INTEGERS
BITS = (*INTEGERS, "bool")
ANY = (*NUMBERS, "bool")
KEYS = ("threefry2x32", "philox4x32")  # tests/random moves and checks the others.

# A scalar, empty, one element, and sizes that no vector width divides.
SHAPES = [(), (0, 3), (1,), (67,), (5, 19)]


def dtype_named(name):
    return dtypes.KEY_DTYPES[name] if name in dtypes.KEY_DTYPES else np.dtype(name)


class Operand(NamedTuple):
    """Uniform values in a range, of the dtype under test unless `dtype` fixes one.

    `adjust` then gives them a property, such as being positive definite.
    """

    shape: tuple[int, ...]
    low: float = -3
    high: float = 3
    dtype: str | None = None
    adjust: Callable | None = None

    def draw(self, name, generator):
        dtype = dtype_named(self.dtype or name)
        kind = dtypes.KINDS[dtype]
        if kind == "k":
            values = generator.integers(2**64, size=self.shape, dtype=np.uint64)
        elif kind == "b":
            values = generator.random(self.shape) < 0.5
        elif kind in "iu":
            values = generator.integers(np.ceil(self.low), self.high, self.shape, endpoint=True)
        else:
            values = generator.uniform(self.low, self.high, self.shape)
            if kind == "c":
                values = values + 1j * generator.uniform(0.1, 1, self.shape)
        values = np.asarray(self.adjust(values) if self.adjust else values)
        stored = values.astype(dtypes.storage_dtype(dtype))
        return from_buffer(ArrayType(stored.shape, dtype), stored)


class Row(NamedTuple):
    """One use of a primitive.

    Attributes:
        name: the primitive's name, and after a space, what sets this row apart.
        function: applies the primitive to arrays.
        reference: the same in NumPy. Inexact operands reach it in double precision.
        operands: the lists of operands to try.
        wrt: the operands to differentiate by. None means all inexact ones.
        slack: multiplies the tolerance, for results that many roundings feed.
    """

    name: str
    function: Callable
    reference: Callable
    operands: Sequence[Sequence[Operand]]
    dtypes: Sequence[str]
    wrt: Sequence[int] | None = None
    slack: float = 1


def each(*shapes, **options):
    """One operand, in each of these shapes."""
    return [[Operand(shape, **options)] for shape in shapes]


def together(*groups, **options):
    """Several operands, in each of these groups of shapes."""
    return [[Operand(shape, **options) for shape in group] for group in groups]
