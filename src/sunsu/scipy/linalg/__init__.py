"""Linear algebra, as in `jax.scipy.linalg`.

SciPy's `overwrite_*`, `check_finite` and workspace arguments are accepted and have no effect:
arrays are immutable, and values that are not finite give NaN.
"""

from sunsu.scipy.linalg.exponential import expm, expm_frechet
from sunsu.scipy.linalg.factors import (
    cho_factor,
    cholesky,
    det,
    eigh,
    eigh_tridiagonal,
    hessenberg,
    lu,
    lu_factor,
    qr,
    qr_multiply,
    rsf2csf,
    schur,
    svd,
)
from sunsu.scipy.linalg.functions import funm, sqrtm
from sunsu.scipy.linalg.polar_factors import polar
from sunsu.scipy.linalg.solving import (
    cho_solve,
    inv,
    lu_solve,
    solve,
    solve_sylvester,
    solve_triangular,
)
from sunsu.scipy.linalg.structured import (
    block_diag,
    circulant,
    companion,
    convolution_matrix,
    dft,
    fiedler,
    fiedler_companion,
    hadamard,
    hankel,
    helmert,
    hilbert,
    invhilbert,
    invpascal,
    leslie,
    pascal,
    toeplitz,
)

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "companion",
    "convolution_matrix", "det", "dft", "eigh", "eigh_tridiagonal", "expm", "expm_frechet",
    "fiedler", "fiedler_companion", "funm", "hadamard", "hankel", "helmert", "hessenberg",
    "hilbert", "inv", "invhilbert", "invpascal", "leslie", "lu", "lu_factor", "lu_solve", "pascal",
    "polar", "qr", "qr_multiply", "rsf2csf", "schur", "solve", "solve_sylvester",
    "solve_triangular", "sqrtm", "svd", "toeplitz",
]  # fmt: skip
