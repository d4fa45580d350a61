"""Each kind of leaf as a tensor that safetensors knows, and a record of what it was."""

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import ArrayType, ConcreteArray, PyTree, Tracer, from_buffer
from sunsu.storage.files import EIGHT_BIT_FLOATS
from sunsu.storage.outline import Place, Record

_NAMES = {dtype: "float0" if kind == "0" else dtype.name for dtype, kind in dtypes.BUILT_IN.items()}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_NUMBERS = {bool: dtypes.BOOL, int: dtypes.I64, float: dtypes.F64, complex: dtypes.C128}


def _element(dtype: DType) -> tuple[DType, tuple[int, ...]]:
    """The dtype that the file has in place of this one, and the axis that it adds."""
    kind = dtypes.KINDS[dtype]
    if kind == "c":
        return dtypes.real_dtype(dtype), (2,)
    if kind == "k":
        return dtypes.U32, (dtype.itemsize // 4,)
    if dtype in dtypes.NARROW and dtype not in EIGHT_BIT_FLOATS:
        return dtypes.U8, ()
    return (dtypes.U8, (0,)) if kind == "0" else (dtype, ())


def _packed(kind: str, values: np.ndarray, dtype: DType) -> tuple[Record, np.ndarray]:
    if dtype not in _NAMES:
        raise TypeError(f"Arrays of {dtype} cannot be saved. Convert them to a plain dtype.")
    stored, extra = _element(dtype)
    flat = values.reshape(-1).view(stored) if values.nbytes else np.empty(0, stored)
    record = {"kind": kind, "dtype": _NAMES[dtype], "shape": list(values.shape)}
    return record, flat.reshape(values.shape + extra)


def encode(leaf: PyTree, place: Place) -> tuple[Record, np.ndarray]:
    """The record and the tensor for one leaf."""
    if isinstance(leaf, ConcreteArray):
        if leaf.is_deleted():
            raise RuntimeError(f"{place} cannot be saved, as it has been donated or deleted.")
        return _packed("weak array" if leaf.weak_type else "array", leaf.buffer, leaf.dtype)
    if isinstance(leaf, Tracer):
        raise TypeError(f"{place} is traced. Save outside jit, or from an io_callback.")
    if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, np.ma.MaskedArray):
        dtype = leaf.dtype if leaf.dtype.isnative else leaf.dtype.newbyteorder("=")
        if dtype in _NAMES:
            kind = "numpy" if isinstance(leaf, np.ndarray) else "numpy scalar"
            return _packed(kind, np.asarray(leaf, dtype, order="C"), dtype)
    if type(leaf) is int and not -(2**63) <= leaf < 2**63:
        raw = leaf.to_bytes(leaf.bit_length() // 8 + 1, "little", signed=True)
        return _packed("long integer", np.frombuffer(raw, dtypes.U8), dtypes.U8)
    if type(leaf) in _NUMBERS:
        return _packed("number", np.array(leaf, _NUMBERS[type(leaf)]), _NUMBERS[type(leaf)])
    if isinstance(leaf, str):
        raw = leaf.encode(errors="surrogatepass")
        return _packed("text", np.frombuffer(raw, dtypes.U8), dtypes.U8)
    raise TypeError(
        f"{place} is {leaf!r:.80} of type {type(leaf).__name__}, which cannot be saved. Leaves "
        "must be numeric arrays, keys, numbers or strings."
    )


def fits(record: Record, tensor: np.ndarray) -> bool:
    """Whether a tensor has the dtype and shape that its record implies."""
    stored, extra = _element(_DTYPES[record["dtype"]])
    return bool(tensor.dtype == stored and tensor.shape == (*record["shape"], *extra))


def decode(record: Record, tensor: np.ndarray) -> PyTree:
    """The inverse of `encode`, for a tensor that fits its record."""
    dtype, shape, kind = _DTYPES[record["dtype"]], tuple(record["shape"]), record["kind"]
    storage = dtypes.storage_dtype(dtype)
    if tensor.nbytes:
        values = tensor.reshape(-1).view(storage).reshape(shape)
    else:
        values = np.zeros(shape, storage)
    match kind:
        case "array" | "weak array":
            return from_buffer(ArrayType(shape, dtype, kind == "weak array"), values)
        case "numpy":
            return values
        case "numpy scalar":
            return values[()]
        case "number":
            return values.item()
        case "long integer":
            return int.from_bytes(values.tobytes(), "little", signed=True)
        case "text":
            return values.tobytes().decode(errors="surrogatepass")
    raise ValueError(f"{kind!r} is no kind of leaf")


def foreign(tensor: np.ndarray) -> PyTree:
    """A tensor from another tool's file. It stays NumPy's if an array would have to narrow it."""
    if dtypes.canonicalize_dtype(tensor.dtype) != tensor.dtype:
        return tensor
    return from_buffer(ArrayType(tensor.shape, tensor.dtype), tensor)


def _has_shape(leaf: PyTree) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def matches(leaf: PyTree, like: PyTree) -> bool:
    """Whether a leaf can stand where `like` does. A Python number matches scalars of its kind."""
    if _has_shape(leaf) and _has_shape(like):
        same_name = getattr(like.dtype, "name", None) == leaf.dtype.name  # In any byte order.
        return tuple(like.shape) == leaf.shape and same_name
    if _has_shape(leaf) or _has_shape(like):
        array, number = (leaf, like) if _has_shape(leaf) else (like, leaf)
        is_number = not array.shape and dtypes.KINDS.get(array.dtype, "k") not in "k0"
        return is_number and dtypes.scalar_type_of(array) is type(number)
    return isinstance(like, type(leaf)) and isinstance(like, bool) == isinstance(leaf, bool)


def describe(leaf: PyTree) -> str:
    """A leaf's type, for messages."""
    if _has_shape(leaf):
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"
    return f"a Python {type(leaf).__name__}"
