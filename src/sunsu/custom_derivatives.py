"""Functions with derivative rules of the user's own."""

from sunsu.engine.custom.closures import closure_convert, custom_gradient
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.custom_vjp import (
    CustomVJPPrimal,
    custom_vjp,
    custom_vjp_primal_tree_values,
)
from sunsu.engine.custom.linear_call import linear_call
from sunsu.engine.custom.optional_residuals import forward_rule
from sunsu.engine.custom.rules import SymbolicZero, zero_from_primal
from sunsu.lax.primitives import custom_jvp_call_p, custom_vjp_call_p
from sunsu.lax.primitives.vocabulary import as_it_is

__all__ = [
    "CustomVJPPrimal", "SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp",
    "custom_jvp_call_p", "custom_vjp", "custom_vjp_call_p", "custom_vjp_primal_tree_values",
    "linear_call", "remat_opt_p", "zero_from_primal",
]  # fmt: skip

remat_opt_p = as_it_is(forward_rule)  # What `defvjp(optimize_remat=True)` leaves in a program.
