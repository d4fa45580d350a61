"""The NumPy interface, as `jax.numpy` has it: traceable, immutable and 32-bit by default."""

# ruff: noqa: F401, I001
# fmt: off
import typing as _typing

import lazy_loader as _lazy_loader
from numpy import (
    array_repr, array_str, can_cast, character, complexfloating, dtype, e, euler_gamma, flexible,
    floating, generic, get_printoptions, index_exp, inexact, inf, integer, iterable, nan, newaxis,
    number, object_, pi, printoptions, s_, save, savez, set_printoptions, signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from sunsu.engine.core import Array as ndarray
from sunsu.engine.base.dtypes import finfo, iinfo
from sunsu.numpy.arithmetic import (
    absolute, angle, clip, conjugate, divmod, fabs, float_power, floor_divide, fmax, fmin, fmod,
    gcd, heaviside, imag, lcm, positive, power, real, reciprocal, remainder, sign, square,
    true_divide,
)
from sunsu.numpy.contraction import einsum, einsum_path
from sunsu.numpy.creation import (
    array, asarray, astype, copy, empty, empty_like, full, full_like, ones, ones_like, zeros,
    zeros_like,
)
from sunsu.numpy.differences import diff, ediff1d, gradient, interp, trapezoid, unwrap
from sunsu.numpy.histograms import (
    bincount, histogram, histogram2d, histogram_bin_edges, histogramdd,
)
from sunsu.numpy.interchange import (
    from_dlpack, frombuffer, fromfile, fromiter, fromstring, load, packbits, unpackbits,
)
from sunsu.numpy.interchange import array_namespace_info as __array_namespace_info__
from sunsu.numpy.joining import (
    append, array_split, block, column_stack, concat, concatenate, dsplit, dstack, hsplit, hstack,
    split, stack, unstack, vsplit, vstack,
)
from sunsu.numpy.logic import (
    allclose, array_equal, array_equiv, bitwise_count, equal, greater, greater_equal, invert,
    isclose, iscomplex, isfinite, isinf, isnan, isneginf, isposinf, isreal, left_shift, less,
    less_equal, logical_not, nan_to_num, not_equal, right_shift, select, where,
)
from sunsu.numpy.mapping import (
    apply_along_axis, apply_over_axes, fromfunction, piecewise, vectorize,
)
from sunsu.numpy.maths import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cbrt, ceil, copysign, cos, cosh,
    deg2rad, exp, exp2, expm1, floor, frexp, hypot, ldexp, log, log10, log1p, log2, modf, nextafter,
    rad2deg, rint, round, signbit, sin, sinc, sinh, spacing, sqrt, tan, tanh, trunc,
)
from sunsu.numpy.matrices import (
    diag, diag_indices, diag_indices_from, diagflat, diagonal, eye, fill_diagonal, identity,
    mask_indices, trace, tri, tril, tril_indices, tril_indices_from, triu, triu_indices,
    triu_indices_from, vander,
)
from sunsu.numpy.missing import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmedian, nanmin, nanpercentile,
    nanprod, nanquantile, nanstd, nansum, nanvar,
)
from sunsu.numpy.padding import pad
from sunsu.numpy.polynomials import (
    poly, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, polyval, roots,
)
from sunsu.numpy.products import (
    cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat,
)
from sunsu.numpy.ranges import (
    arange, c_, geomspace, indices, ix_, linspace, logspace, meshgrid, mgrid, ogrid, r_,
)
from sunsu.numpy.reductions import (
    all, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, max,
    mean, min, minmax, prod, ptp, std, sum, var,
)
from sunsu.numpy.scalar_types import (
    bfloat16, bool_, cdouble, complex128, complex64, complex_, csingle, double, float16, float32,
    float64, float_, int16, int32, int64, int8, int_, iscomplexobj, isdtype, isrealobj, isscalar,
    issubdtype, ndim, promote_types, result_type, shape, single, size, uint, uint16, uint32, uint64,
    uint8,
)
from sunsu.numpy.scalar_types import (
    float4_e2m1fn, float6_e2m3fn, float6_e3m2fn, float8_e3m4, float8_e4m3, float8_e4m3b11fnuz,
    float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e5m3fnu, float8_e8m0fnu,
    bcomplex32, complex32, int1, int2, int4, uint1, uint2, uint4,
)
from sunsu.numpy.selection import (
    argwhere, choose, compress, delete, extract, flatnonzero, insert, nonzero, place, put,
    put_along_axis, ravel_multi_index, take, take_along_axis, trim_zeros, unravel_index,
)
from sunsu.numpy.sets import (
    intersect1d, isin, setdiff1d, setxor1d, union1d, unique, unique_all, unique_counts,
    unique_inverse, unique_values,
)
from sunsu.numpy.shapes import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_shapes, broadcast_to,
    expand_dims, flip, fliplr, flipud, matrix_transpose, moveaxis, permute_dims, ravel, repeat,
    reshape, resize, roll, rollaxis, rot90, squeeze, swapaxes, tile, transpose,
)
from sunsu.numpy.signals import (
    bartlett, blackman, convolve, correlate, hamming, hanning, i0, kaiser,
)
from sunsu.numpy.sorting import (
    argpartition, argsort, digitize, lexsort, partition, searchsorted, sort, sort_complex, top_k,
)
from sunsu.numpy.statistics import average, corrcoef, cov, median, percentile, quantile
from sunsu.numpy.ufuncs import (
    add, bitwise_and, bitwise_or, bitwise_xor, frompyfunc, logaddexp, logaddexp2, logical_and,
    logical_or, logical_xor, maximum, minimum, multiply, negative, subtract, ufunc,
)
# fmt: on

# Second names, from NumPy and from the array API standard.
abs, conj, divide, mod, pow = absolute, conjugate, true_divide, remainder, power
acos, asin, atan, atan2 = arccos, arcsin, arctan, arctan2
acosh, asinh, atanh = arccosh, arcsinh, arctanh
amax, amin, around, bool, degrees, radians = max, min, round, bool_, rad2deg, deg2rad
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift

__array_api_version__ = "2024.12"

if _typing.TYPE_CHECKING:  # Which must not see `__getattr__`, or it would accept any misspelling.
    from sunsu.numpy import fft, linalg
else:  # They are loaded on first use, to keep importing this module quick.
    __getattr__ = _lazy_loader.attach(__name__, ["fft", "linalg"])[0]
