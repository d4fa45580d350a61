"""The edge of the API: checking arguments, and promoting operands to one dtype.

Primitives neither promote nor accept negative axes, so every public function starts here.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType, DTypeLike
from sunsu.engine.base.errors import TypePromotionError
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import any_negative, as_size
from sunsu.engine.core import EAGER, Array, ArrayLike, Tracer, concrete_value, user_source
from sunsu.engine.core.concrete import ConcreteArray, as_array, constant
from sunsu.engine.core.types import ArrayType, Axis, Shape
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.shape import broadcast_to
from sunsu.engine.primitives.varying import varying_over

Item = TypeVar("Item")

# For each type of Python scalar, the kinds of array whose dtype it adopts.
_ADOPTS = {int: "iufc", float: "fc", complex: "c"}
_already_warned: dict[Any, Any] = {}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however many of these functions lie in between."""
    warnings.warn_explicit(message, category, *user_source(), registry=_already_warned)


def operand(name: str, value: object) -> Array:
    """`value` as an array. Lists are refused: each element would be traced on its own."""
    if isinstance(value, Array):
        return value
    if isinstance(value, int | float | complex | np.ndarray | np.generic):
        return as_array(value)
    if getattr(value, "__jax_array__", None) is not None:
        return as_array(value)
    fix = " Convert it with jnp.array first." if isinstance(value, list | tuple) else ""
    raise TypeError(f"{name} requires ndarray or scalar arguments, got {type(value)}.{fix}")


def converted(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`x` with this dtype and weakness. Known scalars convert at once, leaving no equation."""
    if x.type.dtype == dtype and x.type.weak == weak:
        return x
    if not x.type.ndim and isinstance(x, ConcreteArray):
        return EAGER.process(elementwise.convert, [x.known_value()], {"dtype": dtype, "weak": weak})
    return elementwise.convert(x, dtype=dtype, weak=weak)


def exact(name: str, value: object) -> Array:
    """`value` as an array that is about to be converted. A Python number keeps all its digits."""
    if type(value) not in (int, float, complex):
        return operand(name, value)
    buffer = np.asarray(value)
    buffer = buffer if buffer.dtype.kind != "O" else buffer.astype(np.float64)
    return ConcreteArray(ArrayType((), buffer.dtype, True), buffer)


def countable(x: Array) -> Array:
    """Integers in a dtype that also holds the sizes of arrays, which 8 and 16 bits may not."""
    return converted(x, dtypes.I32) if x.type.kind in "biu" and x.itemsize < 4 else x


def widened(x: Array) -> Array:
    """`x`, in float32 if it has shorter floats, whose sums and counts soon overflow or stall."""
    return converted(x, dtypes.F32) if x.type.kind == "f" and x.itemsize <= 2 else x


def filled_like(x: Array, number: complex, dtype: DType, shape: Shape) -> Array:
    """A result that does not depend on the values of `x`, yet varies over devices as `x` does."""
    return varying_over(broadcast_to(constant(number, dtype), shape), x.type.varying)


def like(x: Array, number: complex) -> Array:
    """A weak scalar of the dtype of `x`."""
    return constant(number, x.type.dtype, x.type.kind != "b")


def common_type(name: str, arrays: Iterable[Array]) -> tuple[DType, bool]:
    """The (dtype, weak) to which these arrays promote."""
    types = [each.type for each in arrays]
    try:
        return dtypes.promote(*[(each.dtype, each.weak) for each in types])
    except TypePromotionError:
        if any(each.kind in "k0" for each in types):
            raise _not_numbers(name, types) from None
        raise


def _not_numbers(name: str, types: Sequence[ArrayType]) -> TypeError:
    hint = "Keys are not numbers: derive new ones with random.split or random.fold_in."
    if all(each.kind != "k" for each in types):
        hint = "float0 is the gradient of an integer, and holds no values."
    return TypeError(f"{name} does not accept {', '.join(map(str, types))}. {hint}")


def promote(name: str, *values: ArrayLike) -> list[Array]:
    """The values as arrays of their common dtype and weakness."""
    arrays = [operand(name, value) for value in values]
    dtype, weak = common_type(name, arrays)
    return [converted(each, dtype, weak) for each in arrays]


def promote_inexact(name: str, *values: ArrayLike) -> list[Array]:
    """The values as arrays of a common floating-point or complex dtype."""
    return [inexact(name, each) for each in promote(name, *values)]


def inexact(name: str, value: ArrayLike) -> Array:
    """`value` as a floating-point or complex array."""
    x = value if isinstance(value, Array) else operand(name, value)
    if x.type.kind in "fc":
        return x
    return converted(x, dtypes.inexact_dtype(numeric(name, x, bools=True).dtype), x.type.weak)


def numeric(name: str, value: object, bools: bool = False) -> Array:
    """`value` as an array of numbers. Bools become integers, unless `bools` keeps them."""
    x = value if isinstance(value, Array) else operand(name, value)
    if x.type.kind in "k0":
        raise _not_numbers(name, [x.type])
    return converted(x, dtypes.I32) if x.type.kind == "b" and not bools else x


def truth(name: str, value: ArrayLike) -> Array:
    """Where `value` is not zero."""
    x = numeric(name, value, bools=True)
    return x if x.type.kind == "b" else elementwise.not_equal(x, like(x, 0))


def require_kind(name: str, x: Array, kinds: str, error: type[Exception] = TypeError) -> Array:
    """`x`, if the letter of its dtype's kind is among `kinds`."""
    if x.type.kind not in kinds:
        words = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}
        wanted = " or ".join(words[kind] for kind in kinds if kind in words)
        raise error(f"{name} does not accept dtype {x.dtype}: it needs {wanted} values.")
    return x


def pair(name: str, x: ArrayLike, y: ArrayLike, any_ranks: bool = False) -> Sequence[Array]:
    """The operands of a broadcasting operation, in one dtype. Every operator passes here."""
    try:
        if isinstance(x, Array):
            if isinstance(y, Array):
                a, b = x.type, y.type
                if a is b or (a.dtype is b.dtype and a.weak is b.weak and a.ndim == b.ndim):
                    return x, y
            elif x.type.kind in _ADOPTS.get(type(y), ""):
                return x, constant(y, x.type.dtype, True)
        elif isinstance(y, Array) and y.type.kind in _ADOPTS.get(type(x), ""):
            return constant(x, y.type.dtype, True), y
    except OverflowError:
        pass  # The scalar wraps around when it is converted below.
    x, y = operand(name, x), operand(name, y)
    if active.settings.jax_numpy_rank_promotion != "allow" and not any_ranks:
        check_ranks(name, (x, y))
    if x.type.dtype is not y.type.dtype:
        return promote(name, x, y)
    return (x, y) if x.type.weak is y.type.weak else (_strengthened(x), _strengthened(y))


def _strengthened(x: Array) -> Array:
    """A weak operand beside a strong one. Converting it makes its gradient weak, as JAX's is."""
    return converted(x, x.type.dtype) if x.type.kind in "fc" and isinstance(x, Tracer) else x


def check_ranks(name: str, arrays: Sequence[Array]) -> None:
    """Apply `jax_numpy_rank_promotion` to arrays that are about to be broadcast together."""
    mode = active.settings.jax_numpy_rank_promotion
    if mode != "allow" and len({each.ndim for each in arrays} - {0}) > 1:
        shapes = " and ".join(str(each.shape) for each in arrays)
        message = (
            f"{name} would broadcast shapes {shapes}, of different ranks, which "
            "jax_numpy_rank_promotion forbids. Add the missing axes with expand_dims."
        )
        if mode == "raise":
            raise ValueError(message)
        warn(message)


def requested_dtype(name: str, dtype: DTypeLike) -> DType:
    """The dtype that a `dtype=` argument gives, with a warning if it had to be narrowed."""
    found = dtypes.canonicalize_dtype(dtype)
    if found not in dtypes.KINDS:
        raise TypeError(f"{name} cannot make an array of dtype {found}: only numbers and bools.")
    if found is dtype or dtype is float or dtype is int or dtype is complex:
        return found
    if found.itemsize < np.dtype(dtype).itemsize:
        message = f"{name} was asked for {np.dtype(dtype)} and gives {found}."
        warn(f"{message} Set jax_enable_x64 to have 64-bit types.")
    return found


def refuse_out(name: str, out: object) -> None:
    """Reject NumPy's `out=` argument."""
    if out is not None:
        raise NotImplementedError(f"{name} does not support out=, as arrays are immutable.")


def refuse_order(name: str, reduction_order: object) -> None:
    """Reject a request to sum in a particular order, which would change the rounding."""
    if reduction_order is not None and str(reduction_order).rpartition(".")[2] != "unordered":
        raise NotImplementedError(f"{name} does not support reduction_order={reduction_order!r}.")


def static_int(value: object, purpose: str) -> int:
    """An integer that decides a shape, and so must be known while tracing."""
    return value if type(value) is int else as_size(concrete_value(value, purpose))


def static_ints(value: object, purpose: str) -> tuple[int, ...]:
    """One known integer, or a sequence of them, as a tuple."""
    if type(value) is int:
        return (value,)
    if not isinstance(value, tuple | list):
        value = concrete_value(value, purpose)
        if not getattr(value, "ndim", isinstance(value, Iterable)):
            return (as_size(value),)
    return tuple([static_int(each, purpose) for each in value])


def static_values(value: object, purpose: str) -> np.ndarray:
    """Values that decide a shape, as a NumPy array."""
    if isinstance(value, list | tuple):
        return np.array([static_values(each, purpose)[()] for each in value] or value)
    return np.asarray(concrete_value(value, purpose))


def as_shape(name: str, shape: object, inferred: bool = False) -> Shape:
    """A `shape` argument as a tuple. Sizes may be negative only if they are to be `inferred`."""
    try:
        sizes = static_ints(shape, f"The shape given to {name}")
    except TypeError as error:
        parts = shape if isinstance(shape, tuple | list) else [shape]
        if any(isinstance(each, Tracer) for each in parts):
            raise
        raise TypeError(f"{name} needs a shape made of integers, got {shape!r}.") from error
    if not inferred and any_negative(sizes):
        raise TypeError(f"{name} needs sizes that are not negative, got {sizes}.")
    return sizes


def one_axis(axis: SupportsIndex, ndim: int) -> int:
    """An axis counted from the front."""
    if type(axis) is not int:
        axis = static_int(axis, "An axis argument")
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of bounds for array of dimension {ndim}.")
    return axis + ndim if axis < 0 else axis


def many_axes(axes: Axis, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (one_axis(axes, ndim),)
    found = tuple([one_axis(each, ndim) for each in static_ints(axes, "An axis argument")])
    if len(set(found)) < len(found):
        raise ValueError(f"An axis is repeated in {axes}.")
    return found


def replaced(values: Sequence[Item], position: int, *new: Item) -> tuple[Item, ...]:
    """`values` with the one at `position` replaced by any number of others."""
    return (*values[:position], *new, *values[position + 1 :])
