"""JAX's vocabulary: the `*_p` objects, and programs that are written in them.

Our equations are not JAX's, so one table translates, and is read in both directions:

- Down: `some_p.bind(*operands, **params)` calls the `lax` function.
- Up: each of our equations is shown as one of JAX's, after a few that prepare its operands.

`vocabulary` has the mechanism. `arrays`, `indexing`, `algebra` and `control` have the rows, and
`jaxprs` shows a whole program. The engine computes without any of this.
"""

from sunsu.lax.primitives import algebra, arrays, control, indexing  # noqa: F401  They fill the table.
from sunsu.lax.primitives.vocabulary import BUILT_IN, Primitive

__all__ = sorted(BUILT_IN)


def __getattr__(name: str) -> Primitive:
    if name not in BUILT_IN:
        raise AttributeError(f"module 'sunsu.lax' has no attribute {name!r}")
    return BUILT_IN[name]


def __dir__() -> list[str]:
    return __all__
