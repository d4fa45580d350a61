"""`pallas_call`: nested loops over a grid, in which each array is a reference.

At each point the blocks are read into references of their own, the kernel runs on those, and the
ones that it wrote are written back. Points run in row-major order, so a kernel may accumulate in a
block of an output over several of them. The leading axes along which nothing accumulates make a
map: see `independence.py`.
"""

import contextlib
import functools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten, tree_leaves, tree_map
from sunsu.engine.control import loops
from sunsu.engine.control.bodies import flatten_operand, types_of
from sunsu.engine.control.call import grid_call
from sunsu.engine.core import (
    Array,
    ArrayLike,
    ArrayType,
    BatchAxis,
    Flags,
    PyTree,
    Shape,
    Staged,
    Trace,
    Tracer,
    user_source,
)
from sunsu.engine.core.references import apply_discharging
from sunsu.engine.core.trace import running_traces
from sunsu.engine.dispatch import jit
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.shape import expand_dims, iota
from sunsu.engine.primitives.varying import varying_axes, varying_over
from sunsu.engine.references.cells import Ref
from sunsu.engine.transforms.flags import pick
from sunsu.engine.transforms.functions import Function, check_callable, function_name
from sunsu.pallas.blocks import INDEX, Blocking, padded, uninitialised
from sunsu.pallas.helpers import strides_from_shape
from sunsu.pallas.independence import folded, slabs_of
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


def _blockings(
    specs: PyTree, values: Sequence[Array | ArrayType], tree: PyTreeDef, name: str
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


class _Walk(NamedTuple):
    """The loops over a grid. `visit` takes a point, and loads and stores the references."""

    visit: Staged
    grid: Sequence[int | Array]

    def nest(self, point: Sequence[Array]) -> None:
        """Visit, in order, the points that begin with these indices."""
        if len(point) == len(self.grid):
            self.visit.program(*self.visit.captured, *point)
        else:
            size = self.grid[len(point)]
            loops.fori_loop(0, size, lambda i, _: self.nest([*point, cast(i, I32)]), None)

    def _is_overwritten(self, scratch: Sequence[Ref], rank: int) -> Flags:
        """For each reference, whether it is written before it is read when the last axes are 0."""

        def first_visit(*values: Array) -> list[Array]:
            contents, point = core.cut(values, len(scratch))
            point += [core.constant(0, I32)] * (len(self.grid) - rank)
            with _holding(scratch, contents):
                folded(self.visit.program, [*self.visit.captured, *point])
                return [ref.load() for ref in scratch]

        types = [ref.type.inner_aval for ref in scratch]
        program, captured = core.stage(first_visit, types + [INDEX] * rank)
        _, read = core.prune(program, (True,) * len(scratch))
        return tuple(not flag for flag in core.cut(read, len(captured), len(scratch))[1])

    def mapped(self, outer: Shape, outputs: Sequence[Ref], scratch: Sequence[Ref]) -> list[Array]:
        """Visit all points. The `outputs` start anew for each of the `outer` ones, and are stacked.

        Any other reference that is written is carried from step to step, which keeps their order.
        """
        if not outer:
            self.nest([])
            return [expand_dims(ref.load(), [0]) for ref in outputs]
        own = [*outputs, *(scratch and pick(self._is_overwritten(scratch, len(outer)), scratch))]

        def step(number: Array) -> list[Array]:
            with _holding(own, [_fresh(x.type.inner_aval, x.type.inner_aval.varying) for x in own]):
                self.nest([number // n % size for n, size in zip(strides_from_shape(outer), outer)])
                return [ref.load() for ref in outputs]

        return list(loops.map(step, iota(dtype=I32, size=math.prod(outer))))


@contextlib.contextmanager
def _holding(references: Sequence[Ref], values: Sequence[Array]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for ref, value in zip(references, values, strict=True):
            stack.enter_context(ref.holding(value))
        yield


def _fresh(description: object, varying: frozenset[Hashable]) -> Array:
    return varying_over(uninitialised(core.type_of(description)), varying)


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
    kernel: Function,
    spec: GridSpec,
    out_shape: PyTree,
    aliases: Mapping[int, int],
    in_tree: PyTreeDef,
    *inputs: Array,
) -> list[Array]:
    described, out_tree = tree_flatten(_tupled(out_shape))
    if not all(0 <= a < len(inputs) and 0 <= b < len(described) for a, b in aliases.items()):
        raise ValueError(
            f"{user_source()}: input_output_aliases is {aliases}, but the call has "
            f"{len(inputs)} inputs and {len(described)} outputs."
        )
    grid, varying = _sizes(spec.grid), varying_axes(inputs)
    blockings = _blockings(_tupled(spec.in_specs), inputs, in_tree, "inputs")
    types = list(map(core.type_of, described))
    wholes = _blockings(_tupled(spec.out_specs), types, out_tree, "outputs")
    outer, slabs = slabs_of(wholes, grid, may_cut=not aliases)
    blockings += [each.one() for each in slabs]
    outputs = [_fresh(x.with_shape(slab.one().shape), varying) for x, slab in zip(types, slabs)]
    sharing = {len(inputs) + output: input for input, output in aliases.items()}
    operands = _operands([varying_over(x, varying) for x in inputs] + outputs, blockings, sharing)
    scratch = tree_map(lambda description: Ref(_fresh(description, varying)), spec.scratch_shapes)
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

    def visit(*point: Array) -> list[Array]:
        with _Point(point, grid):
            _visit(on_blocks, operands, point)
        return []

    walk = _Walk(core.stage(visit, [INDEX] * len(grid), "pallas_call"), grid)
    stacks = walk.mapped(outer, [x.whole for x in operands[len(inputs) :]], tree_leaves(scratch))
    return [slab.blocking.unpadded(slab.joined(x, outer)) for slab, x in zip(slabs, stacks)]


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
    spec, aliases = GridSpec(grid, in_specs, out_specs, scratch_shapes), input_output_aliases or {}
    if grid_spec is not None and spec != GridSpec():
        raise ValueError(
            "With a grid_spec, leave out grid, in_specs, out_specs and scratch_shapes."
        )

    @jit
    def pallas_call(*args: PyTree) -> PyTree:
        inputs, tree = flatten_operand(args, "inputs")
        run = functools.partial(_run, kernel, grid_spec or spec, out_shape, aliases, tree)
        program, captured = core.stage(run, types_of(inputs), "pallas_call")
        params = {"program": program, "name": name or function_name(kernel)}
        results = apply_discharging(grid_call, [*captured, *inputs], params)
        return tree_flatten(out_shape)[1].unflatten(results)

    def printing(*args: PyTree) -> PyTree:
        print(pallas_call.lower(*args).as_text())
        return pallas_call(*args)

    return printing if debug else pallas_call
