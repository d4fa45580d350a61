"""Dtypes whose tangents have another dtype, such as int8 weights with bfloat16 gradients."""

import functools
from types import SimpleNamespace

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, ArrayType, DType, DTypeLike, as_array, constant
from sunsu.engine.primitives.elementwise import cast


class PrimalTangentDType(dtypes.ExtendedDType):
    """Its values are kept in a float that holds each of them, so they count as differentiable."""

    def __init__(self, primal: DType, tangent: DType, name: str) -> None:
        self.primal_dtype, self.tangent_dtype, self.name = primal, tangent, name
        self._rules = SimpleNamespace(zero=lambda dtype: constant(0, dtype))
        is_short = primal.itemsize < 4 or primal == dtypes.F32
        dtypes.WIDER[self], dtypes.KINDS[self] = dtypes.F32 if is_short else dtypes.F64, "f"

    def __repr__(self) -> str:
        return self.name


_the_dtype = functools.cache(PrimalTangentDType)


def primal_tangent_dtype(
    primal_dtype: DTypeLike, tangent_dtype: DTypeLike, name: str | None = None
) -> PrimalTangentDType:
    """A dtype that stores a `primal_dtype`, and whose tangents are of `tangent_dtype`.

    Its arrays can be moved, passed to functions with custom derivative rules, and converted to and
    from `primal_dtype` by `lax.convert_element_type`.
    """
    primal, tangent = (dtypes.dtype_and_weakness(each)[0] for each in (primal_dtype, tangent_dtype))
    kinds = [dtypes.KINDS.get(each, "k") for each in (primal, tangent)]
    if kinds[0] not in "iuf" or kinds[1] != "f" or primal in (dtypes.I64, dtypes.U64):
        raise NotImplementedError(
            "primal_tangent_dtype takes a float or an integer of up to 32 bits, and then a float, "
            f"not {np.dtype(primal)} and {np.dtype(tangent)}."
        )
    short = (ArrayType((), each).str_short(True).removesuffix("[]") for each in (primal, tangent))
    return _the_dtype(primal, tangent, name or f"PrimalTangentDType{{{'/'.join(short)}}}")


class _OfExtendedDType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_array = isinstance(instance, Array) and instance.type.kind != "k"
        return is_array and isinstance(getattr(instance, "dtype", None), dtypes.ExtendedDType)

    def __call__(cls, aval: ArrayType, data: ArrayLike) -> Array:
        return cast(as_array(data), aval.dtype)


class EArray(metaclass=_OfExtendedDType):
    """The arrays of such dtypes. `EArray(aval, data)` makes one from the values that it stores."""
