"""Programs under JAX's names, for code that walks, edits or evaluates what `make_jaxpr` gives.

These are views: the core never reads them. For any equation,
`eqn.primitive.bind(*operands, **eqn.params)` applies it again.
"""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sunsu.engine.core import (
    Array,
    ArrayType,
    Atom,
    Cond,
    Equation,
    Literal,
    Primitive,
    Program,
    Scan,
    Source,
    Var,
    While,
    as_array,
    memoised,
)
from sunsu.engine.primitives import shape
from sunsu.engine.transforms.closing import stage_closed


class JaxprPrimitive:
    """A primitive as an equation shows it. `renamed` maps its own parameters to JAX's."""

    call_primitive = map_primitive = False

    def __init__(
        self,
        name: str,
        core: Primitive,
        renamed: dict[str, str] | None = None,
        fixed: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.core, self.multiple_results = name, core, core.multiple_results
        self.renamed, self.fixed = renamed or {}, fixed or {}

    def show(self, equation: Equation) -> tuple[list[Atom], dict[str, Any]]:
        """The operands and the parameters that `bind` takes for this equation."""
        params = {k: v for k, v in equation.params.items() if k not in self.fixed}
        return list(equation.inputs), {self.renamed.get(k, k): _shown(v) for k, v in params.items()}

    def bind(self, *args: Any, **params: Any) -> Any:
        """Apply the primitive under the current trace."""
        own = {theirs: name for name, theirs in self.renamed.items()}
        given = {k: v for k, v in params.items() if v is not None or k not in _WITHOUT_EFFECT}
        return self.core(*args, **{own.get(k, k): _own(v) for k, v in given.items()}, **self.fixed)

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """The keywords for `bind`, which are an equation's parameters as they stand."""
        return params

    def __repr__(self) -> str:
        return self.name


_WITHOUT_EFFECT = {"accuracy", "out_dtype", "out_sharding", "precision", "sharding"}


def _shown(param: Any) -> Any:
    if isinstance(param, tuple) and param and isinstance(param[0], Program):
        return tuple(map(_closed, param))
    return _closed(param) if isinstance(param, Program) else param


def _own(param: Any) -> Any:
    if isinstance(param, tuple) and param and isinstance(param[0], ClosedJaxpr):
        return tuple(map(_own, param))
    if isinstance(param, ClosedJaxpr) and param.consts:
        return stage_closed(jaxpr_as_fun(param), param.in_avals)
    param = param.jaxpr if isinstance(param, ClosedJaxpr) else param
    return param.program if isinstance(param, Jaxpr) else param


class _Select(JaxprPrimitive):
    def show(self, equation: Equation) -> Any:
        predicate, on_true, on_false = equation.inputs
        return [predicate, on_false, on_true], {}

    def bind(self, predicate: Any, on_false: Any, on_true: Any) -> Any:  # type: ignore[override]
        return self.core(predicate, on_true, on_false)


class _Broadcast(JaxprPrimitive):
    def show(self, equation: Equation) -> Any:
        [operand], target = equation.inputs, equation.params["shape"]
        axes = tuple(range(len(target) - operand.ndim, len(target)))
        return [operand], {"shape": target, "broadcast_dimensions": axes}

    def bind(self, operand: Any, **params: Any) -> Any:  # type: ignore[override]
        operand, target = as_array(operand), tuple(params["shape"])
        added = [axis for axis in range(len(target)) if axis not in params["broadcast_dimensions"]]
        return self.core(shape.expand_dims(operand, added), shape=target)


class _Dot(JaxprPrimitive):
    def show(self, equation: Equation) -> Any:
        params = equation.params
        numbers, dtype = (params["contracting"], params["batch"]), params["dtype"]
        return list(equation.inputs), {
            "dimension_numbers": numbers,
            "preferred_element_type": dtype,
        }

    def bind(self, *args: Any, **params: Any) -> Any:
        contracting, batch = (tuple(map(tuple, pair)) for pair in params["dimension_numbers"])
        dtype = params.get("preferred_element_type") or as_array(args[0]).dtype
        return self.core(*args, contracting=contracting, batch=batch, dtype=dtype)


class _While(JaxprPrimitive):
    """Both programs take the same constants, and JAX lists them once for each."""

    def show(self, equation: Equation) -> Any:
        loop: While = equation.params["loop"]
        shown = {"cond_jaxpr": _closed(loop.condition), "body_jaxpr": _closed(loop.body)}
        operands = [*loop.inputs(equation.inputs).constants, *equation.inputs]
        count = loop.constant_count
        return operands, shown | {"cond_nconsts": count, "body_nconsts": count}

    def bind(self, *args: Any, **params: Any) -> Any:
        tested, stepped = params["cond_nconsts"], params["body_nconsts"]
        condition, body = _own(params["cond_jaxpr"]), _own(params["body_jaxpr"])
        types = condition.input_types[:tested] + body.input_types
        loop = While(
            stage_closed(lambda *x: condition(*x[:tested], *x[tested + stepped :]), types),
            stage_closed(lambda *x: body(*x[tested:]), types),
            tested + stepped,
        )
        return self.core(*args, loop=loop)


class _Recorded(JaxprPrimitive):
    """Its one parameter is a record, whose fields JAX lists separately."""

    def show(self, equation: Equation) -> Any:
        [record] = equation.params.values()
        fields = record._asdict().items()
        return list(equation.inputs), {self.renamed.get(k, k): _shown(v) for k, v in fields}

    def bind(self, *args: Any, **params: Any) -> Any:
        name, kind = ("loop", Scan) if self.name == "scan" else ("choice", Cond)
        record = kind(*(_own(params[self.renamed.get(k, k)]) for k in kind._fields))
        return self.core(*args, **{name: record})


_SPECIAL = {
    "select": _Select, "broadcast": _Broadcast, "dot": _Dot, "while": _While, "scan": _Recorded,
    "cond": _Recorded,
}  # fmt: skip

# Primitives that are not listed keep their own names. After a colon comes an `operation`.
_NAMES = {
    "absolute": "abs", "bit_and": "and", "bit_not": "not", "bit_or": "or", "bit_xor": "xor",
    "bitcast": "bitcast_convert_type", "broadcast": "broadcast_in_dim", "conjugate": "conj",
    "convert": "convert_element_type", "divide": "div", "dot": "dot_general", "equal": "eq",
    "integer_power": "integer_pow", "leading_zeros": "clz", "less": "lt", "less_equal": "le",
    "make_complex": "complex", "maximum": "max", "minimum": "min", "multiply": "mul",
    "negate": "neg", "next_after": "nextafter", "not_equal": "ne", "power": "pow",
    "remainder": "rem", "reverse": "rev", "select": "select_n", "subtract": "sub",
    "reduce:add": "reduce_sum", "reduce:multiply": "reduce_prod", "reduce:maximum": "reduce_max",
    "reduce:minimum": "reduce_min", "reduce:bit_and": "reduce_and", "reduce:bit_or": "reduce_or",
    "reduce:bit_xor": "reduce_xor", "cumulative:add": "cumsum", "cumulative:multiply": "cumprod",
    "cumulative:maximum": "cummax", "cumulative:minimum": "cummin",
}  # fmt: skip
_PARAMETERS = {
    "bitcast": {"dtype": "new_dtype"},
    "concatenate": {"axis": "dimension"},
    "convert": {"dtype": "new_dtype", "weak": "weak_type"},
    "custom_jvp_call": {"program": "call_jaxpr"},
    "custom_vjp_call": {"program": "call_jaxpr"},
    "integer_power": {"exponent": "y"},
    "pad": {"config": "padding_config"},
    "reshape": {"shape": "new_sizes"},
    "reverse": {"axes": "dimensions"},
    "scan": {"body": "jaxpr", "constant_count": "num_consts", "carry_count": "num_carry"},
    "slice": {"starts": "start_indices", "limits": "limit_indices"},
}

views: dict[tuple[Primitive, str | None], JaxprPrimitive] = {}


def view_of(core: Primitive, operation: Any = None) -> JaxprPrimitive:
    """The one object that stands for `core`, with this `operation` if JAX has one for each."""
    variant = isinstance(operation, str) and _NAMES.get(f"{core.name}:{operation}")
    key = core, operation if variant else None
    if key not in views:
        name = variant or _NAMES.get(core.name, core.name)
        fixed = {"operation": operation} if variant else None
        made = _SPECIAL.get(core.name, JaxprPrimitive)(
            name, core, _PARAMETERS.get(core.name), fixed
        )
        views.setdefault(key, made)
    return views[key]


class JaxprEqn(NamedTuple):
    """`outvars = primitive.bind(*invars, **params)`."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: JaxprPrimitive
    params: dict[str, Any]
    effects: frozenset[Any]
    source_info: Source

    def replace(self, **changes: Any) -> "JaxprEqn":
        """A copy with some parts changed."""
        return self._replace(**changes)


def _equation_view(equation: Equation) -> JaxprEqn:
    view = view_of(equation.primitive, equation.params.get("operation"))
    inputs, params = view.show(equation)
    return JaxprEqn(inputs, list(equation.outputs), view, params, equation.effects, equation.source)


class Jaxpr:
    """A program, whose first `constant_count` inputs are the values that it closed over."""

    def __init__(self, program: Program, constant_count: int = 0) -> None:
        self.program, self.effects = program, program.effects
        self.constvars = list(program.inputs[:constant_count])
        self.invars = list(program.inputs[constant_count:])
        self.outvars = list(program.outputs)

    @functools.cached_property
    def eqns(self) -> Sequence[JaxprEqn]:
        return tuple(map(_equation_view, self.program.equations))

    @property
    def in_avals(self) -> list[ArrayType]:
        return [var.type for var in self.invars]

    @property
    def out_avals(self) -> list[ArrayType]:
        return [atom.type for atom in self.outvars]

    def replace(self, **changes: Any) -> "Jaxpr":
        """A program with other `eqns`, `constvars`, `invars` or `outvars`, and new variables."""
        if unknown := changes.keys() - {"eqns", "constvars", "invars", "outvars"}:
            raise ValueError(f"A Jaxpr has no {min(unknown)!r} to replace.")
        draft = copy.copy(self)
        vars(draft).update(changes)
        types = [var.type for var in (*draft.constvars, *draft.invars)]
        return Jaxpr(stage_closed(draft._interpret, types), len(draft.constvars))

    def _interpret(self, *args: Array) -> list[Array]:
        values: dict[Atom, Array] = dict(zip([*self.constvars, *self.invars], args, strict=True))

        def read(atom: Atom) -> Array:
            return atom.value if isinstance(atom, Literal) else values[atom]

        for equation in self.eqns:
            results = equation.primitive.bind(*map(read, equation.invars), **equation.params)
            results = results if equation.primitive.multiple_results else [results]
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, self.outvars))

    def pretty_print(self, **options: Any) -> str:
        """The program as text, in Sunsu's own names."""
        return repr(self.program)

    __repr__ = pretty_print


class ClosedJaxpr:
    """What `make_jaxpr` gives: a program, and the values of its constants."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Array]) -> None:
        if len(consts) != len(jaxpr.constvars):
            raise ValueError(f"Expected {len(jaxpr.constvars)} constants, but got {len(consts)}.")
        self.jaxpr, self.consts, self.literals = jaxpr, list(consts), list(consts)
        self.constvars, self.invars, self.outvars = jaxpr.constvars, jaxpr.invars, jaxpr.outvars
        self.in_avals, self.out_avals = jaxpr.in_avals, jaxpr.out_avals
        self.effects, self.pretty_print = jaxpr.effects, jaxpr.pretty_print

    @property
    def eqns(self) -> Sequence[JaxprEqn]:
        return self.jaxpr.eqns

    def replace(self, *, jaxpr: Jaxpr | None = None, consts: Any = None) -> "ClosedJaxpr":
        """A copy with another program or other constants."""
        return ClosedJaxpr(jaxpr or self.jaxpr, self.consts if consts is None else consts)

    def __repr__(self) -> str:
        return repr(self.jaxpr)


@memoised
def _closed(program: Program) -> ClosedJaxpr:
    return ClosedJaxpr(Jaxpr(program), ())


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any) -> list[Array]:
    """Apply a program that `make_jaxpr` gave to flat arguments."""
    if len(args) != len(jaxpr.invars):
        raise TypeError(f"The program takes {len(jaxpr.invars)} arrays, but got {len(args)}.")
    return jaxpr.program(*map(as_array, (*consts, *args)))


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    """The program as a function from flat arguments to a list of results."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)


def jaxprs_in_params(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """The programs among an equation's parameters."""
    for param in params.values():
        for each in param if isinstance(param, tuple) else (param,):
            if isinstance(each, Jaxpr | ClosedJaxpr):
                yield each.jaxpr if isinstance(each, ClosedJaxpr) else each


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The programs that the equations of `jaxpr` hold, one level down."""
    for equation in jaxpr.eqns:
        yield from jaxprs_in_params(equation.params)
