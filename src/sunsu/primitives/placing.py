"""`constrain`: an identity that says where its result belongs."""

from collections.abc import Sequence
from typing import Any

from sunsu.core import Array, ArrayType, ConcreteArray, Primitive
from sunsu.core.concrete import placed
from sunsu.placement.shardings import Sharding


def _infer(x: ArrayType, *, sharding: Sharding) -> ArrayType:
    sharding.shard_shape(x.shape)
    return x


def _execute(x: ConcreteArray, *, sharding: Sharding) -> Array:
    return placed(x, sharding)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, sharding: Sharding) -> Any:
    return constrain(*primals, sharding=sharding), constrain(*tangents, sharding=sharding)


constrain: Primitive = Primitive(
    "constrain",
    _infer,
    execute=_execute,
    expand=lambda x, sharding: x,
    jvp=_jvp,
    transpose=lambda cotangent, x, sharding: [cotangent],
    batch=lambda size, batched, x, sharding: x,
    places=lambda sharding: [sharding],
)
