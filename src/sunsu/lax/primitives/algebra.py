"""The rows of the table for products, Fourier transforms and linear algebra."""

import functools
from typing import Any

from sunsu import lax
from sunsu.engine.core import Array, ArrayLike, DType, Params, Shape
from sunsu.engine.primitives import convolution, elementwise, fft, products
from sunsu.engine.primitives.linalg import elimination, norms, orthogonal, spectral, triangular
from sunsu.lax import linalg
from sunsu.lax.primitives.vocabulary import BUILT_IN, Shown, calling, down, row, up

conv_general_dilated_p = down("conv_general_dilated", lax.conv_general_dilated)
dot_general_p = down("dot_general", lax.dot_general)
fft_p = down("fft", lax.fft)


def _accumulating_in(dtype: DType) -> Params:
    return {"precision": None, "preferred_element_type": dtype, "out_sharding": None}


@up(products.dot)
def _dot(lhs: Array, rhs: Array, contracting: object, batch: object, dtype: DType) -> Shown:
    params = {"dimension_numbers": (contracting, batch), **_accumulating_in(dtype)}
    return Shown(dot_general_p, [lhs, rhs], params)


@up(convolution.convolve)
def _convolve(x: Array, kernel: Array, **ours: object) -> Shown:
    last = x.ndim - 1
    channels_last, features_last = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    params = {
        "window_strides": ours["strides"],
        "padding": ours["padding"],
        "lhs_dilation": ours["input_dilations"],
        "rhs_dilation": ours["kernel_dilations"],
        "dimension_numbers": lax.ConvDimensionNumbers(channels_last, features_last, channels_last),
        "feature_group_count": ours["groups"],
        "batch_group_count": 1,
    }
    return Shown(conv_general_dilated_p, [x, kernel], params | _accumulating_in(ours["dtype"]))


@up(fft.fft)
def _fft(x: Array, kind: str, lengths: Shape) -> Shown:
    return Shown(fft_p, [x], {"fft_type": lax.FftType[kind.upper()], "fft_lengths": lengths})


# Linear algebra.


@up(norms.euclidean_norm)
def _norm(x: Array, axes: Shape) -> Shown:
    """JAX's formula. Ours also avoids overflow, but no library has a rule for it."""
    size = elementwise.absolute(x) if x.type.kind == "c" else x
    total = lax.reduce_sum(elementwise.multiply(size, size), axes)
    return Shown(BUILT_IN["sqrt_p"], [total], {"accuracy": None})


@up(spectral.eigvalsh)
def _eigvalsh(a: Array, lower: bool) -> Shown:
    return Shown(BUILT_IN["copy_p"], spectral.eigh(a, lower=lower)[1:], {})


@up(triangular.lower_product)
def _lower_product(a: Array, b: Array, transposed: bool) -> Shown:
    whole = triangular.lower_product.rule("expand")(a, b, transposed)
    return Shown(BUILT_IN["copy_p"], [whole], {})


def _svd(x: ArrayLike, **params: Any) -> list[Array]:
    found = linalg.svd(x, **params)
    return [found[1], found[0], found[2]] if params["compute_uv"] else [found]


_WHOLE = {"subset_by_index": None, "algorithm": None}
_AS_GIVEN: Params = {"symmetrize_input": False}

row("cholesky", functools.partial(linalg.cholesky, **_AS_GIVEN), triangular.cholesky)
row(
    "eig",
    linalg.eig,
    spectral.eig,
    compute_left_eigenvectors="left",
    compute_right_eigenvectors="right",
    enable_eigvec_derivs="differentiable",
)
row(
    "eigh",
    calling(functools.partial(linalg.eigh, **_AS_GIVEN), "algorithm"),
    spectral.eigh,
    {"sort_eigenvalues": True, **_WHOLE},
    lower="lower",
)
row("hessenberg", linalg.hessenberg, orthogonal.hessenberg)
row("householder_product", linalg.householder_product, orthogonal.householder_product)
row("lu", linalg.lu, elimination.lu)
row(
    "lu_pivots_to_permutation",
    linalg.lu_pivots_to_permutation,
    elimination.pivots_to_permutation,
    permutation_size="size",
)
row("qr", linalg.qr, orthogonal.qr, pivoting="pivoting", full_matrices="full_matrices")
row("schur", linalg.schur, spectral.schur, {"compute_schur_vectors": True})
row("svd", _svd, spectral.svd, _WHOLE, full_matrices="full_matrices", compute_uv="compute_uv")
row(
    "triangular_solve",
    linalg.triangular_solve,
    triangular.triangular_solve,
    {"left_side": True, "conjugate_a": False},
    lower="lower",
    transpose_a="transposed",
    unit_diagonal="unit",
)
row("tridiagonal", linalg.tridiagonal, orthogonal.tridiagonal, lower="lower")
down("cholesky_update", linalg.cholesky_update)
down("tridiagonal_solve", linalg.tridiagonal_solve)
