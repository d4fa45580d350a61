"""The operations and the values that a file can hold. Words are added here, and never removed.

Our own primitives change freely, so a graph is written in JAX's (`lax/primitives/`), which are
public and stable. A few operations that JAX lacks are added, under names and parameters that are
frozen here: if the primitive behind one changes, its entry must translate.
"""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sunsu import lax
from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, DType, Rule
from sunsu.engine.primitives import ciphers, fused, random, special, transcendental, windows
from sunsu.engine.primitives.linalg import norms, orthogonal, spectral, triangular
from sunsu.engine.symbolic.dimensions import Dimension, dimension_value
from sunsu.lax.primitives.vocabulary import BUILT_IN

Data: TypeAlias = Any  # What JSON can hold.

_FROM_JAX = """
    abs acos acosh add and argmax argmin asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil cholesky clamp clz complex concatenate cond conj
    conv_general_dilated convert_element_type copy cos cosh cummax cummin cumprod cumsum digamma div
    dot_general dynamic_slice dynamic_update_slice eig eigh eq erf erf_inv erfc exp exp2 expm1 fft
    floor gather hessenberg householder_product igamma igamma_grad_a igammac imag integer_pow iota
    is_finite le lgamma log log1p logistic lt lu lu_pivots_to_permutation max min mul ne neg
    nextafter not one_minus_square optimization_barrier or pad polygamma population_count pow qr
    random_clone random_fold_in random_unwrap random_wrap real reduce_and reduce_max reduce_min
    reduce_or reduce_precision reduce_prod reduce_sum reduce_xor regularized_incomplete_beta rem
    reshape rev round rsqrt scan scatter scatter-add scatter-max scatter-min scatter-mul schur
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh slice sort sqrt
    squeeze stop_gradient sub svd tan tanh top_k transpose triangular_solve tridiagonal while xor
    zeta
"""

# Those that JAX's vocabulary has no word for, or only one that loses speed or information.
ADDED: dict[core.Primitive, str] = {
    ciphers.cipher: "cipher",
    ciphers.join_words: "join_words",
    ciphers.key_word: "key_word",
    dimension_value: "dimension_value",
    fused.fma: "fma",
    norms.euclidean_norm: "euclidean_norm",
    orthogonal.reflectors: "reflectors",
    random.random_bits: "random_bits",
    random.random_split: "random_split",
    special.precise_hypergeometric: "precise_hypergeometric",
    special.scipy_special: "scipy_special",
    spectral.eigvalsh: "eigvalsh",
    spectral.tridiagonal_eigenvalues: "tridiagonal_eigenvalues",
    transcendental.sech_squared: "sech_squared",
    triangular.tridiagonal_solve: "tridiagonal_solve",
    windows.overlap_add: "overlap_add",
    windows.reduce_windows: "reduce_windows",
    windows.windows: "windows",
}

_SCIPY_FUNCTIONS = {"betaincinv", "gammainccinv", "gammaincinv", "iv", "jv", "kv", "yv"}


def _scipy_special(*operands: Array, function: str) -> Array:
    """A file cannot make us call whatever SciPy has under some name."""
    if function not in _SCIPY_FUNCTIONS:
        raise ValueError(f"An exported function cannot call scipy.special.{function}.")
    return special.scipy_special(*operands, function=function)


OPERATIONS: dict[str, Rule] = {
    **{name: BUILT_IN[f"{name.replace('-', '_')}_p"].bind for name in _FROM_JAX.split()},
    **{name: primitive for primitive, name in ADDED.items()},
    "dimension_value": lambda size, dtype, weak: core.constant(size, dtype, weak),
    "scipy_special": _scipy_special,
}

_ENUMERATIONS: dict[str, type[enum.Enum]] = {
    "FftType": lax.FftType,
    "GatherScatterMode": lax.GatherScatterMode,
    "RoundingMethod": lax.RoundingMethod,
}
_RECORDS: dict[str, Callable[..., object]] = {
    "ConvDimensionNumbers": lax.ConvDimensionNumbers,
    "GatherDimensionNumbers": lax.GatherDimensionNumbers,
    "ScatterDimensionNumbers": lax.ScatterDimensionNumbers,
}


def dtype_name(dtype: DType) -> str:
    if dtype not in dtypes.BUILT_IN:
        raise NotImplementedError(f"{dtype} is defined by this program, and cannot be exported.")
    return "float0" if dtype == dtypes.float0 else str(dtype.name)


_DTYPES = {dtype_name(dtype): dtype for dtype in dtypes.BUILT_IN}


def written(value: object) -> Data:
    """A parameter as plain data. What JSON lacks is a dictionary with one key, its kind."""
    match value:
        case enum.Enum() if type(value).__name__ in _ENUMERATIONS:
            return {"enumeration": [type(value).__name__, value.name]}
        case np.bool_() | np.integer():
            return value.item()
        case None | int() | float() | str():
            return value
        case Dimension():
            return {"size": str(value)}
        case np.dtype() | dtypes.ExtendedDType():
            return {"dtype": dtype_name(value)}
        case tuple() if type(value).__name__ in _RECORDS:
            return {"record": [type(value).__name__, *map(written, value)]}
        case tuple() | list():
            return list(map(written, value))
    raise ValueError(f"An exported function cannot hold {value!r:.80}, of {type(value)}.")


def read(data: Data, size: Callable[[str], int]) -> Any:
    """Undo `written`. `size` gives the value of a symbolic size."""
    match data:
        case list():
            return tuple(read(each, size) for each in data)
        case {"size": text}:
            return size(text)
        case {"dtype": name}:
            return _DTYPES[name]
        case {"enumeration": [kind, name]}:
            return _ENUMERATIONS[kind][name]
        case {"record": [kind, *fields]}:
            return _RECORDS[kind](*read(fields, size))
        case dict():
            raise ValueError(f"{data!r:.80} is no known kind of value")
    return data


def written_type(type: ArrayType) -> Data:
    return [dtype_name(type.dtype), written(type.shape), type.weak]


def read_type(data: Data, size: Callable[[str], int]) -> ArrayType:
    name, shape, weak = data
    return ArrayType(read(shape, size), _DTYPES[name], weak)


def mentioned(data: Data, key: str) -> set[str]:
    """Every "primitive" or every "size" in a graph, at any depth."""
    found, pending = set(), [data]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, dict):
            pending += item.values()
            if isinstance(item.get(key), str):
                found.add(item[key])
    return found
