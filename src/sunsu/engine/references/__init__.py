"""Mutable references, which become ordinary data before any transformation sees them.

A `Ref` is a Python object that holds an array, traced or not (`cells.py`). A function that is
staged records a `load` or a `store` of the whole array when it touches one from outside. Whoever
applies that program discharges them: the array goes in as an operand and comes back as a result
(`discharge.py`, `jitted.py`). So derivatives, batching and the compiler need no rules for
references, and a write is in place for the same reasons that the update of a carry is.
`patches.py` says which writes may then go straight to the reference's own memory.

The layers below reach these names through `library.references`.
"""

from sunsu.engine.references.custom import apply_holding, run_late
from sunsu.engine.references.derivatives import accumulating, jvp_lending, vjp_lending
from sunsu.engine.references.discharge import Staging, discharge
from sunsu.engine.references.jitted import (
    call_compiled,
    call_jitted,
    entry_for,
    on_arrays,
    run,
    writer_for,
)
from sunsu.engine.references.lending import (
    leaving_vmap,
    pinned,
    scan_lending,
    shard_map_lending,
    vmap_lending,
)

__all__ = [
    "Staging", "accumulating", "apply_holding", "call_compiled", "call_jitted", "discharge",
    "entry_for", "jvp_lending", "leaving_vmap", "on_arrays", "pinned", "run", "run_late",
    "scan_lending", "shard_map_lending", "vjp_lending", "vmap_lending", "writer_for",
]  # fmt: skip
