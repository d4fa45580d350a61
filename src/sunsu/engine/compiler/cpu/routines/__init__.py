"""Hand-scheduled code for the primitives that are no plain nest of loops.

A module registers its lowering rules when it is imported, which is when a program first needs one.
"""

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
    "...lowering.sparse": "sparse_product sampled_product",
    ".special": "precise_hypergeometric scipy_special",
    ".top_k": "top_k",
}
_MODULES = {name: module for module, names in _PRIMITIVES.items() for name in names.split()}

# For the primitives of the layers above, by name: what loads the module that has the rule.
loaders: dict[str, Callable[[], None]] = {}


def load_rule(primitive: str) -> None:
    """Make sure that the rule of this primitive is registered, if it is a routine's."""
    if primitive in _MODULES:
        importlib.import_module(_MODULES[primitive], __name__)
    elif primitive in loaders:
        loaders[primitive]()
