"""`pmap`: the per-device map over one axis, with the interface of `vmap`, and compiled."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from sunsu.engine.base.placement import devices as device_lists
from sunsu.engine.base.placement.devices import Device, job
from sunsu.engine.base.placement.mesh import AbstractMesh, Mesh
from sunsu.engine.base.placement.shardings import Division
from sunsu.engine.base.settings import check_platform
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves
from sunsu.engine.core import Array, as_array, user_source
from sunsu.engine.dispatch import jit
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.varying import named_axes
from sunsu.engine.spmd.shard_map import empty_map, is_on_a_device, run_blocks, stage_blocks
from sunsu.engine.transforms.functions import argument_names, check_callable, flatten_result, wraps


def _flat_axes(axes: Any, tree: Any, option: str) -> list[Any]:
    try:
        return list(broadcast_prefix(axes, tree, lambda each: each is None))
    except ValueError as error:
        raise ValueError(
            f"{user_source()}: pmap's {option} must be a prefix of the pytree that it describes. "
            f"{error}"
        ) from None


def _position(axis: int | None, ndim: int, name: Callable[[], str]) -> int | None:
    if axis is not None and not -ndim <= axis < ndim:
        raise ValueError(
            f"{user_source()}: pmap was asked to map {name()} along axis {axis}, but its rank is "
            f"only {ndim}."
        )
    return None if axis is None else axis % ndim


def _common_size(sizes: dict[int, int], axis_size: Any, names: Callable[[], list[str]]) -> int:
    found = set(sizes.values())
    if len(found) > 1:
        listed = ", ".join(f"{names()[number]} has {size}" for number, size in sizes.items())
        raise ValueError(f"{user_source()}: pmap got inconsistent sizes to map over: {listed}.")
    if not found and axis_size is None:
        raise ValueError(
            f"{user_source()}: pmap requires at least one argument with a mapped axis."
        )
    return found.pop() if found else axis_size // device_lists.process_count()


def _mesh(size: int, name: Hashable, devices: Sequence[Device] | None) -> Any:
    if is_on_a_device():
        return AbstractMesh((size,), (name,))
    available = device_lists.devices() if devices is None else list(devices)
    local = sum(device.process_index == job.process_index for device in available)
    if not 0 < size <= local or (devices is not None and size != local):
        raise ValueError(
            f"{user_source()}: pmap maps over an axis of size {size}, but it has {local} local "
            "devices to run on. The setting jax_num_cpu_devices says how many there are."
        )
    if devices is None:
        available = [device for device in available if device.local_hardware_id < size]
    return Mesh(available, (name,))


def _division(name: Hashable, axis: int | None, ndim: int) -> Division:
    return tuple((name,) if position == axis else () for position in range(ndim))


def _apply(
    function: Any, args: Any, kwargs: Any, in_axes: Any, out_axes: Any, options: dict[str, Any]
) -> Any:
    leaves, tree = tree_flatten((args, kwargs))
    arrays = list(map(as_array, leaves))

    def names() -> list[str]:
        return argument_names(function, tree)

    axes = _flat_axes(in_axes, args, "in_axes") + [0] * len(tree_leaves(kwargs))
    axes = [
        _position(axis, x.ndim, lambda n=number: f"the argument {names()[n]}")  # type: ignore[misc]
        for number, (axis, x) in enumerate(zip(axes, arrays))
    ]
    sizes = {n: x.shape[axis] for n, (x, axis) in enumerate(zip(arrays, axes)) if axis is not None}
    name = options["axis_name"]
    if name is None:
        name = f"_pmap{len(named_axes())}"
    mesh = _mesh(_common_size(sizes, options["axis_size"], names), name, options["devices"])
    placed: list[int | None] = []

    def on_blocks(*args: Any, **kwargs: Any) -> Any:
        blocks: Iterable[Any] = zip(tree_leaves((args, kwargs)), axes)
        blocks = (x if axis is None else _only_slice(x, axis) for x, axis in blocks)
        args, kwargs = tree.unflatten(blocks)
        result = function(*args, **kwargs)
        results, out_tree = flatten_result(function, result)
        for x, axis in zip(results, _flat_axes(out_axes, result, "out_axes")):
            placed.append(_position(axis, x.ndim + 1, lambda: "a result"))
        pairs = zip(results, placed)
        return out_tree.unflatten(x if a is None else shape.expand_dims(x, [a]) for x, a in pairs)

    # As in JAX, each process passes and gets the slices of its own devices.
    mapping = empty_map(mesh, [name], tracked=False)._replace(local=mesh.is_multi_process)
    divisions = [_division(name, axis, x.ndim) for x, axis in zip(arrays, axes)]
    body = wraps(function, on_blocks)
    mapping, traced = stage_blocks(body, mapping, tree, arrays, divisions, "pmap")
    outputs = (_division(name, axis, x.ndim) for x, axis in zip(traced.program.outputs, placed))
    return run_blocks(mapping._replace(outputs=tuple(outputs)), traced, arrays)


def _only_slice(block: Array, axis: int) -> Array:
    found: Array = shape.squeeze(block, [axis])
    return key_guard.indexed(block, 0, found) if axis == 0 else found


def _numbers(numbers: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers if isinstance(numbers, Iterable) else [numbers]))


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """A compiled function that applies `fun` to each slice of its arguments on its own device.

    Args:
        axis_name: what collectives call the axis. It spans all processes.
        in_axes, out_axes: as for `vmap`. A result whose axis is None is that of the first device.
        static_broadcasted_argnums, donate_argnums: as `jit`'s static and donated arguments.
        devices: the devices to use, by default the first ones of each process.
    """
    check_callable(fun, "pmap")
    check_platform("backend", backend)
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(type(axis) is int for axis in tree_leaves(axes)):
            raise TypeError(f"pmap {option} must hold only ints and None, but got {axes!r}.")
    static = _numbers(static_broadcasted_argnums)
    options = {"axis_name": axis_name, "devices": devices, "axis_size": axis_size}

    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        if not static:
            return _apply(fun, args, kwargs, axes, out_axes, options)
        if not all(-len(args) <= number < len(args) for number in static):
            raise ValueError(f"pmap's static arguments {static} must be passed by position.")
        fixed = {number % len(args): args[number] for number in static}

        def with_static(*args: Any, **kwargs: Any) -> Any:
            return fun(*(fixed.get(*each) for each in enumerate(args)), **kwargs)

        traced = tuple(None if position in fixed else arg for position, arg in enumerate(args))
        if isinstance(axes, tuple):  # Static arguments need no entry, and theirs is not read.
            axes += (None,) * sum(position >= len(axes) for position in fixed)
            axes = tuple(None if position in fixed else each for position, each in enumerate(axes))
        return _apply(wraps(fun, with_static), traced, kwargs, axes, out_axes, options)

    return jit(wraps(fun, mapped), static_argnums=static, donate_argnums=_numbers(donate_argnums))
