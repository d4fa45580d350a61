"""The functions of `sunsu.optim.tree` under Optax's older names, which begin with `tree_`."""

from sunsu.optim import tree
from sunsu.optim.tree import NamedTupleKey

_RENAMED = {f"tree_{name}": getattr(tree, name) for name in tree.__all__}
globals().update(_RENAMED)

__all__ = ["NamedTupleKey"]
__all__.extend(_RENAMED)
