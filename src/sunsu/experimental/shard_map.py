"""`shard_map` under its earlier name and signature."""

from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.core import PyTree
from sunsu.engine.spmd import shard_map as current
from sunsu.engine.transforms.functions import Function


def shard_map(
    f: Function, mesh: Mesh, in_specs: PyTree, out_specs: PyTree, check_rep: bool = True
) -> Function:
    """`sunsu.shard_map`, with `check_vma` called `check_rep`."""
    return current.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep
    )
