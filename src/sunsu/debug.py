"""Looking at values while traced code runs. Python's own `print` would see only tracers."""

import functools
import logging
import string
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sunsu.engine.base.placement.shardings import Sharding
from sunsu.engine.base.trees import tree_leaves
from sunsu.engine.core import Array, Params, PyTree, Tracer, as_array
from sunsu.engine.debugging.breakpoints import breakpoint
from sunsu.engine.debugging.callbacks import call_for_debugging
from sunsu.engine.transforms.functions import check_callable

__all__ = [
    "DebugEffect", "OrderedDebugEffect", "breakpoint", "callback", "inspect_array_sharding", "log",
    "print", "visualize_array_sharding", "visualize_sharding",
]  # fmt: skip


class DebugEffect:
    """JAX's class for the effect of a debugging callback. A jaxpr of ours lists it by name."""


class OrderedDebugEffect:
    """Likewise, for one that keeps its order."""


def callback(
    callback: Callable[..., object] | None = None,
    *args: object,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: PyTree,
) -> Callable[..., object] | None:
    """Call `callback(*args, **kwargs)` on concrete values each time the code runs.

    Calls happen in program order whatever `ordered` says. Under `vmap` there is one for each
    example, and under `checkpoint` one more when the values are recomputed.
    """
    if callback is None:
        return functools.partial(_callback, **kwargs)
    check_callable(callback, "debug.callback")
    call_for_debugging(callback, args, kwargs)
    return None


_callback = callback


class _FormatCheck(string.Formatter):
    """Tries a format on tracers, so that a mistake is reported where it was made."""

    def get_field(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        first = name.replace("[", ".").partition(".")[0]  # Indexing a tracer would do work.
        return super().get_field(first, args, kwargs)

    def format_field(self, value: object, specification: str) -> str:
        return ""

    def check_unused_args(
        self, used: set[int | str], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        hint = "Pass a plain string with a {} field for each value, not an f-string."
        if unused := [position for position in range(len(args)) if position not in used]:
            raise ValueError(f"Unused positional arguments to debug.print: {unused}. {hint}")
        if names := [name for name in kwargs if name not in used]:
            raise ValueError(f"Unused keyword arguments to debug.print: {names}. {hint}")


def _emit(
    write: Callable[[str], object], fmt: str, args: Sequence[object], kwargs: Params, check: bool
) -> None:
    if not isinstance(fmt, str):
        raise TypeError(f"debug.print takes a format string first, as in '{{}}', not {fmt!r:.80}.")
    if check:
        _FormatCheck().vformat(fmt, args, kwargs)
    options = np.get_printoptions()

    def debug_print(*values: object, **named: object) -> None:
        with np.printoptions(**options):
            write(fmt.format(*values, **named))

    call_for_debugging(debug_print, args, kwargs)


def print(
    fmt: str | None = None,
    *args: object,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: PyTree,
) -> Callable[..., object] | None:
    """Print `fmt.format(*args, **kwargs)` each time the code runs. See `callback` for when."""
    if fmt is None:
        return functools.partial(print, skip_format_check=skip_format_check, **kwargs)
    _emit(lambda text: sys.stdout.write(text + "\n"), fmt, args, kwargs, not skip_format_check)
    return None


def log(
    fmt: str,
    *args: object,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: object,
) -> None:
    """Like `print`, but to this module's logger, at the level INFO."""
    _emit(logging.getLogger(__name__).info, fmt, args, kwargs, not skip_format_check)


def visualize_sharding(shape: Sequence[int], sharding: Sharding, **style: object) -> None:
    """Print a grid of the blocks of a vector or matrix, with the devices that hold each.

    The grid is plain text, so JAX's options for colour and size have no effect.
    """
    if not 1 <= len(shape) <= 2:
        raise ValueError(f"Only a vector or a matrix can be drawn, not the shape {tuple(shape)}.")
    rows: dict[int, dict[int, list[int]]] = {}
    for device, index in sharding.devices_indices_map(tuple(shape)).items():
        row, column = [0, *(each.start or 0 for each in index)][-2:]
        rows.setdefault(row, {}).setdefault(column, []).append(device.id)
    labels = [
        ["CPU " + ",".join(map(str, sorted(ids))) for _, ids in sorted(row.items())]
        for _, row in sorted(rows.items())
    ]
    width = max(len(label) for row in labels for label in row) + 2
    rule = ("+" + "-" * width) * len(labels[0]) + "+\n"
    lines = ("".join(f"|{label:^{width}}" for label in row) + "|\n" for row in labels)
    sys.stdout.write(rule + rule.join(lines) + rule)


def visualize_array_sharding(arr: Array, **style: object) -> None:
    """`visualize_sharding` of an array. A traced value has no placement, and that is printed."""
    if isinstance(arr, Tracer):
        print("A traced {} has no placement to draw. Draw the function's result.", str(arr.type))
    else:
        visualize_sharding(arr.shape, arr.sharding, **style)


def inspect_array_sharding(value: PyTree, *, callback: Callable[..., object]) -> None:
    """Call `callback` with each array's sharding. That of a traced value has an empty mesh."""
    for array in map(as_array, tree_leaves(value)):
        callback(array.type.sharding if isinstance(array, Tracer) else array.sharding)
