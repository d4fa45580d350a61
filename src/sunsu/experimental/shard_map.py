"""`shard_map` under its earlier name and signature."""

from typing import Any

from sunsu.engine.spmd import shard_map as current


def shard_map(f: Any, mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """`sunsu.shard_map`, with `check_vma` called `check_rep`."""
    return current.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep
    )
