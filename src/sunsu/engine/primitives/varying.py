"""Named axes, and `vary`, the cast that lets a value differ from device to device.

Inside `shard_map`, a type lists the mesh axes over which its value may differ. A value that is the
same everywhere may stand wherever a varying one can, so most casts are never written down. They
show in derivatives: a cotangent is summed over the axes that its primal does not vary over.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ArrayType, Primitive, current, user_source
from sunsu.engine.core.program import Atom, Equation, Program, Var
from sunsu.engine.core.rules import BatchAxis, Tangent

Names: TypeAlias = frozenset[Hashable]
Value = TypeVar("Value", bound=ArrayLike)


class NamedAxis(NamedTuple):
    """An axis that collectives can name. It is `tracked` if types say what varies over it."""

    name: Hashable
    size: int
    tracked: bool = False


def named_axes() -> tuple[NamedAxis | BatchAxis, ...]:
    """The enclosing mapped axes that a function can ask about by name, innermost first."""
    axes, trace = [], current.trace
    while trace.parent is not trace:
        axis = getattr(trace, "axis", None)
        if axis is not None and axis.name is not None:
            axes.append(axis)
        trace = trace.parent
    return tuple(axes)


def device_axes() -> dict[Hashable, NamedAxis]:
    """The axes that the enclosing `shard_map`s and `pmap`s map over, by name."""
    return {axis.name: axis for axis in reversed(named_axes()) if isinstance(axis, NamedAxis)}


def find_axis(name: Hashable) -> NamedAxis:
    """The innermost axis of this name."""
    axes = named_axes()
    for axis in axes:
        if axis.name == name:
            return axis if isinstance(axis, NamedAxis) else NamedAxis(name, axis.size)
    raise NameError(
        f"{user_source()}: Found an unbound axis name: {name}. The names bound here are "
        f"{[axis.name for axis in axes]}. Call this inside a shard_map whose mesh has that axis, "
        f"or inside pmap or vmap with axis_name={name!r}."
    )


def _vary_type(x: ArrayType, *, axes: Names) -> ArrayType:
    return x.with_varying(x.varying | axes)


def _vary_jvp(primals: list[Array], tangents: list[Tangent], *, axes: Names) -> tuple[Array, Array]:
    return vary(*primals, axes=axes), vary(*tangents, axes=axes)


vary: Primitive = Primitive(
    "vary",
    _vary_type,
    execute=lambda x, axes: x,
    expand=lambda x, axes: x,
    jvp=_vary_jvp,
    transpose=lambda cotangent, x, axes: [cotangent],
    batch=lambda size, batched, x, axes: vary(x, axes=axes),
)


def varying_over(x: Array, axes: Names) -> Array:
    """`x`, with a type that varies over `axes` at least."""
    return x if axes <= x.type.varying else vary(x, axes=axes - x.type.varying)


@core.memoised
def all_varying(program: Program, axes: Names) -> Program:
    """`program` with every variable varying over `axes`.

    A branch that only some devices take must be typed so. Its transpose would otherwise sum
    cotangents over devices that are elsewhere.
    """
    renamed: dict[Atom, Var] = {}

    def bind(variables: Sequence[Var]) -> list[Var]:
        fresh = [Var(var.type.with_varying(var.type.varying | axes)) for var in variables]
        renamed.update(zip(variables, fresh))
        return fresh

    def use(atoms: Sequence[Atom]) -> list[Atom]:
        return [renamed.get(atom, atom) for atom in atoms]

    inputs, equations = bind(program.inputs), []
    for each in program.equations:
        params = core.map_programs(lambda inner: all_varying(inner, axes), each.params)
        equations.append(
            Equation(each.primitive, use(each.inputs), bind(each.outputs), params, each.source)
        )
    return Program(inputs, equations, use(program.outputs))


def varying_axes(values: Iterable[object]) -> Names:
    """The axes over which any array among `values` varies."""
    return frozenset().union(*(x.type.varying for x in values if isinstance(x, Array)))


def varying_as_results(
    values: Sequence[Array], results: Callable[[Sequence[Array]], Iterable[ArrayType]]
) -> list[Array]:
    """`values`, each varying as its result does. `results` is only called inside `shard_map`.

    A solver needs this of the point at which it differentiates a function that closes over varying
    data. At a point that the devices share, the derivative would be their total.
    """
    values = list(values)
    while any(axis.tracked for axis in device_axes().values()):
        widened = [varying_over(x, each.varying) for x, each in zip(values, results(values))]
        if all(new is old for new, old in zip(widened, values)):
            break
        values = widened
    return values


def varying_alike(values: Sequence[Value]) -> list[Value | Array]:
    """`values`, all varying over whatever any of them does."""
    axes = varying_axes(values)
    return [varying_over(core.as_array(x), axes) for x in values] if axes else list(values)
