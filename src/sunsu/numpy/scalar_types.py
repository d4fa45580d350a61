"""The scalar types such as `float32`, and questions about dtypes and shapes."""

import math
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike
from sunsu.numpy.creation import asarray
from sunsu.numpy.operands import many_axes, warn


class ScalarType(type):
    """A class that stands for a dtype, and that makes an array of that dtype when called."""

    dtype: np.dtype

    def __call__(cls, value: object) -> Array:
        return asarray(value, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: dtypes.DType) -> ScalarType:
    namespace = {
        "dtype": dtype,
        "__numpy_dtype__": dtype,
        "__module__": "sunsu.numpy",
        "__doc__": f"The {dtype} scalar type. Calling it makes an array.",
    }
    return ScalarType(dtype.name, (), namespace)


bool_ = _scalar_type(dtypes.BOOL)
uint8, uint16, uint32, uint64 = map(_scalar_type, (dtypes.U8, dtypes.U16, dtypes.U32, dtypes.U64))
int8, int16, int32, int64 = map(_scalar_type, (dtypes.I8, dtypes.I16, dtypes.I32, dtypes.I64))
bfloat16, float16 = map(_scalar_type, (dtypes.BF16, dtypes.F16))
float32, float64 = map(_scalar_type, (dtypes.F32, dtypes.F64))
complex64, complex128 = map(_scalar_type, (dtypes.C64, dtypes.C128))
single, double, csingle, cdouble = float32, float64, complex64, complex128
int_, uint, float_, complex_ = int64, uint64, float64, complex128

_NARROW = {dtype.name: _scalar_type(dtype) for dtype in dtypes.NARROW}
float8_e3m4 = _NARROW["float8_e3m4"]
float8_e4m3 = _NARROW["float8_e4m3"]
float8_e4m3b11fnuz = _NARROW["float8_e4m3b11fnuz"]
float8_e4m3fn = _NARROW["float8_e4m3fn"]
float8_e4m3fnuz = _NARROW["float8_e4m3fnuz"]
float8_e5m2 = _NARROW["float8_e5m2"]
float8_e5m2fnuz = _NARROW["float8_e5m2fnuz"]
float8_e8m0fnu = _NARROW["float8_e8m0fnu"]
float6_e2m3fn = _NARROW["float6_e2m3fn"]
float6_e3m2fn = _NARROW["float6_e3m2fn"]
float4_e2m1fn = _NARROW["float4_e2m1fn"]
int2 = _NARROW["int2"]
int4 = _NARROW["int4"]
uint2 = _NARROW["uint2"]
uint4 = _NARROW["uint4"]
# These are None if ml_dtypes is too old to have them.
float8_e5m3fnu, int1, uint1 = map(_NARROW.get, ("float8_e5m3fnu", "int1", "uint1"))
_SHORT_COMPLEX = {name: _scalar_type(dtype) for name, dtype in dtypes.SHORT_COMPLEX.items()}
complex32, bcomplex32 = map(_SHORT_COMPLEX.get, ("complex32", "bcomplex32"))

_KIND_NAMES = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
Kind: TypeAlias = DTypeLike | tuple[DTypeLike, ...]


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether `dtype` is the given dtype, of the named kind, or any of a tuple of those."""
    dtype = np.dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(dtype == np.dtype(kind))
    if kind not in _KIND_NAMES:
        raise ValueError(f"isdtype knows the kinds {list(_KIND_NAMES)}, not {kind!r}.")
    return dtypes.KINDS.get(dtype, "?") in _KIND_NAMES[kind]


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether the first dtype is the second, or belongs to it as a family such as `floating`."""
    return dtypes.issubdtype(arg1, arg2)


def promote_types(a: DTypeLike, b: DTypeLike) -> np.dtype:
    """The dtype to which a binary operation casts these two."""
    return dtypes.promote_types(a, b)


def result_type(*args: ArrayLike | DTypeLike) -> np.dtype:
    """The dtype that an operation on these arrays, scalars or dtypes would give."""
    return dtypes.result_type(*args)


def _described(a: Any) -> Any:
    return a if getattr(a, "__jax_array__", None) is None else a.__jax_array__()


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The shape of an array or a scalar."""
    if isinstance(a, list | tuple):
        warn(f"Convert a {type(a).__name__} with jnp.array to ask its shape.", DeprecationWarning)
    return a.type.shape if isinstance(a, Array) else np.shape(_described(a))


def ndim(a: ArrayLike) -> int:
    """The number of axes of an array or a scalar."""
    return len(shape(a))


def size(a: ArrayLike, axis: Axis = None) -> int:
    """The number of elements, in all or along some axes."""
    sizes = shape(a)
    return math.prod(sizes[each] for each in many_axes(axis, len(sizes)))


def isscalar(element: object) -> bool:
    """Whether `element` is a scalar or an array with no axes."""
    element = _described(element)
    return element.ndim == 0 if isinstance(element, Array | np.ndarray) else np.isscalar(element)


def iscomplexobj(x: object) -> bool:
    """Whether `x` has a complex dtype."""
    if x is None:
        return False
    return dtypes.KINDS.get(x.dtype if hasattr(x, "dtype") else asarray(x).dtype) == "c"


def isrealobj(x: object) -> bool:
    """Whether `x` has a dtype that is not complex."""
    return not iscomplexobj(x)
