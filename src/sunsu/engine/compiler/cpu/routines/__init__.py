"""Hand-scheduled code for the primitives that are no plain nest of loops.

A module registers its lowering rules when it is imported, which is when a program first needs one.
"""

import functools
import importlib
from collections.abc import Callable

_PRIMITIVES = {
    ".checks": "call_if",
    ".cumulative": "cumulative",
    ".fourier": "fft",
    ".linalg.methods": """
        cholesky triangular_solve lu pivots_to_permutation tridiagonal_solve reflectors
        householder_product hessenberg tridiagonal eigh tridiagonal_eigenvalues svd eig schur
        singular_cofactors lower_product
    """,
    ".sort": "sort",
    ".special": "precise_hypergeometric scipy_special",
    ".top_k": "top_k",
    # These are plain loops, but many programs do without them too.
    "...blocks.lowering": "blocks across_lanes numbering",
    "...lowering.control": "scan while cond",
    "...lowering.indexing": "gather scatter overlap_add",
    "...lowering.products": "dot",
    "...lowering.sparse": "sparse_product sampled_product",
}
_MODULES = {name: module for module, names in _PRIMITIVES.items() for name in names.split()}
_load = functools.cache(importlib.import_module)

# For the primitives of the layers above, by name: what loads the module that has the rule.
loaders: dict[str, Callable[[], None]] = {}


def load_rule(primitive: str) -> None:
    """Make sure that the rule of this primitive is registered."""
    if primitive in _MODULES:
        _load(_MODULES[primitive], __name__)
    elif primitive in loaders:
        loaders[primitive]()
