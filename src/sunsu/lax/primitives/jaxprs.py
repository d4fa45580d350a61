"""`Jaxpr`: a program in JAX's vocabulary, for code that walks, edits, builds or evaluates one.

One that was traced holds a `Program`, and translates it when its equations are first asked for.
From then on those equations are what runs, since their reader may change them in place.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Params, PyTree, Source, user_source
from sunsu.engine.core.program import Atom, Equation, Printer, Program, Var
from sunsu.engine.core.rules import BatchAxis
from sunsu.engine.core.source import UNKNOWN, replay
from sunsu.engine.core.staging import JitTracer, StagingTrace, scalars_captured
from sunsu.engine.core.trace import Tracer
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.core.types import ArrayType
from sunsu.engine.transforms.abstract import result_shapes, stage_on_types
from sunsu.engine.transforms.batch import BatchTrace
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.functions import Function, check_callable, positions_of, wraps
from sunsu.lax.primitives.vocabulary import Primitive, show


class DebugInfo(NamedTuple):
    """What error messages say about a traced function."""

    traced_for: str
    func_src_info: str
    arg_names: tuple[str, ...] | None = None
    result_paths: object = None

    @property
    def func_name(self) -> str:
        return self.func_src_info.partition(" ")[0]

    def with_unknown_names(self) -> "DebugInfo":
        return self._replace(arg_names=None, result_paths=None)


class NameStack(tuple[str, ...]):
    """The scopes around an equation. A traced one has none: it carries the user's line instead."""

    def extend(self, name: str) -> "NameStack":
        return NameStack((*self, name))

    def __str__(self) -> str:
        return "/".join(self)


class SourceInfo(NamedTuple):
    """Where an equation comes from."""

    traceback: Source | None = None
    name_stack: NameStack = NameStack()

    def replace(self, **changes: Any) -> "SourceInfo":
        return self._replace(**changes)

    def __str__(self) -> str:
        return str(self.traceback or UNKNOWN)


class Literal(core.Literal):
    """A constant operand."""

    __slots__ = ()

    def __init__(self, val: ArrayLike, aval: ArrayType | None = None) -> None:
        if not isinstance(val, ConcreteArray):
            val = core.from_buffer(aval or core.type_of(val), val)
        super().__init__(val)


@dataclass(eq=False)
class JaxprEqn:
    """`outvars = primitive.bind(*invars, **params)`."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: Primitive
    params: Params
    effects: Iterable[Hashable] = frozenset()
    source_info: SourceInfo | None = None
    ctx: object = None

    replace = replace


class _Translation(StagingTrace):
    """Records each of our primitives as JAX's."""

    def __init__(self) -> None:
        super().__init__("a jaxpr")
        self.translated: list[JaxprEqn] = []

    def atom(self, value: Array) -> Atom:
        return value.variable if isinstance(value, JitTracer) else Literal(value)

    def process(self, primitive: core.Primitive, args: Sequence[Array], params: Params) -> object:
        types = primitive.listed(primitive.result_types(args, params))
        theirs, operands, shown = show(primitive, args, params)
        inputs, outputs = list(map(self.atom, operands)), list(map(Var, types))
        effects = Equation(primitive, inputs, outputs, params).effects
        source = SourceInfo(user_source())
        self.translated.append(JaxprEqn(inputs, outputs, theirs, shown, effects, source))
        return primitive.unlisted([JitTracer(self, var) for var in outputs])


def _translate(program: Program) -> tuple[list[JaxprEqn], list[Atom]]:
    with _Translation() as trace:
        results = program(*[JitTracer(trace, var) for var in program.inputs])
    return trace.translated, list(map(trace.atom, results))


def translated(equation: Equation) -> JaxprEqn:
    """The one of JAX's equations that has the results of `equation`."""
    with _Translation() as trace:
        equation.apply([JitTracer(trace, Var(atom.type)) for atom in equation.inputs])
    return trace.translated[-1]


class Jaxpr:
    """A program, and the values `consts` of its `constvars` if they are known.

    `Jaxpr(jaxpr, consts)`, also called `ClosedJaxpr`, is another one with these values.
    """

    is_high = False
    _program: Program | None
    _body: tuple[list[JaxprEqn], list[Atom]] | None

    def __init__(
        self,
        constvars: "Sequence[Var] | Jaxpr" = (),
        invars: Sequence[Any] = (),
        outvars: Sequence[Atom] = (),
        eqns: Sequence[JaxprEqn] = (),
        effects: Iterable[Hashable] = frozenset(),
        debug_info: DebugInfo | None = None,
        is_high: bool = False,
        consts: Sequence[Array] | None = None,
        jaxpr: "Jaxpr | None" = None,
    ) -> None:
        self.constvars, self.invars = list[Var](), list(invars)
        self.effects, self.debug_info = effects, debug_info or DebugInfo("make_jaxpr", "<unknown>")
        self._program, self._body = None, (list(eqns), list(outvars))
        if isinstance(constvars, Jaxpr):
            jaxpr, consts = constvars, invars if consts is None else consts
        else:
            self.constvars = list(constvars)
        if jaxpr is not None:
            vars(self).update(vars(jaxpr))
        self.consts: list[Array] = list(consts or ())
        self.literals = self.consts
        if len(self.consts) not in (0, len(self.constvars)):
            raise ValueError(f"Expected {len(self.constvars)} constants, not {len(self.consts)}.")

    @staticmethod
    def of(program: Program, consts: Sequence[Array] = ()) -> "Jaxpr":
        """A view of `program`, whose first inputs have these values."""
        inputs, count = program.inputs, len(consts)
        view = Jaxpr(inputs[:count], inputs[count:], effects=program.effects, consts=consts)
        view._program, view._body = program, None
        return view

    @property
    def jaxpr(self) -> "Jaxpr":
        """Itself, but without constants that are traced: libraries keep it beyond their trace."""
        if not any(isinstance(each, Tracer) for each in self.consts):
            return self
        return vars(self).setdefault("_open", Jaxpr(self, ()))

    @property
    def program(self) -> Program:
        """The function from the `all_invars`, in our own equations."""
        if self._body is None and self._program is not None:
            return self._program
        return stage_closed(self.evaluate, [var.type for var in self.all_invars])

    def _translation(self) -> tuple[list[JaxprEqn], list[Atom]]:
        self._body = self._body or _translate(self.program)
        return self._body

    @property
    def eqns(self) -> list[JaxprEqn]:
        return self._translation()[0]

    @property
    def outvars(self) -> list[Atom]:
        return self._translation()[1]

    @property
    def all_invars(self) -> list[Var]:
        return self.constvars + self.invars

    @property
    def num_consts(self) -> int:
        return len(self.constvars)

    @property
    def in_avals(self) -> list[ArrayType]:
        return [var.type for var in self.invars]

    @property
    def out_avals(self) -> list[ArrayType]:
        return [atom.type for atom in (self._body[1] if self._body else self.program.outputs)]

    def evaluate(self, *args: ArrayLike) -> list[Array]:
        """Apply the equations to the constants and the arguments, under the current trace."""
        if len(args) != len(self.all_invars):
            count = len(args) - len(self.constvars)
            raise TypeError(f"The program takes {len(self.invars)} arrays, but got {count}.")
        if self._body is None:
            return self.program(*args)
        values: dict[Atom, Array] = dict(zip(self.all_invars, map(core.as_array, args)))

        def read(atom: Atom) -> Array:
            return atom.value if isinstance(atom, core.Literal) else values[atom]

        for each in self.eqns:
            primitive, params = each.primitive, each.primitive.get_bind_params(each.params)
            with user_context(each.source_info and each.source_info.traceback):
                results = primitive.bind(*map(read, each.invars), **params)
            values.update(zip(each.outvars, primitive.arrays(results), strict=True))
        return list(map(read, self.outvars))

    def replace(self, *, jaxpr: "Jaxpr | None" = None, **changes: Any) -> "Jaxpr":
        """A copy in which some of the constructor's arguments are different."""
        source = jaxpr or self
        keeps_constants = "constvars" not in changes and source.num_consts == self.num_consts
        fields: Params = {"consts": self.consts if keeps_constants else ()}
        if changes.keys() <= {"consts"}:
            return Jaxpr(jaxpr=source, **fields | changes)
        names = "constvars", "invars", "outvars", "eqns", "effects", "debug_info"
        return Jaxpr(**{name: getattr(source, name) for name in names} | fields | changes)

    def with_consts(self, consts: Sequence[ArrayLike]) -> "Jaxpr":
        """A copy in which the first inputs have these values."""
        copy, inputs = Jaxpr(self, ()), self.all_invars
        copy.constvars, copy.invars = inputs[: len(consts)], inputs[len(consts) :]
        return Jaxpr(copy, consts)

    def map_jaxpr(self, f: Callable[["Jaxpr"], "Jaxpr"]) -> "Jaxpr":
        return Jaxpr(f(self), self.consts)

    def pretty_print(self, **options: object) -> str:
        """The program as text."""
        return _Printer().jaxpr(self, "")

    __repr__ = pretty_print


class _Printer(Printer):
    def type(self, atom: Atom) -> str:
        return atom.type.str_short(True)

    def atom(self, atom: Atom) -> str:
        suffix = f":{self.type(atom)}" if isinstance(atom, core.Literal) else ""
        return super().atom(atom) + suffix

    def param(self, param: object, indent: str) -> str:
        if isinstance(param, tuple) and param and isinstance(param[0], Jaxpr):
            return f"({', '.join(self.jaxpr(each, indent) for each in param)})"
        return self.jaxpr(param, indent) if isinstance(param, Jaxpr) else str(param)

    def jaxpr(self, jaxpr: Jaxpr, indent: str) -> str:
        equations, outputs = jaxpr._body or _translate(jaxpr.program)
        lines = [f"{{ lambda {self.binders(jaxpr.constvars)}; {self.binders(jaxpr.invars)}. let"]
        inner = indent + "    "
        for each in equations:
            given = sorted(item for item in each.params.items() if item[1] is not None)
            params = " ".join(f"{name}={self.param(value, inner)}" for name, value in given)
            lines.append(inner + self.line(each.outvars, each.primitive.name, params, each.invars))
        results = ", ".join(map(self.atom, outputs)) + "," * (len(outputs) == 1)
        return "\n".join([*lines, f"{indent}  in ({results}) }}"])


@contextlib.contextmanager
def user_context(traceback: Source | None, *, name_stack: object = None) -> Iterator[None]:
    """Inside this block, new equations come from this line of the user's."""
    before, replay.source = replay.source, traceback or replay.source
    try:
        yield
    finally:
        replay.source = before


def flags_for(flags: bool | Sequence[bool], items: Sized) -> tuple[bool, ...]:
    """One flag for each item, where a single one stands for all."""
    return (flags,) * len(items) if isinstance(flags, bool) else tuple(flags)


@core.memoised
def inner_jaxpr(program: Program) -> Jaxpr:
    """The view of a program that an equation holds. Libraries key their caches on its identity."""
    return Jaxpr.of(program)


def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[ArrayLike], *args: ArrayLike, propagate_source_info: bool = True
) -> list[Array]:
    """Apply a program to its constants and to flat arguments."""
    return jaxpr.evaluate(*consts, *args)


def jaxpr_as_fun(closed_jaxpr: Jaxpr) -> Callable[..., list[Array]]:
    """The program as a function from flat arguments to a list of results."""
    return lambda *args: closed_jaxpr.evaluate(*closed_jaxpr.consts, *args)


def make_jaxpr(
    fun: Function,
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Function:
    """A function that gives the program of `fun` for some arguments.

    `axis_env` lists the names and sizes of mapped axes that `fun` may refer to. With
    `return_shape`, the result is a pair whose second item is what `eval_shape` gives.
    """
    check_callable(fun, "make_jaxpr")

    @short_tracebacks
    def program_of(*args: PyTree, **kwargs: PyTree) -> PyTree:
        positions = positions_of(static_argnums, len(args), "static_argnums", ValueError)
        with scalars_captured(), contextlib.ExitStack() as axes:
            for name, size in axis_env or ():
                axes.enter_context(BatchTrace(BatchAxis(size, name)))
            static: dict[int | str, object] = {position: args[position] for position in positions}
            traced = stage_on_types(fun, args, kwargs, "make_jaxpr", static)
        closed = Jaxpr.of(traced.program, traced.captured)
        return (closed, result_shapes(traced)) if return_shape else closed

    return wraps(fun, program_of)
