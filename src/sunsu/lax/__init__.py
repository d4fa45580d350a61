"""`jax.lax`: control flow, and array operations that stay close to the primitives.

These are stricter than their `sunsu.numpy` counterparts: they do not promote dtypes or ranks.
Arguments that place data on devices (`sharding`, `out_sharding`) change no value.
"""

# ruff: noqa: F401, I001
import typing as _typing

# fmt: off
from sunsu.engine.control.associative_scan import associative_scan
from sunsu.engine.control.cond import cond, switch
from sunsu.engine.custom.implicit import custom_linear_solve, custom_root
from sunsu.engine.control.loops import fori_loop, map, nd_loop
from sunsu.engine.control.scan import scan
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.dispatch.arrays import with_sharding_constraint
from sunsu.lax.conversions import (
    bitcast_convert_type, broadcasted_iota, convert_element_type, dtype, empty, full, full_like,
    iota, reduce_precision, shape_as_value,
)
from sunsu.lax.convolution import (
    ConvDimensionNumbers, ConvGeneralDilatedDimensionNumbers, conv, conv_dimension_numbers,
    conv_general_dilated, conv_general_dilated_local, conv_general_dilated_patches,
    conv_general_permutations, conv_general_shape_tuple, conv_shape_tuple, conv_transpose,
    conv_transpose_shape_tuple, conv_with_general_padding,
)
from sunsu.lax.directives import (
    after_all, composite, create_token, dce_sink, optimization_barrier, platform_dependent, stage,
    stop_gradient,
)
from sunsu.lax.elementary import (
    acospi, asinpi, atan2pi, atanpi, cospi, exp2m1, fma, fmuladd, log2, log2p1, one_minus_square,
    polynomial, sinpi, tanpi,
)
from sunsu.lax.folds import reduce, reduce_window, reduce_window_shape_tuple
from sunsu.lax.fourier import FftType, fft
from sunsu.lax.generators import RandomAlgorithm, rng_bit_generator, rng_uniform
from sunsu.lax.layout import (
    broadcast, broadcast_in_dim, broadcast_like, broadcast_to_rank, collapse, concatenate,
    expand_dims, pad, reshape, rev, split, squeeze, stack, tile, transpose, unstack,
)
from sunsu.lax.operators import (
    AccuracyMode, RoundingMethod, Tolerance, abs, acos, acosh, add, asin, asinh, atan, atan2, atanh,
    bitwise_and, bitwise_not, bitwise_or, bitwise_xor, cbrt, ceil, clamp, clz, complex, conj, cos,
    cosh, div, eq, exp, exp2, expm1, floor, ge, gt, imag, integer_pow, is_finite, le, log, log1p,
    logistic, lt, max, min, mul, mulhi, ne, neg, nextafter, population_count, pow, real, reciprocal,
    rem, round, rsqrt, select, select_n, shift_left, shift_right_arithmetic, shift_right_logical,
    sign, sin, sinh, sqrt, square, sub, tan, tanh,
)
from sunsu.lax.ordering import approx_max_k, approx_min_k, sort, sort_key_val, top_k
from sunsu.lax.padding import padtype_to_pads
from sunsu.lax.products import (
    DotDimensionNumbers, RaggedDotDimensionNumbers, batch_matmul, dot, dot_general, ragged_dot,
    ragged_dot_general,
)
from sunsu.numpy.precision import DotAlgorithm, DotAlgorithmPreset, Precision, PrecisionLike
from sunsu.numpy.shapes import broadcast_shapes
from sunsu.lax.reductions import (
    argmax, argmin, cumlogsumexp, cummax, cummin, cumprod, cumsum, reduce_and, reduce_max,
    reduce_min, reduce_or, reduce_prod, reduce_sum, reduce_xor,
)
from sunsu.lax.scaled import scaled_dot
from sunsu.lax.scattering import (
    GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers, gather, index_take, scatter,
    scatter_add, scatter_apply, scatter_max, scatter_min, scatter_mul, scatter_sub,
)
from sunsu.lax.slicing import (
    block_slice, block_update, dynamic_index_in_dim, dynamic_slice, dynamic_slice_in_dim,
    dynamic_update_index_in_dim, dynamic_update_slice, dynamic_update_slice_in_dim, index_in_dim,
    slice, slice_in_dim,
)
from sunsu.lax.special import (
    bessel_i0e, bessel_i1e, betainc, digamma, erf, erf_inv, erfc, igamma, igamma_grad_a, igammac,
    lgamma, polygamma, random_gamma_grad, zeta,
)
from sunsu.lax.collectives import (
    all_gather, all_to_all, axis_index, axis_size, pbroadcast, pcast, pmax, pmean, pmin, ppermute,
    pshuffle, psum, psum_scatter, pswapaxes,
)
# fmt: on


if _typing.TYPE_CHECKING:  # Which must not see `__getattr__`, or it would accept any misspelling.
    from sunsu.lax import linalg
else:

    def __getattr__(name: str) -> object:
        # Few programs use these two, and they take long to import.
        if name.endswith("_p"):
            import sunsu.lax.primitives

            return getattr(sunsu.lax.primitives, name)
        if name != "linalg":
            raise AttributeError(f"module 'sunsu.lax' has no attribute {name!r}")
        import sunsu.lax.linalg

        return sunsu.lax.linalg
