"""Element types: which exist, their 32- and 64-bit defaults, and how they promote."""

import functools
from typing import Any, Protocol, TypeAlias, runtime_checkable

import ml_dtypes
import numpy as np

from sunsu.engine.base.errors import TypePromotionError
from sunsu.engine.base.settings import active

DType: TypeAlias = Any  # A `np.dtype`, or an `ExtendedDType`.


@runtime_checkable
class _HasDType(Protocol):
    @property
    def dtype(self) -> DType: ...


DTypeLike: TypeAlias = str | type | np.dtype | _HasDType


class extended(np.generic):  # noqa: N801
    """The scalar class above every dtype that NumPy does not know."""


class prng_key(extended):  # noqa: N801
    """The scalar class of typed random keys."""


class ExtendedDType:
    """A dtype that NumPy does not know. See `_adopt` for the subclasses that arrays can have."""

    type: Any = extended
    kind = "V"
    # Only `primal_tangent_dtype` sets these: what it converts to, and the dtype of its tangents.
    primal_dtype: DType = None
    tangent_dtype: DType = None

    @property
    def itemsize(self) -> int:
        return int(WIDER[self].itemsize)


class KeyDType(ExtendedDType):
    """A random key of up to four 32-bit words, held as one element of 64 or 128 bits.

    To every operation that only moves data, a key is therefore an ordinary scalar.
    """

    type = prng_key

    def __init__(self, implementation: str, tag: str, words: int, generator: Any = None) -> None:
        self.implementation, self.words = implementation, words
        self.generator = generator  # A `streams.Generator`, if the user defined it.
        self.name = f"key<{tag}>"

    @property
    def itemsize(self) -> int:
        return 16 if self.words == 4 else 8

    def data(self, keys: np.ndarray) -> np.ndarray:
        """A view of the words in a buffer of such keys, along a new last axis."""
        return keys.reshape(*keys.shape, 1).view(np.uint32)[..., : self.words]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return key_dtype, (self.implementation,)


KEY_DTYPES = {
    each.implementation: each
    for each in (
        KeyDType("threefry2x32", "fry", 2),
        KeyDType("threefry4x32", "fry4", 4),
        KeyDType("philox2x32", "phx2", 1),
        KeyDType("philox4x32", "phx4", 2),
        KeyDType("rbg", "rbg", 4),
        KeyDType("unsafe_rbg", "urbg", 4),
    )
}
# An array of XLA's keys draws from its first key alone. Samplers use these twins, which do not.
UNPOOLED_KEYS = {
    KEY_DTYPES[name]: KeyDType(name, f"{name}, unpooled", 4) for name in ("rbg", "unsafe_rbg")
}
WIDE_KEY = np.dtype([("low", np.uint64), ("high", np.uint64)], align=True)

bfloat16 = ml_dtypes.bfloat16
float0 = np.dtype([("float0", np.void, 0)])  # The tangent of a value that has no derivative.
finfo = ml_dtypes.finfo
iinfo = ml_dtypes.iinfo

BOOL = np.dtype(np.bool_)
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BF16 = np.dtype(bfloat16)
C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)

_NARROW_NAMES = {
    F32: "float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
    "float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu float6_e2m3fn float6_e3m2fn float4_e2m1fn",
    I8: "int1 int2 int4",
    U8: "uint1 uint2 uint4",
}
# The dtypes that only store numbers, a byte to each, and the dtype in which each is computed.
WIDER: dict[DType, DType] = {
    np.dtype(getattr(ml_dtypes, name)): wide
    for wide, names in _NARROW_NAMES.items()
    for name in names.split()
    if hasattr(ml_dtypes, name)
}
NARROW = frozenset(WIDER)  # Without those that libraries add.

# NumPy's kind letters, for those of ml_dtypes too, with "k" for keys and "0" for float0.
KINDS: dict[DType, str] = {
    dtype: dtype.kind
    for dtype in (BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64, C64, C128)
}
KINDS |= {BF16: "f", float0: "0"} | {narrow: wide.kind for narrow, wide in WIDER.items()}
KINDS |= dict.fromkeys((*KEY_DTYPES.values(), *UNPOOLED_KEYS.values()), "k")
BUILT_IN = dict(KINDS)  # Without those that programs add, which no file can name.

_NARROWED = {U64: U32, I64: I32, F64: F32, C128: C64}
_PYTHON_TYPES: dict[object, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
_FAMILIES = {
    dtype.type: {"f": np.floating, "i": np.signedinteger, "u": np.unsignedinteger}[KINDS[dtype]]
    for dtype in (BF16, *NARROW)
}
# These can be named and promoted, but as in JAX on a CPU, no array can have them.
SHORT_COMPLEX = {
    name: np.dtype(getattr(ml_dtypes, name))
    for name in ("complex32", "bcomplex32")
    if hasattr(ml_dtypes, name)
}
_FAMILIES |= {dtype.type: np.complexfloating for dtype in SHORT_COMPLEX.values()}


def key_dtype(implementation: str) -> KeyDType:
    """The dtype of keys for the named generator."""
    if implementation not in KEY_DTYPES:
        raise ValueError(f"Sunsu has no generator {implementation!r}; use {list(KEY_DTYPES)}.")
    return KEY_DTYPES[implementation]


def storage_dtype(dtype: DType) -> DType:
    """The NumPy dtype of a buffer that holds elements of `dtype`."""
    if isinstance(dtype, KeyDType):
        return WIDE_KEY if dtype.words == 4 else U64
    return WIDER[dtype] if isinstance(dtype, ExtendedDType) else dtype


def _adopt(dtype: Any) -> None:
    """Let arrays have a library's dtype, if that is a float with its own way of adding tangents.

    Flax has one whose gradients accumulate by `max`. Its `_rules` are as JAX wants them.
    """
    rules = getattr(dtype, "_rules", None)
    if rules is not None and hasattr(rules, "add") and rules.tangent_dtype(dtype) == dtype:
        element = rules.physical_element_aval(dtype)
        if not element.shape and element.dtype in (F32, F64):
            WIDER[dtype], KINDS[dtype] = element.dtype, "f"


def itemsize_bits(dtype: DType) -> int:
    """How many bits an element has. One with fewer than eight still takes up a byte."""
    if dtype is None:
        raise ValueError("itemsize_bits needs a dtype, not None.")
    dtype = np.dtype(dtype)
    if dtype not in NARROW:
        return int(8 * dtype.itemsize)
    return int(finfo(dtype).bits if KINDS[dtype] == "f" else iinfo(dtype).bits)


def canonicalize_dtype(dtype: DType, allow_extended_dtype: bool = True) -> DType:
    """The dtype that arrays really get: 64-bit types narrow unless `jax_enable_x64` is set."""
    if isinstance(dtype, ExtendedDType):
        if not allow_extended_dtype:
            raise TypeError(f"{dtype} is not a numeric dtype.")
        if dtype not in KINDS:
            _adopt(dtype)
        return dtype
    dtype = np.dtype(dtype)
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    return dtype if active.settings.jax_enable_x64 else _NARROWED.get(dtype, dtype)


def default_int() -> DType:
    return I64 if active.settings.jax_enable_x64 else I32


def default_float() -> DType:
    return F64 if active.settings.jax_enable_x64 else F32


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds `dtype`."""
    return C128 if inexact_dtype(dtype) in (F64, C128) else C64


def inexact_dtype(dtype: DType) -> DType:
    """The dtype in which functions such as `sin` treat `dtype`."""
    if KINDS[dtype] in "biu":
        return F64 if dtype.itemsize == 8 else F32
    return dtype


def issubdtype(first: object, second: object) -> bool:
    """NumPy's test, knowing the families of the dtypes of ml_dtypes, and of keys."""
    first, second = _scalar_class(first), _scalar_class(second)
    return first is second or issubclass(_FAMILIES.get(first, first), second)


def _scalar_class(dtype: DType) -> type:
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return dtype
    return dtype.type if isinstance(dtype, ExtendedDType) else np.dtype(dtype).type


# The promotion lattice. Each node lists those just above it; Python's types are the weak nodes.
_Node: TypeAlias = str | type
_ABOVE: dict[_Node, tuple[_Node, ...]] = {
    "bool": (int,),
    int: ("uint8", "int8"),
    "uint8": ("int16", "uint16"),
    "uint16": ("int32", "uint32"),
    "uint32": ("int64", "uint64"),
    "uint64": (float,),
    "int8": ("int16",),
    "int16": ("int32",),
    "int32": ("int64",),
    "int64": (float,),
    float: ("bfloat16", "float16", complex),
    "bfloat16": ("float32",),
    "float16": ("float32",),
    "float32": ("float64", "complex64"),
    "float64": ("complex128",),
    complex: ("complex64", *SHORT_COMPLEX),
    **dict.fromkeys(SHORT_COMPLEX, ()),
    "complex64": ("complex128",),
    "complex128": (),
}
for _wide, _names in _NARROW_NAMES.items():  # Nothing is above these: they never widen unasked.
    _ABOVE[float if _wide == F32 else int] += tuple(_names.split())
    _ABOVE |= dict.fromkeys(_names.split(), ())
_WEAK_NODES: dict[str, _Node] = {"b": "bool", "i": int, "u": int, "f": float, "c": complex}


@functools.cache
def _upper_bounds(node: _Node) -> frozenset[_Node]:
    return frozenset({node}).union(*map(_upper_bounds, _ABOVE[node]))


@functools.cache
def _join(operands: frozenset[tuple[DType, bool]], strict: bool) -> tuple[DType, bool]:
    found = {dtype for dtype, _ in operands}
    all_weak = all(weak for _, weak in operands)
    if len(found) == 1:
        return found.pop(), all_weak
    names = " and ".join(sorted(map(str, found)))
    if any(isinstance(dtype, ExtendedDType) or dtype.name not in _ABOVE for dtype in found):
        raise TypePromotionError(f"{names} have no common type.")
    nodes = {_WEAK_NODES[KINDS[dtype]] if weak else dtype.name for dtype, weak in operands}
    shared = frozenset.intersection(*map(_upper_bounds, nodes))
    if not shared:
        raise TypePromotionError(
            f"{names} have no common type, as floats of 8 bits or fewer and integers of 4 or fewer "
            "are never widened implicitly. Cast with astype."
        )
    least = max(shared, key=lambda node: len(_upper_bounds(node)))
    if strict and any(isinstance(node, str) and node != least for node in nodes):
        raise TypePromotionError(
            f"{names} do not mix under jax_numpy_dtype_promotion='strict'. Cast one with astype."
        )
    return (np.dtype(least), False) if isinstance(least, str) else (_PYTHON_TYPES[least], True)


def promote(*operands: tuple[DType, bool]) -> tuple[DType, bool]:
    """The common (dtype, weak) of several (dtype, weak) pairs, canonicalised."""
    strict = active.settings.jax_numpy_dtype_promotion == "strict"
    dtype, weak = _join(frozenset(operands), strict)
    return canonicalize_dtype(dtype), weak and dtype != BOOL


def promote_types(first: object, second: object) -> DType:
    """The dtype to which a binary operation casts these two."""
    operands = frozenset(dtype_and_weakness(each) for each in (first, second))
    return _join(operands, active.settings.jax_numpy_dtype_promotion == "strict")[0]


def dtype_and_weakness(value: Any) -> tuple[DType, bool]:
    """Classify an array, a scalar or anything that names a dtype. Nothing is narrowed."""
    python_type = value if isinstance(value, type) else type(value)
    if python_type in _PYTHON_TYPES:
        return _PYTHON_TYPES[python_type], python_type is not bool
    if isinstance(value, ExtendedDType):
        return value, False
    if not isinstance(value, type) and hasattr(value, "dtype"):
        return value.dtype, getattr(value, "weak_type", False)
    if isinstance(value, int):
        return I64, True
    return np.dtype(value), False


def result_type(*values: object, return_weak_type_flag: bool = False) -> Any:
    """The dtype that an operation on these arrays, scalars or dtypes would give."""
    if not values:
        raise ValueError("result_type needs at least one array or dtype.")
    operands = (dtype_and_weakness(float if value is None else value) for value in values)
    dtype, weak = promote(*((canonicalize_dtype(dtype), weak) for dtype, weak in operands))
    return (dtype, weak) if return_weak_type_flag else dtype


def scalar_type_of(value: object) -> type:
    """The Python type (bool, int, float or complex) that holds one element of `value`."""
    kind = KINDS[dtype_and_weakness(value)[0]]
    return {"b": bool, "i": int, "u": int, "f": float, "c": complex}[kind]
