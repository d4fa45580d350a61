"""`x.at[index]`: reading with a choice of bounds mode, and updates that return a new array."""

from collections.abc import Callable

from sunsu.engine.base import dtypes
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.indexing import scatter
from sunsu.engine.transforms.vmap import vmap
from sunsu.numpy import arithmetic
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import asarray, astype, ones_like, stretched, zeros
from sunsu.numpy.indexing import Mode, bounds_mode, check_bounds, expand, read, select
from sunsu.numpy.operands import common_type, converted, exact, operand, pair, warn

_ON_BOOLS = {"add": "maximum", "multiply": "minimum"}


def _same_dtype(x: Array, values: ArrayLike) -> tuple[Array, Array]:
    """The operand and its updates, in the dtype in which they combine."""
    if isinstance(values, list | tuple):
        values = asarray(values)
    if type(values) is int and x.type.kind in "iufc":
        return x, converted(exact("An update", values), x.type.dtype, True)
    if type(values) is float and x.type.kind == "f":
        return x, pair("An update", x, values)[1]
    values = operand("An update", values)
    if values.type.dtype is x.type.dtype:
        return x, values
    dtype = common_type("An update", [x, values])[0]
    if dtypes.result_type(x.dtype, values) != dtypes.result_type(x.dtype):
        message = f"Updating {x.type} with {values.type} loses precision: cast one of them."
        warn(message, FutureWarning)
    return converted(x, dtype), converted(values, dtype)


def write(
    x: Array, index: object, values: ArrayLike, combine: str, mode: str = "drop",
    unique: bool = False, wrap: bool = True,
) -> Array:  # fmt: skip
    """`x` with `values` combined into the elements at `index`."""
    expanded = expand(index, x.type.shape)
    selection = select(expanded, wrap)
    target, values = _same_dtype(x, values)
    if combine == "subtract":
        values, combine = elementwise.negate(values), "add"
    if values.type.ndim:
        values = selection.as_windows(stretched("An update", values, selection.shape))
    if 0 in selection.shape or not x.type.size:
        return layout.distinct(x)
    if combine == "set" and target is not x:  # Or the other elements would be rounded twice.
        target, values = x, converted(values, x.type.dtype)
    values = layout.broadcast_to(values, selection.batch + selection.window)
    if x.type.kind == "b":
        combine = _ON_BOOLS.get(combine, combine)
    result = scatter(
        layout.reshape_to(target, expanded.shape), values, *selection.starts, axes=selection.axes,
        combine=combine, mode=mode, unique=bool(unique or selection.unique),
    )  # fmt: skip
    return converted(layout.reshape_to(result, x.type.shape), x.type.dtype, x.type.weak)


def _update(
    summary: str, combine: str, then: Callable[[Array, Array], Array] | None = None
) -> Callable[..., Array]:
    def method(
        self: "Reference", values: ArrayLike, *, indices_are_sorted: bool = False,
        unique_indices: bool = False, mode: Mode = None, out_sharding: Placement = None,
        wrap_negative_indices: bool = True,
    ) -> Array:  # fmt: skip
        check_bounds(self.array, self.index, mode, wrap_negative_indices)
        options = bounds_mode(mode, "drop"), unique_indices, wrap_negative_indices
        if then is None:
            result = write(self.array, self.index, values, combine, *options)
            return sharded_as(result, out_sharding)
        # Dividing by, or raising to, several values in turn is doing so once with their product.
        result = then(
            self.array, write(ones_like(self.array), self.index, values, combine, *options)
        )
        return sharded_as(result, out_sharding)

    method.__doc__ = summary
    return method


class Reference:
    """The elements of an array at an index. Each method leaves the array itself unchanged.

    `mode` says what happens out of bounds. By default reads are clamped and updates are dropped;
    'clip' clamps both, and 'fill' or 'drop' makes reads give `fill_value`.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: object) -> None:
        self.array, self.index = array, index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    def get(
        self, *, indices_are_sorted: bool = False, unique_indices: bool = False, mode: Mode = None,
        fill_value: ArrayLike | None = None, out_sharding: Placement = None,
        wrap_negative_indices: bool = True,
    ) -> Array:  # fmt: skip
        """The elements themselves."""
        check_bounds(self.array, self.index, mode, wrap_negative_indices)
        mode = bounds_mode(mode, "promise")
        result = read(self.array, self.index, mode, fill_value, wrap_negative_indices)
        return sharded_as(result, out_sharding)

    set = _update("Replace the elements. Of repeated indices, the last wins.", "set")
    add = _update("Add to the elements, once for each time they appear.", "add")
    subtract = _update("Subtract from the elements.", "subtract")
    multiply = mul = _update("Multiply the elements.", "multiply")
    divide = _update("Divide the elements.", "multiply", arithmetic.true_divide)
    power = _update("Raise the elements to a power.", "multiply", arithmetic.power)
    min = _update("Lower the elements to at most `values`.", "minimum")
    max = _update("Raise the elements to at least `values`.", "maximum")

    def apply(
        self, func: Callable[[Array], Array], *, indices_are_sorted: bool = False,
        unique_indices: bool = False, mode: Mode = None, wrap_negative_indices: bool = True,
    ) -> Array:  # fmt: skip
        """Apply a scalar function to the elements, once for each time they appear."""
        check_bounds(self.array, self.index, mode, wrap_negative_indices)
        x, options = self.array, (bounds_mode(mode, "drop"), False, wrap_negative_indices)
        counts = write(zeros(x.shape, int), self.index, 1, "add", *options)
        return applied_repeatedly(func, x, counts)


def applied_repeatedly(function: Callable[[Array], ArrayLike], x: Array, counts: Array) -> Array:
    """A scalar function applied to each element of `x` as many times as `counts` says."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        values, left = state
        changed = astype(vmap(function)(values.ravel()), x.dtype).reshape(x.shape)
        return elementwise.select(left > 0, changed, values), left - 1

    return while_loop(lambda state: (state[1] > 0).any(), step, (x, counts))[0]


class Indexer:
    """The value of `x.at`, which is indexed to give a `Reference`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: object) -> Reference:
        return Reference(self.array, index)
