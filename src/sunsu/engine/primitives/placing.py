"""`constrain`: an identity that says where its result belongs."""

from sunsu.engine.base.placement.shardings import NamedSharding, Sharding
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Flags, Primitive, Tangent
from sunsu.engine.core.concrete import placed


def _infer(x: ArrayType, *, sharding: Sharding) -> ArrayType:
    sharding.shard_shape(x.shape)
    return x


def _execute(x: ConcreteArray, *, sharding: Sharding) -> Array:
    return placed(x, sharding)


def _jvp(
    primals: list[Array], tangents: list[Tangent], *, sharding: Sharding
) -> tuple[Array, Array]:
    return constrain(*primals, sharding=sharding), constrain(*tangents, sharding=sharding)


def _batch(size: int, batched: Flags, x: Array, *, sharding: Sharding) -> Array:
    if isinstance(sharding, NamedSharding):
        sharding = sharding.update(spec=(None, *sharding.spec))
    return constrain(x, sharding=sharding)


constrain: Primitive = Primitive(
    "constrain",
    _infer,
    execute=_execute,
    expand=lambda x, sharding: x,
    jvp=_jvp,
    transpose=lambda cotangent, x, sharding: [cotangent],
    batch=_batch,
    places=lambda sharding: [sharding],
)
