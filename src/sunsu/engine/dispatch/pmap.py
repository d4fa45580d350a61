"""`pmap`: the per-device map over one axis, with the interface of `vmap`, and compiled."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from sunsu.engine.base.placement import devices as device_lists
from sunsu.engine.base.placement.devices import Device, job
from sunsu.engine.base.placement.mesh import AbstractMesh, Mesh
from sunsu.engine.base.placement.shardings import Division
from sunsu.engine.base.settings import check_platform
from sunsu.engine.base.trees import tree_flatten, tree_leaves
from sunsu.engine.core import Array, PyTree, as_array, user_source
from sunsu.engine.dispatch import PjitFunction, jit
from sunsu.engine.dispatch.options import Numbers, listed_numbers
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.varying import device_axes, named_axes
from sunsu.engine.spmd.shard_map import empty_map, flat_option, run_blocks, stage_blocks
from sunsu.engine.transforms.functions import (
    Function,
    argument_names,
    check_callable,
    flatten_result,
    wraps,
)


class _Options(NamedTuple):
    axis_name: Hashable
    in_axes: PyTree
    out_axes: PyTree
    devices: Sequence[Device] | None
    axis_size: int | None


def _position(axis: int | None, ndim: int, name: Callable[[], str]) -> int | None:
    if axis is not None and not -ndim <= axis < ndim:
        raise ValueError(
            f"{user_source()}: pmap was asked to map {name()} along axis {axis}, but its rank is "
            f"only {ndim}."
        )
    return None if axis is None else axis % ndim


def _common_size(sizes: dict[int, int], axis_size: int | None, name: Callable[[int], str]) -> int:
    found = set(sizes.values())
    if len(found) > 1:
        listed = ", ".join(f"{name(number)} has {size}" for number, size in sizes.items())
        raise ValueError(f"{user_source()}: pmap got inconsistent sizes to map over: {listed}.")
    if found:
        return found.pop()
    if axis_size is None:
        raise ValueError(
            f"{user_source()}: pmap requires at least one argument with a mapped axis."
        )
    return axis_size // device_lists.process_count()


def _mesh(size: int, name: Hashable, devices: Sequence[Device] | None) -> Mesh | AbstractMesh:
    if device_axes():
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


def _apply(function: Function, args: PyTree, kwargs: PyTree, options: _Options) -> PyTree:
    leaves, tree = tree_flatten((args, kwargs))
    arrays = list(map(as_array, leaves))

    def argument(number: int) -> str:
        return f"the argument {argument_names(function, tree)[number]}"

    axes = flat_option(options.in_axes, args, "pmap's in_axes") + [0] * len(tree_leaves(kwargs))
    axes = [
        _position(axis, x.ndim, functools.partial(argument, number))
        for number, (axis, x) in enumerate(zip(axes, arrays))
    ]
    sizes = {n: x.shape[axis] for n, (x, axis) in enumerate(zip(arrays, axes)) if axis is not None}
    name = f"_pmap{len(named_axes())}" if options.axis_name is None else options.axis_name
    mesh = _mesh(_common_size(sizes, options.axis_size, argument), name, options.devices)
    placed: list[int | None] = []

    def on_blocks(*args: PyTree, **kwargs: PyTree) -> PyTree:
        blocks = zip(tree_leaves((args, kwargs)), axes)
        args, kwargs = tree.unflatten(x if a is None else _only_slice(x, a) for x, a in blocks)
        result = function(*args, **kwargs)
        results, out_tree = flatten_result(function, result)
        for x, axis in zip(results, flat_option(options.out_axes, result, "pmap's out_axes")):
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
    found = shape.squeeze(block, [axis])
    return key_guard.indexed(block, 0, found) if axis == 0 else found


def pmap(
    fun: Function,
    axis_name: Hashable = None,
    *,
    in_axes: PyTree = 0,
    out_axes: PyTree = 0,
    static_broadcasted_argnums: Numbers = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: Numbers = (),
) -> PjitFunction:
    """A compiled function that applies `fun` to each slice of its arguments on its own device.

    There is one device until `jax_num_cpu_devices` asks for more, and the mapped axis may not be
    longer than that. `jit` and `vmap` use every core without any of this.

    Args:
        axis_name: what collectives call the axis. It spans all processes.
        in_axes, out_axes: as for `vmap`. A result whose axis is None is that of the first device.
        static_broadcasted_argnums, donate_argnums: as `jit`'s static and donated arguments.
        devices: the devices to use, by default the first ones of each process.

    Example:
        >>> shares = sunsu.pmap(lambda x: x / lax.psum(x, "all"), axis_name="all")
        >>> print(round(float(shares(jnp.ones(sunsu.local_device_count())).sum())))
        1
    """
    check_callable(fun, "pmap")
    check_platform("backend", backend)
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(type(axis) is int for axis in tree_leaves(axes)):
            raise TypeError(f"pmap {option} must hold only ints and None, but got {axes!r}.")
    static = listed_numbers(static_broadcasted_argnums, "static_broadcasted")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    options = _Options(axis_name, in_axes, out_axes, devices, axis_size)

    def mapped(*args: PyTree, **kwargs: PyTree) -> PyTree:
        if not static:
            return _apply(fun, args, kwargs, options)
        if not all(-len(args) <= number < len(args) for number in static):
            raise ValueError(f"pmap's static arguments {static} must be passed by position.")
        fixed = {number % len(args): args[number] for number in static}

        def with_static(*args: PyTree, **kwargs: PyTree) -> PyTree:
            return fun(*(fixed.get(*each) for each in enumerate(args)), **kwargs)

        traced = tuple(None if position in fixed else arg for position, arg in enumerate(args))
        if isinstance(axes := in_axes, tuple):  # A static argument's entry is optional.
            axes += (None,) * sum(position >= len(axes) for position in fixed)
            axes = tuple(None if position in fixed else each for position, each in enumerate(axes))
        return _apply(wraps(fun, with_static), traced, kwargs, options._replace(in_axes=axes))

    return jit(wraps(fun, mapped), static_argnums=static, donate_argnums=donate_argnums)
