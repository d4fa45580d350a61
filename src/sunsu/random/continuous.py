"""Continuous distributions that are closed-form transforms of uniform or normal numbers."""

import math

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape, constant
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.random import draw_bits
from sunsu.random.basic import (
    fine_normal,
    fine_uniform,
    positive_uniform,
    rademacher,
    rows,
    scaled,
    signed_level,
    standard_normal,
    subkeys,
)
from sunsu.random.checks import float_parameters, result_dtype, result_shape
from sunsu.random.entry import keyed


def fine_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    """`exponential` in the working dtype."""
    return -jnp.log1p(-fine_uniform(key, shape, dtype))


@keyed(prefixes=True)
def exponential(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Exponential numbers with rate 1."""
    dtype = result_dtype("exponential", dtype)
    return cast(fine_exponential(key, shape, dtype), dtype)


@keyed(prefixes=True)
def laplace(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Laplace numbers with location 0 and scale 1."""
    dtype = result_dtype("laplace", dtype)
    signed = signed_level(fine_uniform(key, shape, dtype))
    return cast(jnp.sign(signed) * jnp.log1p(-abs(signed)), dtype)


@keyed(prefixes=True)
def logistic(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Logistic numbers with location 0 and scale 1."""
    dtype = result_dtype("logistic", dtype)
    level = positive_uniform(key, shape, dtype)
    return cast(jnp.log(level) - jnp.log1p(-level), dtype)


@keyed(prefixes=True)
def cauchy(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Cauchy numbers with location 0 and scale 1."""
    dtype = result_dtype("cauchy", dtype)
    level = fine_uniform(key, shape, dtype)
    level = scaled(level, float(dtypes.finfo(level.dtype).eps), 1)
    return cast(jnp.tan(math.pi * (level - 0.5)), dtype)


def _fraction(high: Array, low: Array, dtype: DType) -> Array:
    """The binary fraction whose digits are the words `high` and `low`, rounded down to a float."""
    width, mantissa_bits = 8 * dtype.itemsize, int(dtypes.finfo(dtype).nmant)
    high_zeros, low_zeros = elementwise.leading_zeros(high), elementwise.leading_zeros(low)
    digits = high << high_zeros | low >> (width - high_zeros)
    digits = jnp.where(high == 0, low << low_zeros, digits)
    zeros = high_zeros + jnp.where(high == 0, low_zeros, 0)
    one = np.ones((), dtype).view(high.dtype).item()  # Its bits are the exponent's bias.
    exponent = ((one >> mantissa_bits) - 1 - zeros) << mantissa_bits & one
    mantissa = digits >> (width - 1 - mantissa_bits) & (2**mantissa_bits - 1)
    return elementwise.bitcast(exponent | mantissa, dtype=dtype)


def _finest_gumbel(key: Array, shape: Shape, dtype: DType) -> Array:
    """Invert at a level of two words, kept as its distance from the nearer of 0 and 1."""
    width = 8 * dtype.itemsize
    high, low = rows(draw_bits(key, (2, *shape), width))
    if width == 16:  # The two are the leading digits of a float32's level.
        high, width = cast(high, dtypes.U32) << 16 | cast(low, dtypes.U32), 32
        low, dtype = constant(2**31, dtypes.U32), dtypes.F32
    near_zero = high >> (width - 1) == 0
    high = jnp.where(near_zero, high, ~high + (low == 0))
    distance = _fraction(high, jnp.where(near_zero, low, ~low + 1), dtype)
    return -jnp.log(-jnp.where(near_zero, jnp.log1p(-distance), jnp.log(distance)))


def fine_gumbel(key: Array, shape: Shape, dtype: DType, mode: str | None) -> Array:
    """`gumbel` in the working dtype."""
    if mode in (None, "low"):
        return -jnp.log(-jnp.log(positive_uniform(key, shape, dtype)))
    if mode == "high" or (mode == "highest" and dtype == dtypes.BF16):  # As JAX falls back.
        coarse, fine = rows(fine_uniform(key, (2, *shape), dtype))
        limits = dtypes.finfo(coarse.dtype)
        refined = coarse + fine * float(limits.eps) + float(limits.tiny)
        return -jnp.log(-jnp.log1p(-jnp.where(coarse >= 0.5, coarse, refined)))
    if mode == "highest":
        return _finest_gumbel(key, shape, dtype)
    raise ValueError(f"The mode of gumbel must be 'low', 'high' or 'highest', not {mode!r}.")


@keyed(prefixes=True)
def gumbel(
    key: Array, shape: Shape = (), dtype: DTypeLike | None = None, mode: str | None = None
) -> Array:
    """Standard Gumbel numbers. Modes "high" and "highest" reach further into the tails."""
    dtype = result_dtype("gumbel", dtype)
    return cast(fine_gumbel(key, shape, dtype, mode), dtype)


@keyed("sigma", prefixes=True)
def lognormal(
    key: Array, sigma: ArrayLike = 1.0, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Numbers whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    dtype = result_dtype("lognormal", dtype, "fc")
    shape = result_shape("lognormal", shape, jnp.shape(sigma))
    normal = fine_normal(key, shape, dtype)
    return cast(jnp.exp(normal * jnp.astype(sigma, normal.dtype)), dtype)


@keyed("b", prefixes=True)
def pareto(
    key: Array, b: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Pareto numbers from 1 upwards, with tail index `b`."""
    shape, dtype, [b] = float_parameters("pareto", shape, dtype, b)
    return cast(jnp.exp(fine_exponential(key, shape, dtype) / b), dtype)


@keyed("scale", prefixes=True)
def rayleigh(
    key: Array, scale: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Rayleigh numbers with mode `scale`."""
    shape, dtype, [scale] = float_parameters("rayleigh", shape, dtype, scale)
    return cast(scale * jnp.sqrt(-2 * jnp.log(positive_uniform(key, shape, dtype))), dtype)


@keyed("scale", "concentration", prefixes=True)
def weibull_min(
    key: Array,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Shape = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Weibull numbers with the given scale and shape parameter."""
    dtype = result_dtype("weibull_min", dtype)
    drawn = jnp.power(fine_exponential(key, shape, dtype), 1.0 / concentration) * scale
    return cast(drawn, dtypes.result_type(dtype, concentration, scale))


@keyed("left", "mode", "right")
def triangular(
    key: Array,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Numbers whose density rises linearly from `left` to `mode`, then falls to `right`."""
    shape, dtype, [left, mode, right] = float_parameters(
        "triangular", shape, dtype, left, mode, right
    )
    level = fine_uniform(key, shape, dtype)
    # The square of a huge or tiny width is out of range. Scaling by a power of two is exact.
    big = 2.0 ** (dtypes.finfo(level.dtype).maxexp // 2)
    width = right - left
    unit = jnp.where(
        width > big**0.5, big, jnp.where(width < big**-0.5, 1 / big, jnp.ones_like(width))
    )
    rising = left + unit * jnp.sqrt(level * (width / unit) * ((mode - left) / unit))
    falling = right - unit * jnp.sqrt((1 - level) * (width / unit) * ((right - mode) / unit))
    return cast(jnp.where(level < (mode - left) / width, rising, falling), dtype)


@keyed("mean", prefixes=True)
def wald(
    key: Array, mean: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Inverse Gaussian numbers with shape parameter 1 (Michael, Schucany and Haas, 1976)."""
    shape, dtype, [mean] = float_parameters("wald", shape, dtype, mean)
    normal_key, uniform_key = subkeys(key)
    square = fine_normal(normal_key, shape, dtype) ** 2
    level = fine_uniform(uniform_key, shape, dtype)
    # JAX's form of the smaller root cancels as `product` grows, until it is not even positive.
    # It is kept where it has three digits, and its squares are in range.
    product, limits = mean * square, dtypes.finfo(square.dtype)
    is_sound = (product < 0.01 / math.sqrt(limits.eps)) & (mean > float(limits.tiny) ** 0.4)
    usual, usual_square = jnp.where(is_sound, mean, 1), jnp.where(is_sound, square, 1)
    spread = jnp.sqrt(4 * usual * usual_square + usual**2 * usual_square**2)
    root = usual + usual**2 * usual_square / 2 - usual / 2 * spread
    drawn = jnp.where(level <= usual / (usual + root), root, usual**2 / root)
    # The two roots are the mean over and times this ratio, in which nothing cancels.
    ratio = 1 + product / 2 + jnp.sqrt(product) * jnp.sqrt(1 + product / 4)
    smaller = jnp.where(ratio < math.inf, mean / ratio, 1 / square)
    stable = jnp.where(level <= 1 / (1 + 1 / ratio), smaller, mean * ratio)
    return cast(jnp.where(is_sound, drawn, stable), dtype)


@keyed(prefixes=True)
def maxwell(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Maxwell numbers: the lengths of standard normal vectors in three dimensions."""
    dtype = result_dtype("maxwell", dtype)
    vectors = fine_normal(key, (*shape, 3), dtype)
    return cast(jnp.sqrt(jnp.sum(vectors * vectors, axis=-1)), dtype)


@keyed("loc", "scale")
def double_sided_maxwell(
    key: Array, loc: ArrayLike, scale: ArrayLike, shape: Shape = (), dtype: DTypeLike | None = None
) -> Array:
    """Maxwell numbers with random signs, scaled and shifted.

    The parameters' shape is appended to `shape`, and also stands in for an empty one.
    """
    dtype = result_dtype("double_sided_maxwell", dtype)
    own = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale))
    shape = (shape or own) + own
    size_key, sign_key = subkeys(key)
    return rademacher(sign_key, shape, dtype) * maxwell(size_key, shape, dtype) * scale + loc


def _square_root(covariance: Array, method: str) -> Array:
    """A matrix whose product with its own transpose is `covariance`."""
    if method == "cholesky":
        return jnp.linalg.cholesky(covariance)
    if method == "svd":
        vectors, values, _ = jnp.linalg.svd(covariance)
    elif method == "eigh":
        values, vectors = jnp.linalg.eigh(covariance)
        # A singular covariance has eigenvalues of zero, which rounding may have made negative.
        noise = 4 * values.shape[-1] * float(dtypes.finfo(values.dtype).eps) * values[..., -1:]
        values = jnp.where((values < 0) & (values >= -noise), 0, values)
    else:
        raise ValueError(f"The method must be 'cholesky', 'svd' or 'eigh', not {method!r}.")
    return vectors * jnp.sqrt(values[..., None, :])


@keyed("mean", "cov")
def multivariate_normal(
    key: Array,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors with `mean` (..., n) and covariance `cov` (..., n, n)."""
    common = dtypes.inexact_dtype(dtypes.result_type(mean, cov))
    mean, cov = jnp.astype(mean, common), jnp.astype(cov, common)
    dtype = result_dtype("multivariate_normal", common if dtype is None else dtype)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            "multivariate_normal takes a mean of shape (..., n) and a covariance of shape "
            f"(..., n, n), not {mean.shape} and {cov.shape}."
        )
    shape = result_shape("multivariate_normal", shape, mean.shape[:-1], cov.shape[:-2])
    drawn = standard_normal(key, shape + mean.shape[-1:], dtype)
    mixed = jnp.einsum("...ij,...j->...i", _square_root(cov, method), drawn)
    return jnp.broadcast_to(mean, mixed.shape) + mixed


@keyed()
def orthogonal(
    key: Array, n: int, shape: Shape = (), dtype: DTypeLike | None = None, m: int | None = None
) -> Array:
    """Haar-distributed n by m matrices with orthonormal rows or columns (Mezzadri, 2007)."""
    m = n if m is None else m
    dtype = result_dtype("orthogonal", dtype, "fc")
    basis, triangle = jnp.linalg.qr(standard_normal(key, (*shape, max(n, m), min(n, m)), dtype))
    basis = basis * jnp.expand_dims(jnp.sign(jnp.diagonal(triangle, 0, -2, -1)), -2)
    return jnp.swapaxes(basis, -1, -2) if n < m else basis
