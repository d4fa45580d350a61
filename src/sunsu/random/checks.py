"""The dtypes and shapes of draws."""

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape, as_array
from sunsu.engine.primitives.elementwise import cast

_KIND_NAMES = {"f": "a float", "fc": "a float or complex", "iu": "an integer", "u": "an unsigned"}


def result_dtype(name: str, dtype: DTypeLike | None, kinds: str = "f") -> DType:
    """The dtype of a draw, which must be of one of `kinds`. The first kind gives the default."""
    if dtype is None:
        dtype = {"f": dtypes.F64, "i": dtypes.I64, "u": dtypes.U64}[kinds[0]]
    dtype = dtypes.canonicalize_dtype(dtype)
    if dtypes.KINDS.get(dtype, "k") not in kinds:
        wanted = _KIND_NAMES.get(kinds, "a numeric")
        raise ValueError(f"The dtype of {name} must be {wanted} dtype, not {dtype}.")
    return dtype


def result_shape(name: str, shape: Shape | None, *parameter_shapes: Shape) -> Shape:
    """The shape of a draw: `shape` if the parameters broadcast to it, by default their own."""
    if shape is None:
        return broadcast_shapes(*parameter_shapes)
    for each in parameter_shapes:
        if len(each) > len(shape) or any(a not in (1, b) for a, b in zip(each[::-1], shape[::-1])):
            raise ValueError(
                f"{name} was asked for the shape {shape}, but a parameter of shape {each} does "
                "not broadcast to that. Leave `shape` out to use the parameters' own."
            )
    return shape


def working_dtype(dtype: DType) -> DType:
    """The float dtype in which a draw of `dtype` is computed: 16 bits are too few."""
    return dtypes.F32 if dtype.itemsize < 4 else dtype


def converted(dtype: DType, *parameters: ArrayLike) -> list[Array]:
    """The parameters of a distribution, as arrays of `dtype`."""
    return [cast(as_array(each), dtype) for each in parameters]


def float_parameters(
    name: str, shape: Shape | None, dtype: DTypeLike | None, *parameters: ArrayLike
) -> tuple[Shape, DType, list[Array]]:
    """The shape and the float dtype of a draw, then its parameters in the working dtype."""
    dtype = result_dtype(name, dtype)
    arrays = converted(working_dtype(dtype), *parameters)
    return result_shape(name, shape, *(each.shape for each in arrays)), dtype, arrays
