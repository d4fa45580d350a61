"""The `precision` of a product. A CPU always has full precision, unless an algorithm rounds."""

import enum
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import BF16, F16, F32, F64, KINDS
from sunsu.engine.core import Array, DType, DTypeLike
from sunsu.numpy.operands import converted, require_kind


class Precision(enum.Enum):
    """How exactly an accelerator multiplies. On a CPU, all three mean full precision."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        return next((cls(i) for i, names in enumerate(_PRECISION_NAMES) if value in names), None)

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


_PRECISION_NAMES = (
    (None, "default", "bfloat16", "fastest"),
    ("high", "bfloat16_3x", "tensorfloat32"),
    ("highest", "float32"),
)


class DotAlgorithm(NamedTuple):
    """The dtypes to which a product rounds its operands, and in which it sums.

    An operand that is split into several components keeps the precision of the sum.
    """

    lhs_precision_type: DTypeLike
    rhs_precision_type: DTypeLike
    accumulation_type: DTypeLike
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


class DotAlgorithmPreset(enum.Enum):
    """The algorithms that have names. Those that are only described here raise when used."""

    DEFAULT = None
    F16_F16_F16 = DotAlgorithm(F16, F16, F16)
    F16_F16_F32 = DotAlgorithm(F16, F16, F32)
    BF16_BF16_BF16 = DotAlgorithm(BF16, BF16, BF16)
    BF16_BF16_F32 = DotAlgorithm(BF16, BF16, F32)
    BF16_BF16_F32_X3 = DotAlgorithm(BF16, BF16, F32, 2, 2, 3)
    BF16_BF16_F32_X6 = DotAlgorithm(BF16, BF16, F32, 3, 3, 6)
    BF16_BF16_F32_X9 = DotAlgorithm(BF16, BF16, F32, 3, 3, 9)
    F32_F32_F32 = DotAlgorithm(F32, F32, F32)
    F64_F64_F64 = DotAlgorithm(F64, F64, F64)
    ANY_F8_ANY_F8_F32 = "8-bit floats, summed in float32"
    ANY_F8_ANY_F8_F32_FAST_ACCUM = "8-bit floats, summed roughly in float32"
    ANY_F8_ANY_F8_ANY = "8-bit floats"
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = "8-bit floats, summed roughly"
    F8E4M3FN_F8E4M3FN_F32_X3 = "three products of 8-bit floats"
    F8E4M3FN_F8E4M3FN_F32_X4 = "four products of 8-bit floats"
    TF32_TF32_F32 = "TensorFloat-32"
    TF32_TF32_F32_X3 = "three products in TensorFloat-32"


_Level: TypeAlias = str | Precision
PrecisionLike: TypeAlias = _Level | tuple[_Level, _Level] | DotAlgorithm | DotAlgorithmPreset | None


def check_precision(precision: PrecisionLike) -> None:
    """Reject what is neither a precision nor a pair of them."""
    if precision is None:
        return
    pair = precision if isinstance(precision, tuple | list) and len(precision) == 2 else [precision]
    try:
        list(map(Precision, pair))
    except ValueError:
        raise ValueError(
            f"precision cannot be {precision!r}. Give a lax.Precision, its name or a pair of them; "
            "a dot product also takes a lax.DotAlgorithm or a lax.DotAlgorithmPreset."
        ) from None


def with_precision(
    precision: PrecisionLike, product: Callable[..., Array], a: Array, b: Array, dtype: DType
) -> Array:
    """`product(a, b, dtype=dtype)`, with the roundings that `precision` asks for."""
    if isinstance(precision, str) and precision in DotAlgorithmPreset.__members__:
        precision = DotAlgorithmPreset[precision]
    if isinstance(precision, DotAlgorithmPreset):
        if isinstance(precision.value, str):
            raise ValueError(f"A CPU has no precision {precision.name} ({precision.value}).")
        precision = precision.value
    if not isinstance(precision, DotAlgorithm):
        check_precision(precision)
        if a.type.kind == "f" and KINDS[dtype] in "biu":  # The sum is truncated, not its terms.
            return converted(product(a, b, dtype=a.dtype), dtype)
        return product(a, b, dtype=dtype)
    total = np.dtype(precision.accumulation_type)

    def rounded(x: Array, storage: DTypeLike, components: int) -> Array:
        x = require_kind("A dot algorithm", x, "biuf")
        return converted(converted(x, np.dtype(storage)) if components == 1 else x, total)

    a = rounded(a, precision.lhs_precision_type, precision.lhs_component_count)
    b = rounded(b, precision.rhs_precision_type, precision.rhs_component_count)
    return converted(product(a, b, dtype=total), dtype)
