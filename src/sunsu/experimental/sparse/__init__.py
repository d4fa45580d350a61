"""Sparse arrays, whose cost follows the number of stored elements.

They are pytrees of ordinary arrays, and their operations are written in ordinary primitives, so
every transformation works on them. Only products have primitives of their own.
"""

from sunsu.experimental.sparse import linalg
from sunsu.experimental.sparse.ad import grad, jacfwd, jacobian, jacrev, value_and_grad
from sunsu.experimental.sparse.arithmetic import (
    bcoo_multiply_dense,
    bcoo_multiply_sparse,
    bcoo_reduce_sum,
)
from sunsu.experimental.sparse.base import (
    CuSparseEfficiencyWarning,
    JAXSparse,
    SparseEfficiencyError,
    SparseEfficiencyWarning,
)
from sunsu.experimental.sparse.bcoo import BCOO, bcoo_extract, bcoo_fromdense, bcoo_todense
from sunsu.experimental.sparse.bcsr import (
    BCSR,
    bcsr_broadcast_in_dim,
    bcsr_concatenate,
    bcsr_extract,
    bcsr_fromdense,
    bcsr_sum_duplicates,
    bcsr_todense,
)
from sunsu.experimental.sparse.creation import empty, eye, random_bcoo
from sunsu.experimental.sparse.layouts import bcoo_update_layout
from sunsu.experimental.sparse.matrices import (
    COO,
    CSC,
    CSR,
    coo_fromdense,
    coo_matmat,
    coo_matvec,
    coo_todense,
    csr_fromdense,
    csr_matmat,
    csr_matvec,
    csr_todense,
)
from sunsu.experimental.sparse.ordering import bcoo_sort_indices, bcoo_sum_duplicates
from sunsu.experimental.sparse.products import (
    bcoo_dot_general,
    bcoo_dot_general_sampled,
    bcsr_dot_general,
)
from sunsu.experimental.sparse.shapes import (
    bcoo_broadcast_in_dim,
    bcoo_concatenate,
    bcoo_reshape,
    bcoo_rev,
    bcoo_squeeze,
    bcoo_transpose,
)
from sunsu.experimental.sparse.slicing import bcoo_dynamic_slice, bcoo_slice
from sunsu.experimental.sparse.transform import (
    bcoo_conv_general_dilated,
    bcoo_gather,
    sparsify,
    todense,
)

__all__ = [
    "BCOO", "BCSR", "COO", "CSC", "CSR", "CuSparseEfficiencyWarning", "JAXSparse",
    "SparseEfficiencyError", "SparseEfficiencyWarning", "bcoo_broadcast_in_dim", "bcoo_concatenate",
    "bcoo_conv_general_dilated", "bcoo_dot_general", "bcoo_dot_general_sampled",
    "bcoo_dynamic_slice", "bcoo_extract", "bcoo_fromdense", "bcoo_gather", "bcoo_multiply_dense",
    "bcoo_multiply_sparse", "bcoo_reduce_sum", "bcoo_reshape", "bcoo_rev", "bcoo_slice",
    "bcoo_sort_indices", "bcoo_squeeze", "bcoo_sum_duplicates", "bcoo_todense", "bcoo_transpose",
    "bcoo_update_layout", "bcsr_broadcast_in_dim", "bcsr_concatenate", "bcsr_dot_general",
    "bcsr_extract", "bcsr_fromdense", "bcsr_sum_duplicates", "bcsr_todense", "coo_fromdense",
    "coo_matmat", "coo_matvec", "coo_todense", "csr_fromdense", "csr_matmat", "csr_matvec",
    "csr_todense", "empty", "eye", "grad", "jacfwd", "jacobian", "jacrev", "linalg", "random_bcoo",
    "sparsify", "todense", "value_and_grad",
]  # fmt: skip
