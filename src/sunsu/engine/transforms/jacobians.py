"""Whole Jacobians and Hessians: a derivative batched over the standard basis."""

import itertools
from collections.abc import Callable, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, BatchAxis, PyTree, Tangent, Zero, constant
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as shapes
from sunsu.engine.transforms.batch import BatchTrace, stack_all
from sunsu.engine.transforms.derivatives import (
    Differentiated,
    check_reverse_inputs,
    check_reverse_outputs,
)
from sunsu.engine.transforms.functions import Function, check_callable, wraps
from sunsu.engine.transforms.jvp import JVPTrace
from sunsu.engine.transforms.linear import linearize_flat


def _spans(types: Sequence[ArrayType]) -> list[tuple[int, int]]:
    """Where each array lies when all are flattened and joined."""
    return list(itertools.pairwise(itertools.accumulate((t.size for t in types), initial=0)))


def _over_basis(
    function: Callable[..., Sequence[Tangent]], types: Sequence[ArrayType]
) -> list[Array]:
    """Stack what `function` gives for each unit vector in the space of arrays of `types`."""
    total = sum(each.size for each in types)
    basis = []
    for each, (start, _) in zip(types, _spans(types)):
        rows = shapes.iota_along(dtypes.I32, (total, each.size), 0)
        columns = shapes.iota_along(dtypes.I32, (total, each.size), 1)
        ones = elementwise.equal(rows, elementwise.add(columns, constant(start, dtypes.I32)))
        block = elementwise.cast(ones, each.dtype, each.weak)
        basis.append(shapes.reshape_to(block, (total, *each.shape)))
    with BatchTrace(BatchAxis(total)) as trace:
        results = list(
            map(elementwise.instantiate, function(trace.pack([True] * len(basis), basis)))
        )
    stacked, batched = trace.unpack(results)
    return stack_all(total, batched, stacked)


def _blocks(stacked: Array, axis: int, types: Sequence[ArrayType]) -> list[Array]:
    """Cut the basis axis of `stacked` into one piece for each of `types`, in its shape."""
    before, after = stacked.shape[:axis], stacked.shape[axis + 1 :]
    return [
        shapes.reshape_to(shapes.slice_axis(stacked, axis, *span), before + each.shape + after)
        for each, span in zip(types, _spans(types))
    ]


def jacfwd(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """A function that gives the Jacobian of `fun` column by column: best for few inputs.

    The result has the structure of `fun`'s result with that of the argument at each leaf. Each
    block has the axes of the output, then those of the input. The options are those of `grad`.

    Example:
        >>> print(sunsu.jacfwd(lambda t: jnp.array([t, t**2, t**3]))(2.0))
        [ 1.  4. 12.]
    """
    check_callable(fun, "jacfwd")

    @short_tracebacks
    def jacobian(*args: PyTree, **kwargs: PyTree) -> PyTree:
        call = Differentiated("jacfwd", fun, has_aux, args, kwargs, argnums)
        if holomorphic:
            check_reverse_inputs(call, holomorphic, allow_int=False)
        else:
            fix = "Pass floats; for complex ones, pass holomorphic=True or use jvp."
            call.require_inputs("f", "real-valued inputs", fix)

        def push(tangents: list[Array]) -> list[Tangent]:
            with JVPTrace(call.name) as trace:
                results = call(trace, list(map(trace.pack, call.primals, tangents)))
            outputs, found = trace.unpack(results)
            if holomorphic:
                check_reverse_outputs(call, outputs, holomorphic)
            return found

        types = [primal.type for primal in call.primals]
        rows = [shapes.move_axis(each, 0, each.ndim - 1) for each in _over_basis(push, types)]
        blocks = (call.like_arguments(_blocks(row, row.ndim - 1, types)) for row in rows)
        result = call.out_tree.unflatten(blocks)
        return (result, call.aux) if has_aux else result

    return wraps(fun, jacobian)


def jacrev(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `jacfwd`, but row by row: best for few outputs.

    All rows are computed at once, so memory grows with the number of outputs. For one Jacobian
    for each example of a batch, put `vmap` outside.

    Example:
        >>> print(sunsu.jacrev(jnp.prod)(jnp.array([2.0, 3.0, 4.0])))
        [12.  8.  6.]
    """
    check_callable(fun, "jacrev")

    @short_tracebacks
    def jacobian(*args: PyTree, **kwargs: PyTree) -> PyTree:
        call = Differentiated("jacrev", fun, has_aux, args, kwargs, argnums)
        check_reverse_inputs(call, holomorphic, allow_int)
        outputs, linear, residuals = linearize_flat(call, call.primals, call.name)
        check_reverse_outputs(call, outputs, holomorphic)

        def pull(cotangents: list[Array]) -> list[Tangent]:
            pairs = zip(linear.pull(residuals, cotangents), call.primals)
            return [Zero(x.type) if x.type.kind in "biu" else found for found, x in pairs]

        types = linear.output_types
        columns = [_blocks(each, 0, types) for each in _over_basis(pull, types)]
        rows = ([column[row] for column in columns] for row in range(len(types)))
        result = call.out_tree.unflatten(map(call.like_arguments, rows))
        return (result, call.aux) if has_aux else result

    return wraps(fun, jacobian)


jacobian = jacrev


def hessian(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """A function that gives the second derivatives of `fun`, forward over reverse.

    The result is square in the size of the argument. To multiply a vector by it without building
    it, use `jvp(grad(fun), (x,), (vector,))`. The options are those of `grad`.

    Example:
        >>> print(sunsu.hessian(lambda v: v[0] ** 2 * v[1])(jnp.array([1.0, 3.0])))
        [[6. 2.]
         [2. 0.]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
