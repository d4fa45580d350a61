"""A jitted call taken one step at a time: `jit(f).trace(x).lower().compile()(x)`."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sunsu.engine.base.settings import check_platform, check_xla_option
from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import EAGER, ArrayType, DType, PyTree, current
from sunsu.engine.core.array import library
from sunsu.engine.core.references import argument_type
from sunsu.engine.dispatch.cost import estimate_cost
from sunsu.engine.transforms.abstract import result_shapes
from sunsu.engine.transforms.functions import argument_names, flatten_arguments

if TYPE_CHECKING:
    from sunsu.engine.dispatch.jitted import Dispatcher


class Wrapped(Protocol):
    """A function that can be traced and compiled ahead of its first call."""

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree: ...

    def trace(self, *args: PyTree, **kwargs: PyTree) -> "Traced": ...

    def lower(self, *args: PyTree, **kwargs: PyTree) -> "Lowered": ...


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """What a stage knows about one array among its arguments."""

    shape: tuple[int, ...]
    dtype: DType
    donated: bool


class MemoryStats(NamedTuple):
    """The memory that one call needs. `temp_size_in_bytes` is its scratch space off the stack."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int


class Traced:
    """A function's program for arguments of certain types."""

    def __init__(
        self, dispatcher: "Dispatcher", args: Sequence[PyTree], kwargs: Mapping[str, PyTree]
    ) -> None:
        args, kwargs, static = dispatcher.split(args, kwargs)
        leaves, tree = tree_flatten((tuple(args), kwargs))
        self.function, self.fun_name = dispatcher.function, dispatcher.name
        self.signature, self.entry = dispatcher.find(tree, map(argument_type, leaves), static)
        self.places = [SimpleNamespace(placement=getattr(x, "placement", None)) for x in leaves]
        self.donate_argnums = dispatcher.donated_leaves(tree)  # Positions among the leaves.
        self.used_up = dispatcher.used_up(self.entry, tree)
        kept = tuple(arg for position, arg in enumerate(args) if position not in static)
        self.in_tree = tree_flatten((kept, {key: kwargs[key] for key in kwargs.keys() - static}))[1]
        self.out_tree = self.entry.traced.out_tree

    @property
    def jaxpr(self) -> Any:  # Its class is the library's, which the engine cannot name.
        traced = self.entry.traced
        return library.Jaxpr.of(traced.program, traced.captured)

    @property
    def args_info(self) -> PyTree:
        types, donated = enumerate(self.signature.types), set(self.donate_argnums)
        return self.in_tree.unflatten(ArgInfo(x.shape, x.dtype, at in donated) for at, x in types)

    @property
    def in_avals(self) -> PyTree:
        return self.in_tree.unflatten(self.signature.types)

    @property
    def out_avals(self) -> list[ArrayType]:
        return list(self.entry.traced.program.output_types)

    @property
    def out_info(self) -> PyTree:
        return result_shapes(self.entry.traced)

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> "Lowered":
        """The next stage. Sunsu has no form between the program and its machine code."""
        for platform in lowering_platforms or ():
            check_platform("lowering_platforms", platform)
        return Lowered(self)


class _Stage:
    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self.in_tree, self.out_tree = traced.in_tree, traced.out_tree
        self.args_info, self.out_info = traced.args_info, traced.out_info
        self.in_avals, self.donate_argnums = traced.in_avals, traced.donate_argnums

    def cost_analysis(self) -> dict[str, float]:
        """Estimates of the "flops" and "transcendentals" of one call."""
        return estimate_cost(self._traced.entry.traced.program)


class Lowered(_Stage):
    """A program that is ready to be compiled."""

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The program, as `make_jaxpr` prints it."""
        return repr(self._traced.jaxpr)

    def compiler_ir(self, dialect: str | None = None) -> None:
        """None, which is how JAX says that a back end has no such object. Use `as_text`."""

    def compile(self, compiler_options: Mapping[str, object] | None = None) -> "Compiled":
        """Make the machine code, which later calls of the jitted function use too."""
        for name, value in (compiler_options or {}).items():
            check_xla_option(name, value)
        return Compiled(self._traced)


class Compiled(_Stage):
    """Machine code for one signature. Call it without the static arguments."""

    def __init__(self, traced: Traced) -> None:
        super().__init__(traced)
        self._plan = traced.entry.plan(traced.used_up, traced.places)

    def as_text(self) -> str:
        """The LLVM assembly of the program."""
        # These load LLVM and the code generator.
        from sunsu.engine.compiler.generate import generate
        from sunsu.engine.runtime import machine

        return generate(self._plan.program, machine.chosen_target()).text

    def runtime_executable(self) -> object:
        """What runs the code. Nothing about it is promised, as in JAX."""
        return self._plan

    def memory_analysis(self) -> MemoryStats:
        """The memory that a call needs."""
        code, program = self._plan.executable, self._plan.program
        in_place = [*self._plan.deleted, *self._plan.lent]
        return MemoryStats(
            sum(each.size * each.dtype.itemsize for each in self._traced.signature.types),
            sum(each.nbytes for each in program.output_types),
            sum(program.inputs[position].type.nbytes for position in in_place),
            code.arena_bytes if code else 0,
        )

    def __call__(self, /, *args: PyTree, **kwargs: PyTree) -> PyTree:
        traced = self._traced
        if current.trace is not EAGER:
            raise TypeError(
                f"The compiled {traced.fun_name} cannot be transformed. Call the jitted function."
            )
        if traced.entry.has_references:
            return library.references.call_compiled(traced, args, kwargs)
        leaves, tree = flatten_arguments(traced.function, args, kwargs, "jit")
        if tree != self.in_tree:
            raise TypeError(
                f"{traced.fun_name} was compiled for the arguments {self.in_tree}, not {tree}."
            )
        for position, (leaf, expected) in enumerate(zip(leaves, traced.signature.types)):
            if (leaf.shape, leaf.dtype) != (expected.shape, expected.dtype):
                name = argument_names(traced.function, traced.signature.tree)[position]
                raise TypeError(
                    f"{traced.fun_name} was compiled with {expected} for the argument {name}, "
                    f"and called with {leaf.type}."
                )
        if (entry := traced.entry).record and entry.record.captures is not None:
            entry.record.captures.examine(may_retrace=False)
        return entry.call(lambda xs: entry.plan(traced.used_up, xs)(xs), leaves)
