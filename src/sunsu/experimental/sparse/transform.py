"""`sparsify`: running a function that was written for ordinary arrays on sparse ones.

The function is recorded as if its arguments were dense, which allocates nothing. Its equations are
then applied one by one, by `rules.py` where an operand is sparse.
"""

import functools
from collections.abc import Callable, Sequence

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import (
    EAGER,
    Array,
    ArrayLike,
    Cond,
    Equation,
    Program,
    PyTree,
    Scan,
    Tracer,
    While,
    as_array,
    current,
    stage,
    use_trace,
)
from sunsu.engine.custom.checkpoint import checkpoint_name
from sunsu.engine.primitives.shape import reshape
from sunsu.engine.transforms.functions import as_arrays, check_callable, function_name, wraps
from sunsu.experimental.sparse.base import Batched, Factor, JAXSparse, dense_type
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.bcsr import BCSR, as_bcoo
from sunsu.experimental.sparse.coordinates import is_known
from sunsu.experimental.sparse.products import bcoo_dot_general, with_dtype
from sunsu.experimental.sparse.rules import FOR_ANY_FORMAT, TO_DENSE, Value, refusal, rule_for


def _run(program: Program, *args: Value) -> list[Value]:
    return program.interpret(args, _apply, lambda constant: constant)


def _without_promises(values: Sequence[Value]) -> list[Value]:
    """The flags are static, and so must be the same at each step of a loop and in each branch."""
    flags = {"indices_sorted": False, "unique_indices": False}
    return [x if isinstance(x, Array) else x._with(**flags) for x in values]


def _scan(*operands: Value, loop: Scan) -> list[Value]:
    constants, carry, xs = loop.inputs(operands)

    def step(carry: list[Value], x: Sequence[Array]) -> tuple[list[Value], Sequence[Value]]:
        results, ys = loop.outputs(_run(loop.body, *constants, *carry, *x))
        if any(isinstance(y, Batched) for y in ys):
            raise NotImplementedError("Under sparsify, scan cannot stack sparse results.")
        return _without_promises(results), ys

    if any(isinstance(x, Batched) for x in xs):
        raise NotImplementedError("Under sparsify, scan cannot step through a sparse array.")
    carry, ys = lax.scan(step, _without_promises(carry), xs, loop.length, loop.reverse)
    return [*carry, *ys]


def _while(*operands: Value, loop: While) -> list[Value]:
    constants, carry, _ = loop.inputs(operands)
    return lax.while_loop(
        lambda carry: todense(_run(loop.condition, *constants, *carry)[0]),
        lambda carry: _without_promises(_run(loop.body, *constants, *carry)),
        _without_promises(carry),
    )


def _cond(selector: Value, *operands: Value, choice: Cond) -> list[Value]:
    def branch(program: Program) -> list[Value]:
        return _without_promises(_run(program, *operands))

    branches = [functools.partial(branch, program) for program in choice.branches]
    return lax.switch(todense(selector), branches)


def _inlined(*operands: Value, program: Program, **others: object) -> list[Value]:
    return _run(program, *operands)


_CONTROL: dict[str, Callable[..., list[Value]]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "checkpoint": _inlined,
    "custom_jvp_call": _inlined,  # As in JAX. The rule was written for dense arrays.
}


def _apply(equation: Equation, operands: list[Value]) -> Sequence[Value]:
    name, dense = equation.primitive.name, [x for x in operands if isinstance(x, Array)]
    if len(dense) == len(operands):
        return equation.apply(dense)
    if name in _CONTROL:
        return _CONTROL[name](*operands, **equation.params)
    rule = rule_for(equation.primitive)
    if name in FOR_ANY_FORMAT:
        return [rule(*operands, **equation.params)]
    if name == "gather" and len(dense) != len(operands) - isinstance(operands[0], Batched):
        raise refusal("indexing by a sparse array")
    listed = [x if isinstance(x, Array) else as_bcoo(x) for x in operands]
    result = rule(*listed, **equation.params)
    had_rows = not any(isinstance(x, BCOO) for x in operands)
    if not (had_rows and isinstance(result, BCOO) and result.n_sparse == 2):
        return [result]
    for source, each in zip(operands, listed):  # If only the values changed, nothing is sorted.
        if isinstance(source, BCSR) and isinstance(each, BCOO) and each.indices is result.indices:
            return [source._with(data=result.data, shape=result.shape)]
    return [BCSR.from_bcoo(result)]


def _arguments(leaves: Sequence[object], name: str) -> list[Value]:
    """Rules see by identity which values share their indices. As in JAX, no two arguments do."""
    values: list[Value] = []
    seen: set[int] = set()
    for leaf in leaves:
        if not isinstance(leaf, Batched):
            values += as_arrays([leaf], lambda _: f"of {name}")
        elif id(leaf.indices) in seen:
            with use_trace(EAGER if is_known(leaf.indices) else current.trace):
                values.append(leaf._with(indices=reshape(leaf.indices, shape=leaf.indices.shape)))
        else:
            seen.add(id(leaf.indices))
            values.append(leaf)
    return values


def sparsify(f: Callable[..., PyTree], use_tracer: bool = False) -> Callable[..., PyTree]:
    """A version of `f` that accepts `BCOO` and `BCSR` arrays in place of ordinary ones.

    An operation that would fill in the zeros, such as `exp` or adding a number, raises
    NotImplementedError. Keyword arguments are static, and `use_tracer` changes nothing.
    """
    check_callable(f, "sparsify")
    name = f"sparsify({function_name(f)})"

    def sparsified(*args: PyTree, **keywords: object) -> PyTree:
        leaves, tree = tree_flatten(args, lambda node: isinstance(node, Batched))
        values, structures = _arguments(leaves, name), []

        def flat(*arrays: Array) -> list[ArrayLike]:
            results, structure = tree_flatten(f(*tree.unflatten(arrays), **keywords))
            structures.append(structure)
            return results

        program, captured = stage(flat, [dense_type(x) for x in values], name)
        return structures[0].unflatten(_run(program, *captured, *values))

    return wraps(f, sparsified)


def todense(arr: JAXSparse | ArrayLike) -> Array:
    """The ordinary array that `arr` stands for. It works inside `sparsify`, too."""
    if isinstance(arr, JAXSparse):
        return arr.todense()
    return checkpoint_name(arr, TO_DENSE) if isinstance(arr, Tracer) else as_array(arr)


def matmul(a: Factor, b: Factor) -> PyTree:
    """`a @ b`. It promotes without summing duplicates, and records nothing for a plain product."""
    x, y = (each if isinstance(each, Batched) else as_array(each) for each in (a, b))
    if x.dtype != y.dtype:
        dtype = jnp.result_type(*(z if isinstance(z, Array) else z.data for z in (x, y)))
        x, y = with_dtype(x, dtype), with_dtype(y, dtype)
    if x.ndim and y.ndim in (1, 2):
        return bcoo_dot_general(x, y, dimension_numbers=(((x.ndim - 1,), (0,)), ((), ())))
    return sparsify(jnp.matmul)(x, y)


def bcoo_gather(
    operand: BCOO, start_indices: ArrayLike, dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int], **options: object,
) -> BCOO:  # fmt: skip
    """As `lax.gather`, without the mode "fill"."""
    return sparsify(lax.gather)(
        operand, start_indices, dimension_numbers=dimension_numbers, slice_sizes=slice_sizes,
        **options,
    )  # fmt: skip


def bcoo_conv_general_dilated(lhs: Factor, rhs: Factor, **options: object) -> BCOO:
    """As `lax.conv_general_dilated`, for one spatial axis, one channel and one example."""
    result = sparsify(lax.conv_general_dilated)(lhs, rhs, **options)
    return result.update_layout(n_batch=2) if result.shape[:2] == (1, 1) else result
