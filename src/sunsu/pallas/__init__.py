"""Pallas: kernels that read and write blocks of arrays through references, over a grid.

A kernel is traced once and becomes the body of a compiled loop, with or without `interpret=True`.
The dialects for GPUs and TPUs are not here.
"""

import typing as _typing

from sunsu import lax as _lax
from sunsu.numpy.indexing import Slice, ds
from sunsu.pallas.grids import num_programs, pallas_call, program_id
from sunsu.pallas.helpers import (
    align_to,
    broadcast_to,
    cdiv,
    debug_check,
    debug_print,
    dot,
    empty,
    empty_like,
    empty_ref_like,
    estimate_cost,
    loop,
    multiple_of,
    next_power_of_2,
    pad_ref,
    reciprocal,
    run_scoped,
    run_state,
    strides_from_shape,
    when,
    with_scoped,
)
from sunsu.pallas.specs import (
    ANY,
    BlockDim,
    Blocked,
    BlockSpec,
    Buffered,
    CostEstimate,
    Element,
    GridSpec,
    MemoryRef,
    MemorySpace,
    Squeezed,
    no_block_spec,
    squeezed,
)

dslice = ds

__all__ = [
    "ANY", "BlockDim", "BlockSpec", "Blocked", "Buffered", "CostEstimate", "Element", "GridSpec",
    "MemoryRef", "MemorySpace", "Slice", "Squeezed", "align_to", "broadcast_to", "cdiv",
    "debug_check", "debug_print", "dot", "ds", "dslice", "empty", "empty_like", "empty_ref_like",
    "estimate_cost", "loop", "multiple_of", "next_power_of_2", "no_block_spec", "num_programs",
    "pad_ref", "pallas_call", "program_id", "reciprocal", "run_scoped", "run_state", "squeezed",
    "strides_from_shape", "when", "with_scoped",
]  # fmt: skip

if not _typing.TYPE_CHECKING:  # It must not see `__getattr__`, or it would accept any misspelling.

    def __getattr__(name: str) -> object:
        if name != "pallas_call_p":  # JAX's primitives take long to import.
            raise AttributeError(f"module 'sunsu.pallas' has no attribute {name!r}")
        return _lax.pallas_call_p
