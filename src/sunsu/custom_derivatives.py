"""Functions with derivative rules of the user's own."""

from sunsu.engine.custom.closures import closure_convert, custom_gradient
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.custom_vjp import (
    CustomVJPPrimal,
    custom_vjp,
    custom_vjp_primal_tree_values,
)
from sunsu.engine.custom.linear_call import linear_call
from sunsu.engine.custom.rules import SymbolicZero, zero_from_primal
from sunsu.lax.primitives import custom_jvp_call_p, custom_vjp_call_p

__all__ = [
    "CustomVJPPrimal", "SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp",
    "custom_jvp_call_p", "custom_vjp", "custom_vjp_call_p", "custom_vjp_primal_tree_values",
    "linear_call", "zero_from_primal",
]  # fmt: skip
