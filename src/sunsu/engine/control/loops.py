"""`fori_loop` and `map`, two common shapes of `scan` and `while_loop`."""

import functools
from collections.abc import Sequence

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.base.trees import PyTreeDef, tree_structure
from sunsu.engine.control import bodies
from sunsu.engine.control.scan import check_unroll, common_length, run_scan, scan
from sunsu.engine.control.while_loop import apply_while, while_loop
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Program, PyTree, user_source
from sunsu.engine.core.records import LoopInputs, While
from sunsu.engine.core.rules import BatchAxis
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.core.types import ArrayType
from sunsu.engine.guards.record import before_loop
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.transforms.batch import batch_program
from sunsu.engine.transforms.functions import Function, Traced, check_callable

_LEAF = tree_structure(0)


@short_tracebacks
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Function,
    init_val: PyTree,
    *,
    unroll: int | bool | None = None,
) -> PyTree:
    """Repeat `carry = body_fun(i, carry)` for `i` in `range(lower, upper)`, in native code.

    With bounds that are not traced this is a `scan`, and has reverse-mode derivatives. Otherwise
    it is a `while_loop`.

    `i` is traced, so it can index an array but not a Python list, and cannot decide a shape. The
    carry keeps its structure, shapes and dtypes, and `.at[i].set` updates it in place.

    Example:
        >>> print(lax.fori_loop(0, 4, lambda i, x: x.at[i].set(i * i), jnp.zeros(4, int)))
        [0 1 4 9]
    """
    check_callable(body_fun, "fori_loop")
    check_unroll(unroll or 0)
    lower, upper = core.as_array(lower), core.as_array(upper)
    known = [x for x in (lower.known_value(), upper.known_value()) if isinstance(x, ConcreteArray)]
    static = len(known) == 2
    if not static and (unroll is True or unroll not in (None, False, 1)):
        raise ValueError("Can only use `unroll` in fori_loop if the loop bounds are not traced.")
    if isinstance(body_fun, bodies.WrappedBody):
        return body_fun.fori_loop(lower, upper, init_val)
    lower, upper = _matching_bounds(lower, upper)
    steps = range(int(known[0]), int(known[1])) if static else None
    if steps is not None and _holds(core.type_of(0), steps.start, steps.stop):
        lower = core.as_array(steps.start)  # As in JAX, whatever the dtype of the bounds.
    if active.settings.jax_disable_jit and steps is not None:
        for index in steps:
            init_val = body_fun(index, init_val)
        return init_val
    if active.settings.jax_disable_jit:
        return while_loop(
            lambda state: elementwise.less(state[0], upper),
            lambda state: (_next(state[0]), body_fun(*state)),
            (lower, init_val),
        )[1]
    carry, tree = bodies.flatten_operand(init_val, "init_val")

    def trace(types: list[ArrayType]) -> tuple[Traced, PyTreeDef]:
        body = bodies.trace_body(body_fun, [_LEAF, tree], [lower.type, *types], "fori_loop")
        return body, body.out_tree

    body, carry = bodies.settle_carry(trace, carry, tree, "fori_loop")
    if steps is not None:
        step = _counting(body.program, len(body.captured), ())
        length = max(steps.stop - steps.start, 0)
        before_loop(
            body.program, carry, length=length, counters=[steps if steps.start >= 0 else None]
        )
        _, *carry = run_scan(step, LoopInputs(body.captured, [lower, *carry]), length).carry
    else:
        step = _counting(body.program, len(body.captured), (upper.type,))
        constants = [*body.captured, upper]
        loop = While(_below_limit(step, len(body.captured)), step, len(constants))
        before_loop(body.program, carry, counters=[None])
        _, *carry = apply_while(loop, constants, [lower, *carry])
    return tree.unflatten(carry)


def _holds(type: ArrayType, *numbers: int) -> bool:
    limits = np.iinfo(type.dtype)
    return all(limits.min <= number <= limits.max for number in numbers)


def _matching_bounds(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The bounds in one dtype. A Python integer takes on the other bound's, if it fits in that."""
    if lower.dtype != upper.dtype and {lower.type.kind, upper.type.kind} <= {"i", "u"}:
        weak, other = (lower, upper) if lower.type.weak else (upper, lower)
        if weak.type.weak:
            value = weak.known_value()
            narrow = value is not None and not _holds(other.type, int(value))
            wanted = weak if narrow and other.dtype.itemsize < weak.dtype.itemsize else other
            lower, upper = (elementwise.cast(x, wanted.dtype) for x in (lower, upper))
    if lower.dtype != upper.dtype or lower.ndim or upper.ndim:
        raise TypeError(
            f"{user_source()}: lower and upper arguments to fori_loop must be scalars of equal "
            f"types, got {lower.type} and {upper.type}."
        )
    return lower, upper


def _next(counter: Array) -> Array:
    return elementwise.add(counter, elementwise.like(counter, 1))


@core.memoised
def _counting(body: Program, constant_count: int, limit: tuple[ArrayType, ...]) -> Program:
    """`body` with its index as the first part of the carry, and any limit as the last constant."""

    def step(*groups: list[Array]) -> list[Array]:
        constants, _, counter, carry = groups
        return [_next(counter[0]), *body(*constants, *counter, *carry)]

    constants, counter, carry = core.cut(body.input_types, constant_count, 1)
    return bodies.stage_groups(step, constants, limit, counter, carry)


@core.memoised
def _below_limit(step: Program, constant_count: int) -> Program:
    groups = core.cut(step.input_types, constant_count, 1, 1)
    return bodies.stage_groups(
        lambda _, limit, counter, __: [elementwise.less(*counter, *limit)], *groups
    )


def nd_loop(
    grid: int | Sequence[int],
    body_fun: Function | None = None,
    init: PyTree = None,
    *,
    compiler_params: object = None,
) -> PyTree:
    """Repeat `carry = body_fun(*indices, carry)` over a grid of known sizes, in row-major order.

    Without `init` there is no carry, and without `body_fun` this is a decorator. The
    `compiler_params` are for accelerators, and have no effect.
    """
    if body_fun is None:
        return functools.partial(nd_loop, grid, init=init)
    sizes = tuple(grid) if isinstance(grid, Sequence) else (grid,)

    def nest(indices: tuple[Array, ...], carry: PyTree) -> PyTree:
        if len(indices) == len(sizes):
            return body_fun(*indices) if init is None else body_fun(*indices, carry)
        size = core.concrete_value(sizes[len(indices)], "The `grid` of nd_loop")
        return fori_loop(0, size, lambda index, carry: nest((*indices, index), carry), carry)

    return nest((), init)


@short_tracebacks
def map(f: Function, xs: PyTree, *, batch_size: int | None = None) -> PyTree:
    """Apply `f` to each element along the leading axis of `xs` in turn, and stack the results.

    This needs less memory than `vmap`. With `batch_size`, each step maps that many elements at
    once, and 0 means all of them.

    Example:
        >>> print(lax.map(jnp.sum, jnp.arange(6).reshape(3, 2)))
        [1 5 9]
    """
    check_callable(f, "map")
    arrays, tree = bodies.flatten_operand(xs, "xs")
    length = common_length(arrays, tree, None, "map")
    if batch_size is None and active.settings.jax_disable_jit:
        return scan(lambda _, x: (None, f(x)), None, xs)[1]
    if batch_size is not None and batch_size < 0:
        raise ValueError(f"The batch_size of map cannot be negative, got {batch_size}.")
    body = bodies.trace_body(f, [tree], [x.type.row() for x in arrays], "map")
    before_loop(body.program, [], arrays, length)
    if batch_size is None or not length:
        _, ys = run_scan(body.program, LoopInputs(body.captured, [], arrays), length)
        return body.out_tree.unflatten(ys)
    size = min(batch_size or length, length)
    whole = length - length % size
    results = _map_batches(body, [shape.slice_axis(x, 0, 0, whole) for x in arrays], size)
    if whole < length:
        rest = [shape.slice_axis(x, 0, whole, length) for x in arrays]
        pairs = zip(results, _map_batches(body, rest, length - whole))
        results = [shape.concatenate(*pair, axis=0) for pair in pairs]
    return body.out_tree.unflatten(results)


def _map_batches(body: Traced, xs: list[Array], size: int) -> list[Array]:
    """Map over arrays whose length is a multiple of `size`."""
    count = xs[0].shape[0] // size
    batched = (False,) * len(body.captured) + (True,) * len(xs)
    every_output = (True,) * len(body.program.outputs)
    program, _ = batch_program(body.program, BatchAxis(size), batched, every_output)
    batches = [shape.reshape_to(x, (count, size, *x.shape[1:])) for x in xs]
    _, ys = run_scan(program, LoopInputs(body.captured, [], batches), count)
    return [shape.reshape_to(y, (count * size, *y.shape[2:])) for y in ys]
