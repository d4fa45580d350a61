"""`constrain`: an identity that says where its result belongs."""

from sunsu.engine.base.placement.shardings import NamedSharding, Sharding
from sunsu.engine.core import Array, ArrayType, Flags, Primitive
from sunsu.engine.core.concrete import placed
from sunsu.engine.primitives.shape import linear


def _infer(x: ArrayType, *, sharding: Sharding) -> ArrayType:
    sharding.shard_shape(x.shape)
    return x


def _batch(size: int, batched: Flags, x: Array, *, sharding: Sharding) -> Array:
    if isinstance(sharding, NamedSharding):
        sharding = sharding.update(spec=(None, *sharding.spec))
    return constrain(x, sharding=sharding)


constrain: Primitive = linear(
    "constrain",
    infer=_infer,
    execute=placed,
    expand=lambda x, sharding: x,
    transpose=lambda cotangent, x, sharding: [cotangent],
    batch=_batch,
    places=lambda sharding: [sharding],
)
