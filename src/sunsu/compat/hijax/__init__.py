"""`jax.experimental.hijax`: types that are made of arrays, and operations on their values.

JAX keeps such a value whole while it traces, and lowers it to arrays before it compiles. Here it is
lowered wherever it enters a transformation and raised again inside, which is what a pytree node is.
An operation is its `expand` method, with its own rules as custom ones.
"""

from sunsu.compat.dialect.accumulators import GradAccum, NullAccum, RefAccum, ValAccum
from sunsu.compat.dialect.ad import Zero, instantiate_zeros, is_undefined_primal
from sunsu.compat.dialect.core import AbstractValue, ShapedArray, control_flow_allowed_effects
from sunsu.compat.hijax.derived import (
    bdims_at_front,
    jvp_from_lin,
    linearize_from_jvp,
    unmap_avals,
    vjp_from_jvp,
    vjp_from_lin,
    vmap_rule,
)
from sunsu.compat.hijax.operations import HiPrim
from sunsu.compat.hijax.types import (
    HiPspec,
    HiType,
    MappingSpec,
    aval_method,
    aval_property,
    register_hitype,
)
from sunsu.engine.core.references import AbstractRef
from sunsu.engine.references.cells import View as TransformedRef

VJPHiPrimitive = HiPrim  # Its name until JAX 0.11.1.

__all__ = [
    "AbstractRef", "AbstractValue", "GradAccum", "HiPrim", "HiPspec", "HiType", "MappingSpec",
    "NullAccum", "RefAccum", "ShapedArray", "TransformedRef", "VJPHiPrimitive", "ValAccum", "Zero",
    "aval_method", "aval_property", "bdims_at_front", "control_flow_allowed_effects",
    "instantiate_zeros", "is_undefined_primal", "jvp_from_lin", "linearize_from_jvp",
    "register_hitype", "unmap_avals", "vjp_from_jvp", "vjp_from_lin", "vmap_rule",
]  # fmt: skip
