"""What kernels are written with, besides references and `sunsu.numpy`."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import sunsu.numpy as jnp
from sunsu import debug, lax
from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_leaves, tree_map
from sunsu.engine.core import Array, ArrayLike, ArrayType, DTypeLike, PyTree
from sunsu.engine.core.references import AbstractRef
from sunsu.engine.debugging import checks
from sunsu.engine.dispatch import jit
from sunsu.engine.references.cells import Indexed, Ref
from sunsu.engine.transforms.functions import Function
from sunsu.numpy import broadcast_to as broadcast_to
from sunsu.pallas.blocks import uninitialised
from sunsu.pallas.specs import CostEstimate

Integer = TypeVar("Integer", int, Array)


def when(condition: ArrayLike, /) -> Callable[[Callable[[], None]], None]:
    """A decorator that calls its function at once, if `condition` holds."""

    def run(function: Callable[[], None]) -> None:
        if not isinstance(condition, bool):
            lax.cond(condition, function, lambda: None)
        elif condition:
            function()

    return run


def loop(
    lower: int | Array,
    upper: int | Array,
    *,
    init_carry: PyTree = None,
    step: int | Array = 1,
    unroll: int | bool | None = None,
) -> Callable[[Function], PyTree]:
    """A decorator that calls its function at once, for each index in `range(lower, upper, step)`.

    With `init_carry` the function is `(index, carry) -> carry`, and the last carry is the result.
    """

    def run(body: Function) -> PyTree:
        def advance(count: Array, carry: PyTree) -> PyTree:
            index = lower + count * step
            return body(index) if init_carry is None else body(index, carry)

        return lax.fori_loop(0, -((lower - upper) // step), advance, init_carry, unroll=unroll)

    return run


def empty_like(x: PyTree) -> PyTree:
    """Uninitialised arrays with the shapes and dtypes of the leaves of `x`."""
    return tree_map(lambda leaf: uninitialised(core.type_of(leaf)), x)


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An uninitialised array."""
    return uninitialised(ArrayType(tuple(shape), dtypes.canonicalize_dtype(dtype)))


def empty_ref_like(x: PyTree) -> PyTree:
    """Uninitialised references with the shapes and dtypes of the leaves of `x`."""
    return tree_map(Ref, empty_like(x))


def run_scoped(
    f: Function, *types: PyTree, collective_axes: object = (), **named: PyTree
) -> PyTree:
    """Call `f` with uninitialised references of these shapes and dtypes."""
    if collective_axes != ():
        raise NotImplementedError("run_scoped cannot share memory along collective_axes.")
    return f(*empty_ref_like(types), **empty_ref_like(named))


def with_scoped(*types: PyTree, **named: PyTree) -> Callable[[Function], Function]:
    """A decorator that adds the references of `run_scoped` to a function's arguments."""

    def decorate(f: Function) -> Function:
        @functools.wraps(f)
        def scoped(*args: PyTree, **kwargs: PyTree) -> PyTree:
            return run_scoped(functools.partial(f, *args, **kwargs), *types, **named)

        return scoped

    return decorate


def run_state(f: Callable[[PyTree], None]) -> Function:
    """A function from a pytree of arrays to what they are after `f` has had them as references."""

    def run(values: PyTree) -> PyTree:
        references = tree_map(lambda leaf: Ref(core.as_array(leaf)), values)
        f(references)
        return tree_map(lambda ref: ref.close("frozen"), references)

    return run


def dot(
    a: Array,
    b: Array,
    trans_a: bool = False,
    trans_b: bool = False,
    allow_tf32: bool | None = None,
    precision: object = None,
) -> Array:
    """The product of two matrices, with sums and a result of at least 32 bits."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"pallas.dot takes two matrices, not {a.type} and {b.type}.")
    dtype = jnp.result_type(a, b)
    if dtype.itemsize < 4:
        dtype = dtypes.I32 if dtypes.KINDS[dtype] in "biu" else dtypes.F32
    return jnp.matmul(a.T if trans_a else a, b.T if trans_b else b, preferred_element_type=dtype)


def reciprocal(x: ArrayLike, *, approx: bool = False, full_range: bool = True) -> Array:
    """`1 / x`. The options allow an accelerator to be less exact."""
    return jnp.reciprocal(x)


def estimate_cost(fun: Function, *args: PyTree, **kwargs: PyTree) -> CostEstimate:
    """The work in `fun`, and the bytes of its arguments and results, from their types alone."""
    lowered = jit(functools.partial(fun, **kwargs)).lower(*args)
    work, arrays = lowered.cost_analysis(), tree_leaves((lowered.args_info, lowered.out_info))
    moved = sum(math.prod(each.shape) * each.dtype.itemsize for each in arrays)
    return CostEstimate(int(work.get("flops", 0)), int(work.get("transcendentals", 0)), moved)


def debug_print(fmt: str, *args: ArrayLike) -> None:
    """Print `fmt.format(*args)` each time that the kernel gets here."""
    debug.print(fmt, *args, skip_format_check=True)


def debug_check(condition: ArrayLike, message: str) -> None:
    """A check that only `checkify` makes."""
    checks.require(condition, message, ((), {}), debug=True)


class _Padded(Indexed):
    __slots__ = ("base", "padding")

    def __init__(self, base: Indexed, padding: Sequence[int]) -> None:
        self.base, self.padding = base, padding
        shape = tuple(map(operator.add, base.shape, padding))
        self.type = AbstractRef(base.type.inner_aval.with_shape(shape), kind=base.type.kind)

    @property
    def root(self) -> Ref:
        return self.base.root

    def load(self) -> Array:
        return jnp.pad(self.base.load(), [(0, after) for after in self.padding])

    def store(self, value: Array) -> None:
        self.base.store(value[tuple(map(slice, self.base.shape))])


def pad_ref(ref: Indexed, shape: Sequence[int]) -> Indexed:
    """A view of `ref` with this larger shape. Beyond `ref`, it reads zeros and drops writes."""
    padding = list(map(operator.sub, shape, ref.shape))
    if len(shape) != ref.ndim or min(padding, default=0) < 0:
        raise ValueError(f"pad_ref cannot pad a reference of shape {ref.shape} to {shape}.")
    return _Padded(ref, padding)


def multiple_of(x: Array, values: int | Sequence[int]) -> Array:
    """`x`. The promise that it is a multiple of `values` is a hint for accelerators."""
    return x


def cdiv(a: Integer, b: Integer | int) -> Integer:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def align_to(a: Integer, alignment: int) -> Integer:
    """`a`, rounded up to a multiple of `alignment`."""
    return cdiv(a, alignment) * alignment


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below `x`."""
    if x < 0:
        raise ValueError(f"next_power_of_2 cannot take a negative number, got {x}.")
    return 1 << max(x - 1, 0).bit_length()


def strides_from_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides, in elements, of a row-major array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
