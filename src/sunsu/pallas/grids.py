"""`pallas_call`: nested loops over a grid, in which each array is a reference.

At each point the blocks are read into references of their own, the kernel runs on those, and the
ones that it wrote are written back. Points run in row-major order, so a kernel may accumulate in a
block of an output over several of them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten, tree_map
from sunsu.engine.control.bodies import flatten_operand
from sunsu.engine.control.loops import fori_loop
from sunsu.engine.core import Array, ArrayLike, BatchAxis, PyTree, Trace, Tracer, user_source
from sunsu.engine.core.trace import running_traces
from sunsu.engine.dispatch import jit
from sunsu.engine.primitives.varying import varying_axes, varying_over
from sunsu.engine.references.cells import Ref
from sunsu.engine.transforms.functions import Function, check_callable, function_name
from sunsu.pallas.blocks import Blocking, padded, uninitialised
from sunsu.pallas.specs import GridSpec, NoBlockSpec, no_block_spec


class _Point(Trace):
    """Where on the grid a kernel is. It changes no primitive."""

    def __init__(self, indices: Sequence[Array], grid: Sequence[int | Array]) -> None:
        super().__init__()
        self.indices, self.grid = indices, grid
        # Traces are cached by the named axes around them, and `num_programs` is a constant in them.
        self.axis = BatchAxis(1, ("grid", *(x if isinstance(x, int) else None for x in grid)))


def _point(axis: int, caller: str) -> _Point:
    for trace in running_traces():
        if isinstance(trace, _Point):
            if 0 <= axis < len(trace.grid):
                return trace
            raise ValueError(
                f"{user_source()}: {caller}({axis}) asks for an axis that the grid lacks, as it "
                f"has {len(trace.grid)}."
            )
    raise ValueError(f"{user_source()}: {caller} works only inside the kernel of a pallas_call.")


def program_id(axis: int) -> Array:
    """The index of the running kernel along an axis of the grid."""
    return _point(axis, "program_id").indices[axis]


def num_programs(axis: int) -> int | Array:
    """The size of the grid along an axis."""
    return _point(axis, "num_programs").grid[axis]


class _Operand(NamedTuple):
    """An input or an output, and the reference that holds all of it, padded."""

    blocking: Blocking
    whole: Ref

    def result(self) -> Array:
        """The array without its padding."""
        edges = zip(self.blocking.padding, self.blocking.shape, self.whole.shape)
        cut = [(-before, before + size - extent) for (before, _), size, extent in edges]
        return padded(self.whole.load(), cut)


def _blockings(
    specs: PyTree, values: Sequence[Array], tree: PyTreeDef, name: str
) -> list[Blocking]:
    given, found = tree_flatten(specs)
    if isinstance(specs, NoBlockSpec):
        given = [specs] * len(values)
    elif found != tree:
        raise ValueError(
            f"{user_source()}: the specs for the {name} of a pallas_call must have their pytree "
            f"structure, {tree}, not {found}."
        )
    shapes = (value.shape for value in values)
    return list(map(Blocking.of, given, shapes, leaf_names(tree, name)))


def _operands(
    arrays: Sequence[Array], blockings: Sequence[Blocking], sharing: Mapping[int, int]
) -> list[_Operand]:
    """An output that is a key of `sharing` has the memory of the input at the other position."""
    paddings = [each.padding for each in blockings]
    for output, input in sharing.items():
        pairs = list(zip(paddings[input], paddings[output]))
        if not arrays[input].type.matches(arrays[output].type) or any(
            a[0] != b[0] for a, b in pairs
        ):
            raise ValueError(
                f"{user_source()}: input_output_aliases joins {blockings[input].name}, which is "
                f"{arrays[input].type}, and {blockings[output].name}, which is "
                f"{arrays[output].type}. They must have one type, and the same padding."
            )
        paddings[input] = [max(pair) for pair in pairs]
    wholes: list[Ref] = []
    for position, pair in enumerate(zip(arrays, paddings)):
        wholes.append(wholes[sharing[position]] if position in sharing else Ref(padded(*pair)))
    return list(map(_Operand, blockings, wholes))


def _visit(kernel: Function, operands: Sequence[_Operand], point: Sequence[Array]) -> None:
    """Run `kernel`, which takes a list of blocks, at one point of the grid."""
    starts = [each.blocking.starts(point) for each in operands]
    blocks = [
        whole if blocking.is_whole(whole.shape) else Ref(blocking.read(whole.load(), start))
        for (blocking, whole), start in zip(operands, starts)
    ]
    initial = [block.contents for block in blocks]
    kernel(blocks)
    for (blocking, whole), start, block, old in zip(operands, starts, blocks, initial):
        if block is not whole and block.contents is not old:
            whole.store(blocking.written(whole.load(), start, block.load()))


def _sizes(grid: ArrayLike | Sequence[ArrayLike]) -> list[int | Array]:
    sizes = list(grid) if isinstance(grid, Sequence) else [grid]
    if any(isinstance(size, tuple) for size in sizes):
        raise NotImplementedError("The axes of a grid cannot have names. Use program_id(number).")
    arrays = list(map(core.as_array, sizes))
    if any(size.ndim or size.type.kind not in "iu" for size in arrays):
        raise ValueError(f"{user_source()}: a grid must be a tuple of integers, not {grid}.")
    return [size.astype(I32) if isinstance(size, Tracer) else int(size) for size in arrays]


def _tupled(value: PyTree) -> PyTree:
    return tuple(value) if isinstance(value, list) else value


def _run(
    kernel: Function, spec: GridSpec, out_shape: PyTree, aliases: Mapping[int, int], args: PyTree
) -> PyTree:
    inputs, in_tree = flatten_operand(args, "inputs")
    described, out_tree = tree_flatten(_tupled(out_shape))
    if not all(0 <= a < len(inputs) and 0 <= b < len(described) for a, b in aliases.items()):
        raise ValueError(
            f"{user_source()}: input_output_aliases is {aliases}, but the call has "
            f"{len(inputs)} inputs and {len(described)} outputs."
        )
    grid, varying = _sizes(spec.grid), varying_axes(inputs)

    def fresh(description: object) -> Array:
        return varying_over(uninitialised(core.type_of(description)), varying)

    outputs = list(map(fresh, described))
    blockings = _blockings(_tupled(spec.in_specs), inputs, in_tree, "inputs")
    blockings += _blockings(_tupled(spec.out_specs), outputs, out_tree, "outputs")
    sharing = {len(inputs) + output: input for input, output in aliases.items()}
    operands = _operands([varying_over(x, varying) for x in inputs] + outputs, blockings, sharing)
    scratch = tree_map(lambda description: Ref(fresh(description)), spec.scratch_shapes)
    positional, named = ((), scratch) if isinstance(scratch, dict) else (scratch, {})

    def on_blocks(blocks: Sequence[Ref]) -> None:
        read, written = core.cut(blocks, len(inputs))
        results = out_tree.unflatten(written)
        results = results if type(results) is tuple else (results,)
        if (
            returned := kernel(*in_tree.unflatten(read), *results, *positional, **named)
        ) is not None:
            raise ValueError(
                f"{user_source()}: the kernel {function_name(kernel)} must write its results to "
                f"references and return None, but it returned {returned!r:.80}."
            )

    def nest(point: tuple[Array, ...]) -> None:
        if len(point) < len(grid):
            return fori_loop(0, grid[len(point)], lambda i, _: nest((*point, _index(i))), None)
        with _Point(point, grid):
            _visit(on_blocks, operands, point)

    nest(())
    return tree_flatten(out_shape)[1].unflatten(each.result() for each in operands[len(inputs) :])


def _index(counter: ArrayLike) -> Array:
    return core.as_array(counter).astype(I32)


def pallas_call(
    kernel: Function,
    out_shape: PyTree,
    *,
    grid_spec: GridSpec | None = None,
    grid: ArrayLike | Sequence[ArrayLike] = (),
    in_specs: PyTree = no_block_spec,
    out_specs: PyTree = no_block_spec,
    scratch_shapes: PyTree = (),
    input_output_aliases: Mapping[int, int] | None = None,
    debug: bool = False,
    interpret: object = False,
    name: str | None = None,
    compiler_params: object = None,
    cost_estimate: object = None,
    metadata: Mapping[str, str] | None = None,
) -> Function:
    """A function of arrays that runs `kernel` at each point of a grid, in row-major order.

    Args:
        kernel: takes references to the blocks of the inputs and of the outputs, and then to the
            scratch memory, which lasts from one point to the next. It returns nothing.
        out_shape: a pytree of whatever has the shapes and dtypes of the outputs.
        in_specs, out_specs: a `BlockSpec` for each array. By default the kernel gets all of it.
        grid_spec: `grid`, `in_specs`, `out_specs` and `scratch_shapes` as one.
        input_output_aliases: for an input's position among the leaves, that of the output which
            starts with its values and shares its memory. The caller's array stays as it is.
        debug: print the program.
        interpret, name, compiler_params, cost_estimate, metadata: they change no result.
    """
    check_callable(kernel, "pallas_call")
    spec = GridSpec(grid, in_specs, out_specs, scratch_shapes)
    if grid_spec is not None and spec != GridSpec():
        raise ValueError(
            "With a grid_spec, leave out grid, in_specs, out_specs and scratch_shapes."
        )

    @jit
    def pallas_call(*args: PyTree) -> PyTree:
        return _run(kernel, grid_spec or spec, out_shape, input_output_aliases or {}, args)

    def printing(*args: PyTree) -> PyTree:
        print(pallas_call.lower(*args).as_text())
        return pallas_call(*args)

    return printing if debug else pallas_call
