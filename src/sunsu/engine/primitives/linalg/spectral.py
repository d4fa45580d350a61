"""Eigenvalues, singular values and the Schur form.

The derivatives follow Giles, "An extended collection of matrix derivative results for forward and
reverse mode algorithmic differentiation" (2008). Those of the vectors divide by the gaps between
values, so they do not exist where two values coincide.
"""

from typing import TypeAlias

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import min_dim
from sunsu.engine.core import Array, ArrayType
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import reductions, shape
from sunsu.engine.primitives.linalg import matrices
from sunsu.engine.primitives.linalg.elimination import solve
from sunsu.engine.primitives.linalg.lapack import factorisation
from sunsu.engine.primitives.linalg.matrices import adjoint, as_column, as_row, diagonal, product
from sunsu.engine.primitives.linalg.orthogonal import qr

Differentiated: TypeAlias = tuple[list[Array], list[Array]]  # The results, and their tangents.


def _over_gaps(x: Array, values: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, with a zero diagonal."""
    gaps = ew.subtract(as_row(values), as_column(values))
    return matrices.divided_where(ew.bit_not(matrices.on_diagonal(x)), x, gaps)


def _eigh_type(a: ArrayType, lower: bool) -> list[ArrayType]:
    matrices.check_matrix("eigh", a)
    return [a, ArrayType(a.shape[:-1], dtypes.real_dtype(a.dtype), a.weak)]


def _eigh_jvp(primals: list[Array], tangents: list[Array], lower: bool) -> Differentiated:
    vectors, values = results = eigh(*primals, lower=lower)
    projected = product(adjoint(vectors), tangents[0], vectors)
    mixing = _over_gaps(projected, values)
    return results, [product(vectors, mixing), matrices.real_part(diagonal(projected))]


# Gives the eigenvectors as columns, then the eigenvalues in ascending order.
eigh = factorisation("eigh", _eigh_type, jvp=_eigh_jvp)


def _eigvalsh_jvp(primals: list[Array], tangents: list[Array], lower: bool) -> Differentiated:
    vectors, values = eigh(*primals, lower=lower)
    projected = ew.multiply(matrices.conjugated(vectors), product(tangents[0], vectors))
    return [values], [reductions.sum_over(matrices.real_part(projected), (vectors.ndim - 2,))]


# The eigenvalues alone, for eager code. The compiler sees for itself that no vectors are read.
eigvalsh = factorisation(
    "eigvalsh",
    lambda a, lower: _eigh_type(a, lower)[1:],
    expand=lambda a, lower: eigh(a, lower=lower)[1:],
    jvp=_eigvalsh_jvp,
)


def _tridiagonal_type(bands: ArrayType) -> list[ArrayType]:
    batch, size, _ = matrices.check_matrix("eigh_tridiagonal", bands, square=False)
    return [bands.with_shape((*batch, size))]


def _tridiagonal_jvp(primals: list[Array], tangents: list[Array]) -> Differentiated:
    size = primals[0].shape[-2]

    def dense(bands: Array) -> Array:
        middle, beside = (matrices.block(bands, (0, size), (j, j + 1)) for j in range(2))
        rows, columns = matrices.positions(size, size)
        is_above = ew.equal(ew.add(rows, ew.like(rows, 1)), columns)
        above = ew.select(is_above, beside, ew.like(bands, 0))
        return ew.select(ew.equal(rows, columns), middle, ew.add(above, adjoint(above)))

    return _eigvalsh_jvp([dense(primals[0])], [dense(tangents[0])], lower=True)


# Row i of `bands` holds the real entries on and after the diagonal of a symmetric matrix. This
# gives its ascending eigenvalues. Only their derivatives need memory for the whole matrix.
tridiagonal_eigenvalues = factorisation(
    "tridiagonal_eigenvalues", _tridiagonal_type, jvp=_tridiagonal_jvp
)


def _svd_type(a: ArrayType, full_matrices: bool, compute_uv: bool) -> list[ArrayType]:
    batch, rows, columns = matrices.check_matrix("svd", a, square=False)
    rank = min_dim(rows, columns)
    values = ArrayType((*batch, rank), dtypes.real_dtype(a.dtype), a.weak)
    u = a.with_shape((*batch, rows, rows if full_matrices else rank))
    vh = a.with_shape((*batch, columns if full_matrices else rank, columns))
    return [values, u, vh] if compute_uv else [values]


def _svd_jvp(
    primals: list[Array], tangents: list[Array], full_matrices: bool, compute_uv: bool
) -> Differentiated:
    (a,), (a_dot,) = primals, tangents
    rows, columns = a.shape[-2:]
    if full_matrices and compute_uv and rows != columns:
        raise NotImplementedError(
            "The full singular vectors of a rectangular matrix are not unique, so they have no "
            "derivative. Pass full_matrices=False."
        )
    values, u, vh = results = svd(a, full_matrices=False, compute_uv=True)
    v = adjoint(vh)
    projected = product(adjoint(u), a_dot, v)
    values_dot = matrices.real_part(diagonal(projected))
    if not compute_uv:
        return [values], [values_dot]
    u_mixing, v_mixing = _singular_mixing(values, projected)
    u_dot, v_dot = product(u, u_mixing), product(v, v_mixing)
    divisor = as_row(ew.cast(values, a.dtype))
    if rows > columns:
        u_dot = ew.add(u_dot, ew.divide(_outside_span(u, product(a_dot, v)), divisor))
    if columns > rows:
        v_dot = ew.add(v_dot, ew.divide(_outside_span(v, product(adjoint(a_dot), u)), divisor))
    return results, [values_dot, u_dot, adjoint(v_dot)]


def _outside_span(basis: Array, x: Array) -> Array:
    return ew.subtract(x, product(basis, product(adjoint(basis), x)))


def _singular_mixing(values: Array, projected: Array) -> list[Array]:
    """How much of each left, and each right, singular vector is added to the others."""
    # Dividing by sums and by differences, and never by their products, works at any scale.
    hermitian = matrices.hermitian_part(projected)
    skew, sums = ew.subtract(projected, hermitian), ew.add(as_row(values), as_column(values))
    on_diagonal = matrices.on_diagonal(projected)
    stretch = _over_gaps(hermitian, values)
    turn = matrices.divided_where(ew.bit_not(on_diagonal), skew, sums)
    left = ew.add(stretch, turn)
    if projected.type.kind == "c":  # A change of phase may go to either side; U takes it.
        has_phase = ew.bit_and(on_diagonal, ew.not_equal(sums, ew.like(sums, 0)))
        left = ew.add(left, matrices.divided_where(has_phase, skew, as_row(values)))
    return [left, ew.subtract(stretch, turn)]


def starts_with_qr(a: Array | ArrayType, full_matrices: bool, compute_uv: bool) -> bool:
    """Whether an SVD is mostly a QR factorisation, and one that is worth dividing among threads."""
    short, long = sorted(a.shape[-2:])
    is_large = short >= 16 and long >= 2 * short and long * short * short >= 20_000_000
    return is_large and not (full_matrices and compute_uv)


def _svd_expand(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    """The SVD of the triangle. LAPACK takes the same steps, so the vectors have its signs."""
    if not starts_with_qr(a, full_matrices, compute_uv):
        return NotImplemented
    is_tall = a.shape[-2] > a.shape[-1]
    q, r = qr(a if is_tall else adjoint(a), full_matrices=False, pivoting=False)
    values, *vectors = svd(r if is_tall else adjoint(r), full_matrices=False, compute_uv=compute_uv)
    if not vectors:
        return [values]
    u, vh = vectors
    return [values, product(q, u), vh] if is_tall else [values, u, product(vh, adjoint(q))]


# Gives the singular values in descending order, then perhaps U and the adjoint of V.
svd = factorisation("svd", _svd_type, expand=_svd_expand, jvp=_svd_jvp)


def _eig_type(a: ArrayType, left: bool, right: bool, differentiable: bool) -> list[ArrayType]:
    matrices.check_matrix("eig", a)
    vectors = a.with_dtype(dtypes.complex_dtype(a.dtype))
    return [vectors.with_shape(a.shape[:-1]), *[vectors] * (left + right)]


def _eigenvector_tangent(values: Array, vectors: Array, a_dot: Array) -> Array:
    """LAPACK's eigenvectors keep a norm of one, and their largest component stays real."""
    if not a_dot.size:
        return a_dot
    projected = solve(vectors, product(a_dot, vectors))
    free = product(vectors, _over_gaps(projected, values))
    down = vectors.ndim - 2
    growth = ew.real(reductions.sum_over(ew.multiply(ew.conjugate(vectors), free), (down,)))
    largest = reductions.arg_reduce(
        ew.absolute(vectors), axis=down, operation="maximum", dtype=dtypes.I32
    )
    rows = as_column(shape.iota(dtype=dtypes.I32, size=values.shape[-1]))

    def at_largest(x: Array) -> Array:
        picked = ew.select(ew.equal(rows, as_row(largest)), x, ew.like(x, 0))
        return reductions.sum_over(picked, (down,))

    turn = ew.imag(ew.divide(at_largest(free), at_largest(vectors)))
    return ew.subtract(free, ew.multiply(vectors, as_row(ew.make_complex(growth, turn))))


def _eig_jvp(
    primals: list[Array], tangents: list[Array], left: bool, right: bool, differentiable: bool
) -> Differentiated:
    if (left or right) and not differentiable:
        raise NotImplementedError(
            "The eigenvectors of a general matrix have derivatives only if its eigenvalues are "
            "distinct. If they are, call lax.linalg.eig with enable_eigvec_derivs=True."
        )
    values, *vectors = results = eig(*primals, left=left, right=True, differentiable=differentiable)
    a_dot = ew.cast(tangents[0], values.dtype)
    derivatives = [diagonal(solve(vectors[-1], product(a_dot, vectors[-1])))]
    if left:
        derivatives.append(_eigenvector_tangent(ew.conjugate(values), vectors[0], adjoint(a_dot)))
    if right:
        derivatives.append(_eigenvector_tangent(values, vectors[-1], a_dot))
    return results[: len(derivatives)], derivatives


# Gives the eigenvalues, then the left and the right eigenvectors that were asked for.
eig = factorisation("eig", _eig_type, jvp=_eig_jvp)


def _schur_type(a: ArrayType) -> list[ArrayType]:
    matrices.check_matrix("schur", a)
    return [a, a]


schur = factorisation("schur", _schur_type)
