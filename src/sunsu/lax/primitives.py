"""The `*_p` objects, by which code that walks a `make_jaxpr` result recognises its equations.

Only primitives that Sunsu has in the same form are here. For example `x > y` is recorded as
`lt_p` on swapped operands, so there is no `gt_p` to wait for in vain.
"""

from typing import Any, NoReturn

from sunsu.engine.control.call import call
from sunsu.engine.control.cond import cond_primitive
from sunsu.engine.control.scan_rules import scan_primitive
from sunsu.engine.control.while_loop import while_primitive
from sunsu.engine.core import Primitive
from sunsu.engine.custom.custom_jvp import custom_jvp_call
from sunsu.engine.custom.custom_vjp import custom_vjp_call
from sunsu.engine.primitives import (
    cumulative,
    elementwise,
    products,
    reductions,
    shape,
    sorting,
    special,
    transcendental,
)
from sunsu.engine.transforms.jaxpr import JaxprPrimitive, view_of


class _Inlined(JaxprPrimitive):
    def bind(self, *args: Any, **params: Any) -> NoReturn:
        raise NotImplementedError(f"Sunsu inlines calls, so there is no {self.name} to bind.")


def _all() -> list[JaxprPrimitive]:
    families = elementwise, transcendental, special, shape
    cores = [each for family in families for each in vars(family).values()]
    cores += [products.dot, sorting.top_k, custom_jvp_call, custom_vjp_call]
    cores += [cond_primitive, scan_primitive, while_primitive]
    found = [view_of(each) for each in cores if isinstance(each, Primitive)]
    for operation in ("add", "multiply", "maximum", "minimum"):
        found += [view_of(each, operation) for each in (reductions.reduce, cumulative.cumulative)]
    found += [view_of(reductions.reduce, f"bit_{name}") for name in ("and", "or", "xor")]
    # A walker that descends into these finds their equations in the outer program instead.
    return found + [_Inlined(name, call) for name in ("call", "closed_call", "jit")]


_BY_NAME = {f"{each.name}_p": each for each in _all() if each.name != "iota"}
__all__ = sorted(_BY_NAME)
globals().update(_BY_NAME)
