"""Functions with derivative rules of the user's own."""

from sunsu.control.closures import closure_convert, custom_gradient
from sunsu.control.custom import SymbolicZero, zero_from_primal
from sunsu.control.custom_jvp import custom_jvp
from sunsu.control.custom_jvp import custom_jvp_call as custom_jvp_call_p
from sunsu.control.custom_vjp import CustomVJPPrimal, custom_vjp, custom_vjp_primal_tree_values
from sunsu.control.custom_vjp import custom_vjp_call as custom_vjp_call_p

__all__ = [
    "CustomVJPPrimal", "SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp",
    "custom_jvp_call_p", "custom_vjp", "custom_vjp_call_p", "custom_vjp_primal_tree_values",
    "zero_from_primal",
]  # fmt: skip
