"""Traces, which give primitives their meaning, and tracers, the values that they pass around.

Each thread has one current trace, and every primitive goes to it whatever its operands are. A
transformation makes its own trace current, runs the user's function, and interprets each
primitive by applying others under its parent. The outermost trace computes with NumPy.
"""

import contextvars
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from sunsu.engine.base import errors
from sunsu.engine.base.activity import Kind, Span, profilers
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.placement.shardings import follow, home_sharding
from sunsu.engine.base.settings import active
from sunsu.engine.core.array import Array
from sunsu.engine.core.concrete import ConcreteArray, as_typed, from_buffer, with_placement
from sunsu.engine.core.invalid_values import checked
from sunsu.engine.core.rules import Params
from sunsu.engine.core.source import user_source
from sunsu.engine.core.types import ArrayType

if TYPE_CHECKING:
    from sunsu.engine.core.primitive import Primitive


class Trace:
    """An interpreter of primitives. `with trace:` makes it current, and ends it afterwards."""

    name = "a transformation"  # What error messages call it.
    differentiates = False  # Whether it runs custom derivative rules.

    def __init__(self) -> None:
        self.parent: Trace = current.trace
        self.ended = False

    def process(self, primitive: "Primitive", args: Sequence[Array], params: Params) -> Any:
        """Apply `primitive`, returning a list if it has multiple results. By default, unchanged."""
        with use_trace(self.parent):
            return self.parent.process(primitive, args, params)

    def __enter__(self) -> Self:
        current.trace = self
        return self

    def __exit__(self, *exception: object) -> None:
        current.trace = self.parent
        self.ended = True


class use_trace:  # noqa: N801
    """Make an existing trace current inside a `with` block."""

    __slots__ = ("before", "trace")

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.before = current.trace
        current.trace = self.trace

    def __exit__(self, *exception: object) -> None:
        current.trace = self.before


class Tracer(Array):
    """An array that belongs to a trace. Python may branch on it only if its value is known."""

    __slots__ = ("__weakref__", "lineage", "owner", "type")
    owner: Trace

    def known_value(self) -> Array | None:
        return None

    def provenance(self) -> str:
        """A sentence on where this value came from, for error messages."""
        return f"It is traced by {self.owner.name}."

    def refuse(self, error: type[Exception], action: str, fix: str) -> NoReturn:
        raise error(
            f"{user_source()}: {action} needs the value of a traced {self.type}, which is not "
            f"known yet. {self.provenance()}\n{fix}"
        )

    def _value(self, error: type[Exception], action: str, fix: str) -> Any:
        value = self.known_value()
        return self.refuse(error, action, fix) if value is None else value

    def __bool__(self) -> bool:
        self._check_truth()
        fix = f"Branch with jnp.where, lax.cond or lax.while_loop. {_STATIC}"
        return bool(self._value(errors.TracerBoolConversionError, "A Python condition", fix))

    def __index__(self) -> int:
        self._check_scalar("an index", kinds="iu")
        fix = f"Index an array rather than a list, and loop with lax.fori_loop. {_STATIC}"
        value = self._value(errors.TracerIntegerConversionError, "Use as a Python integer", fix)
        return int(value.__index__())

    def __int__(self) -> int:
        self._check_scalar("int")
        return int(self._value(errors.ConcretizationTypeError, "int()", _CAST))

    def __float__(self) -> float:
        self._check_scalar("float")
        self.refuse(errors.ConcretizationTypeError, "float()", _CAST)

    def __complex__(self) -> complex:
        self._check_scalar("complex")
        self.refuse(errors.ConcretizationTypeError, "complex()", _CAST)

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        fix = "Use jnp in place of numpy here; to index a NumPy array, wrap it in jnp.asarray."
        self.refuse(errors.TracerArrayConversionError, "Conversion to NumPy", fix)

    def item(self, *index: int) -> Any:
        return self._value(errors.ConcretizationTypeError, "item()", _CAST).item(*index)

    def tolist(self) -> NoReturn:
        self.refuse(errors.ConcretizationTypeError, "tolist()", _RETURN)

    def tobytes(self, order: str = "C") -> NoReturn:
        self.refuse(errors.ConcretizationTypeError, "tobytes()", _RETURN)

    def __bytes__(self) -> NoReturn:
        self.refuse(errors.ConcretizationTypeError, "bytes()", _RETURN)

    def __reduce__(self) -> NoReturn:
        self.refuse(errors.ConcretizationTypeError, "Pickling", _RETURN)

    def __copy__(self) -> "Tracer":
        return self

    def __deepcopy__(self, memo: object) -> "Tracer":
        return self

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}<{'~' if self.type.weak else ''}{self.type}>"


_STATIC = "If the value rarely changes, list its argument in static_argnums."
_CAST = f"Keep it an array, and change its dtype with astype. {_STATIC}"
_RETURN = "Return the array from the function and convert it outside, or use debug.print."


def escaped(tracer: Tracer) -> errors.UnexpectedTracerError:
    """The error for a tracer that is used outside the trace that made it."""
    return errors.UnexpectedTracerError(
        f"{user_source()}: a traced {tracer.type} is used after it leaked out of "
        f"{tracer.owner.name}. {tracer.provenance()}\n"
        "Return the value from the function, rather than storing it in a global or an object."
    )


def concrete_value(value: object, purpose: str) -> Any:
    """`value` itself, or the values behind a tracer; an error if `purpose` cannot have them."""
    if isinstance(value, Tracer):
        return value._value(errors.ConcretizationTypeError, purpose, _STATIC)
    return value


# NumPy keeps its error state in a context variable. Entering a copy of this context silences
# overflow and NaN warnings at a twentieth of the cost of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class EagerTrace(Trace):
    """The outermost trace: runs each primitive's NumPy rule at once."""

    def __init__(self) -> None:
        self.parent, self.ended = self, False

    def process(self, primitive: "Primitive", args: Sequence[Any], params: Params) -> Any:
        settings = active.settings
        if settings.jax_debug_nans or settings.jax_debug_infs:
            return checked(self._apply, primitive, args, params)
        if profilers:
            with Span(Kind.EAGER, primitive.name):
                return self._apply(primitive, args, params)
        return self._apply(primitive, args, params)

    def _apply(
        self, primitive: "Primitive", args: Sequence[Any], params: Params, placing: bool = True
    ) -> Any:
        if job.places_arrays and placing and _is_placed(primitive, args):
            return self._process_placed(primitive, args, params)
        try:
            buffers = [arg.buffer for arg in args]
        except AttributeError:
            raise escaped(next(arg for arg in args if isinstance(arg, Tracer))) from None
        if primitive.execute is not None:
            return primitive.execute(*args, **params)
        types = primitive.result_types(args, params)
        if primitive.evaluate is None:
            return primitive.rule("expand")(*args, **params)
        values: Any = QUIET.copy().run(primitive.evaluate, *buffers, **params)
        if primitive.multiple_results:
            return [_wrap(*pair) for pair in zip(types, values, strict=True)]
        return _wrap(types, values)

    def _process_placed(self, primitive: "Primitive", args: Sequence[Any], params: Params) -> Any:
        """A result is where the primitive puts it, or else follows the operands."""
        for arg in args:
            if isinstance(arg, Tracer):
                raise escaped(arg)
        if primitive.places is not None:
            return primitive.rule("execute")(*args, **params)
        known = [(arg.shape, arg.placement) for arg in args if arg.placement]
        bare, results = [ConcreteArray(x.type, x.buffer) for x in args], []
        for x in primitive.listed(self._apply(primitive, bare, params, placing=False)):
            placement = as_typed(x.type, follow(x.shape, known) or home_sharding())
            results.append(with_placement(x.type, x.buffer, placement))
        return primitive.unlisted(results)


def _is_placed(primitive: "Primitive", args: Sequence[Array]) -> bool:
    placements = (getattr(arg, "placement", None) for arg in args)
    return bool(primitive.places or any(placements) or home_sharding())


def _wrap(result_type: ArrayType, values: object) -> ConcreteArray:
    values = np.asarray(values, order="C")
    if values.dtype is result_type.dtype:
        return ConcreteArray(result_type, values)
    return QUIET.copy().run(from_buffer, result_type, values)


EAGER = EagerTrace()


class _Current(threading.local):
    trace: Trace = EAGER


current = _Current()


def running_traces() -> Iterator[Trace]:
    """This thread's traces from the current one outwards, without `EAGER`."""
    trace = current.trace
    while trace is not EAGER:
        yield trace
        trace = trace.parent
