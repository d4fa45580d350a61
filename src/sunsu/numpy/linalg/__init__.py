"""Linear algebra on stacks of matrices, as in `jax.numpy.linalg`."""

from sunsu.numpy import matrix_transpose, vecdot
from sunsu.numpy.linalg.determinants import SlogdetResult, det, slogdet
from sunsu.numpy.linalg.factors import (
    EighResult,
    EigResult,
    QRResult,
    SVDResult,
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from sunsu.numpy.linalg.norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from sunsu.numpy.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    multi_dot,
    outer,
    tensordot,
    trace,
)
from sunsu.numpy.linalg.solving import inv, lstsq, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "EigResult", "EighResult", "QRResult", "SVDResult", "SlogdetResult", "cholesky", "cond",
    "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer",
    "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve",
    "trace", "vecdot", "vector_norm",
]  # fmt: skip
