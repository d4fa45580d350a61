"""`constrain`: an identity that says where its result belongs."""

from sunsu.engine.base.placement.shardings import NamedSharding, Sharding
from sunsu.engine.core import Array, ArrayType, Flags, Primitive, Tangent
from sunsu.engine.core.concrete import placed


def _infer(x: ArrayType, *, sharding: Sharding) -> ArrayType:
    sharding.shard_shape(x.shape)
    return x.on(sharding)


def _batch(size: int, batched: Flags, x: Array, *, sharding: Sharding) -> Array:
    if isinstance(sharding, NamedSharding):
        free = [name for name in x.type.division[0] if name in sharding.replicated_axes]
        sharding = sharding.update(spec=(free, *sharding.spec))
    return constrain(x, sharding=sharding)


def _jvp(primals: list[Array], tangents: list[Tangent], **params: Sharding) -> tuple[Array, Array]:
    return constrain(*primals, **params), constrain(*tangents, **params)


constrain: Primitive = Primitive(
    "constrain",
    infer=_infer,
    jvp=_jvp,
    execute=placed,
    expand=lambda x, sharding: x,
    transpose=lambda cotangent, x, sharding: [cotangent],
    batch=_batch,
    places=lambda sharding: [sharding],
)


def divided_like(x: Array, model: ArrayType) -> Array:
    """`x`, cut by the Explicit mesh axes as `model` is, if the two have one shape."""
    have, wanted = x.type.divided, model.divided
    if have == wanted or x.shape != model.shape or x.type.kind == "0":
        return x
    return constrain(x, sharding=wanted or (have and have.replicated))
