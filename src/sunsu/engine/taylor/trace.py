"""The trace that takes power series through primitives, at a cost quadratic in the order.

Only products and quotients have rules of their own. A linear primitive maps each coefficient. For
any other, y = f(x) is the integral of y' = f'(x) x', which is its `jvp` rule applied to series.
That rule may lead back to f, as `sin` does through `cos`. So while one primitive is worked out, the
trace remembers every operation, and the same operation is the same series.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from sunsu.engine.core import Array, ConcreteArray, Params, Primitive, Tangent, Zero, use_trace
from sunsu.engine.core.trace import Trace, Tracer
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.eager import power_by_squaring
from sunsu.engine.primitives.elementwise import instantiate, like
from sunsu.engine.taylor import series
from sunsu.engine.taylor.series import Series
from sunsu.engine.transforms.jvp import jvp_flat

# Primitives that are linear in their inexact operands, at least between the points where they bend.
_LINEAR = {
    "add", "barrier", "broadcast", "clamp", "concatenate", "conjugate", "convert", "copy", "fft",
    "gather", "imag", "make_complex", "maximum", "minimum", "name", "negate", "overlap_add", "pad",
    "real", "reshape", "reverse", "select", "slice", "sort", "subtract", "top_k", "transpose",
    "vary", "windows",
}  # fmt: skip
_REPEATING = {"all_reduce", "cumulative", "reduce", "reduce_windows", "scatter"}
_BILINEAR = {"convolve", "dot", "multiply"}
# These are just their `program`.
_TRANSPARENT = {"call", "checkpoint", "custom_vjp_call", "pallas_call", "remat_opt"}

Rule = Callable[["TaylorTrace", Sequence[Array], Params], list[Array]]

# Set by users: what gives a primitive's results in other primitives, and what gives its derivative.
COMPOSITIONS: dict[Primitive, Callable[..., list[Array]]] = {}
DERIVATIVES: dict[Primitive, Callable[[Array], Array]] = {}


class TaylorTracer(Tracer):
    """A value that has a series. A constant needs no tracer, and gets none."""

    __slots__ = ("series",)

    def __init__(self, owner: "TaylorTrace", series: Series) -> None:
        self.owner, self.type, self.series = owner, series.value.type, series

    def known_value(self) -> Array | None:
        return self.series.value.known_value()


def _is_linear(primitive: Primitive, params: Params) -> bool:
    if primitive.name in _REPEATING:
        operation = params.get("operation") or params["combine"]
        return operation in ("add", "maximum", "minimum", "set")
    return primitive.name in _LINEAR


def _identity(x: Array) -> Hashable:
    return (x.type, x.buffer.tobytes()) if isinstance(x, ConcreteArray) and not x.ndim else id(x)


def _whole_exponent(primitive: Primitive, args: Sequence[Array], params: Params) -> int | None:
    """The exponent, if this is a power that products give. They hold at zero too."""
    if primitive is elementwise.integer_power:
        return int(params["exponent"])
    y = args[-1]
    if primitive is not elementwise.power or not isinstance(y, ConcreteArray) or y.ndim:
        return None
    return int(y) if y.type.kind == "f" and float(y).is_integer() and abs(int(y)) < 2**16 else None


class TaylorTrace(Trace):
    """Carries series of `order` terms. `loops` has the rules for primitives that hold programs."""

    name = "jet"

    def __init__(self, order: int, loops: dict[str, Rule]) -> None:
        super().__init__()
        self.order, self.loops = order, loops
        # Operands are kept beside the results, as the keys hold their `id`s.
        self.remembered: dict[Hashable, tuple[list[Array], Sequence[Array]]] | None = None

    def pack(self, found: Series) -> Array:
        """The value that stands for a series."""
        is_plain = found.is_constant or found.value.type.kind not in "fc"
        return found.value if is_plain else TaylorTracer(self, found)

    def unpack(self, x: Array) -> Series:
        """The series of a value."""
        return x.series if isinstance(x, TaylorTracer) and x.owner is self else Series(x)

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        moving = any(isinstance(x, TaylorTracer) and x.owner is self for x in args)
        if moving and primitive.name in _TRANSPARENT:
            return params["program"](*args)
        if moving and primitive in COMPOSITIONS:
            return primitive.unlisted(COMPOSITIONS[primitive](*args, **params))
        if self.remembered is not None:
            return primitive.unlisted(self._once(primitive, args, params))
        if not moving:
            return super().process(primitive, args, params)
        if primitive.name in self.loops:
            with use_trace(self.parent):
                return self.loops[primitive.name](self, args, params)
        self.remembered = {}
        try:
            results = self._once(primitive, args, params)
            with use_trace(self.parent):
                return primitive.unlisted([self.pack(self._finished(x)) for x in results])
        finally:
            self.remembered = None

    def _finished(self, x: Array) -> Series:
        """All the coefficients, which no longer hold on to what they were made from."""
        lazy = self.unpack(x)
        return series.listed(lazy.value, [lazy[k] for k in range(1, self.order + 1)])

    def _once(self, primitive: Primitive, args: Sequence[Array], params: Params) -> list[Array]:
        assert self.remembered is not None
        # A custom function is staged anew at each call, but its rule says whose it is.
        origin = getattr(params.get("rule"), "origin", None)
        key = (primitive, *map(_identity, args), origin or tuple(params.items()))
        if key not in self.remembered:
            with use_trace(self.parent):
                results = list(map(self.pack, self._propagate(primitive, args, params)))
            self.remembered[key] = results, args
        return self.remembered[key][0]

    def _propagate(
        self, primitive: Primitive, args: Sequence[Array], params: Params
    ) -> list[Series]:
        operands = list(map(self.unpack, args))
        moves = not all(x.is_constant for x in operands)
        if moves and primitive.name in _BILINEAR:
            return [series.times(functools.partial(primitive, **params), *operands)]
        if moves and primitive is elementwise.divide:
            return [series.over(*operands)]
        values = primitive.apply([x.value for x in operands], params)
        if not moves or all(value.type.kind not in "fc" for value in values):
            return list(map(Series, values))
        if slope := DERIVATIVES.get(primitive):
            return self._integrals(args, values, lambda dx: [slope(*args) * instantiate(*dx)])
        if (exponent := _whole_exponent(primitive, args, params)) is not None:
            return [_whole_power(values[0], operands[0], exponent)]
        if _is_linear(primitive, params):
            return _mapped(primitive, operands, values, params)
        if primitive is elementwise.power:
            return self._integrals(args, values, lambda slopes: _power_slope(*args, *slopes))
        function = lambda *args: primitive.apply(args, params)  # noqa: E731
        return self._integrals(
            args, values, lambda slopes: jvp_flat(function, args, slopes, "jet")[1]
        )

    def _slope(self, x: Array) -> Tangent:
        """The derivative of a value's series."""
        found = self.unpack(x)
        if found.is_constant:
            return found.zero
        rule = lambda order: series.scaled(found[order + 1], order + 1)  # noqa: E731
        return TaylorTracer(self, Series(instantiate(found[1]), rule))

    def _integrals(
        self,
        args: Sequence[Array],
        values: list[Array],
        differentiate: Callable[[list[Tangent]], Sequence[Tangent]],
    ) -> list[Series]:
        """Series that start at `values`, and whose slopes follow from those of `args`."""

        @functools.cache
        def slopes() -> Sequence[Tangent]:
            given = list(map(self._slope, args))
            with use_trace(self):
                return differentiate(given)

        def rule(position: int, order: int) -> Tangent:
            slope = slopes()[position]
            if isinstance(slope, Zero):
                return slope
            return series.scaled(self.unpack(slope)[order - 1], 1 / order)

        return [Series(value, functools.partial(rule, i)) for i, value in enumerate(values)]


def _power_slope(x: Array, y: Array, dx: Tangent, dy: Tangent) -> list[Tangent]:
    """In terms of the power itself. Its `jvp` rule would start a new power at each order."""
    result = elementwise.power(x, y)
    rate: Tangent = Zero(result.type) if isinstance(dx, Zero) else y * dx / x
    if not isinstance(dy, Zero):
        rate = elementwise.add_tangents(rate, dy * elementwise.log(elementwise.replace_zero(x)))
    return [result * instantiate(rate)]


def _whole_power(value: Array, base: Series, exponent: int) -> Series:
    if not exponent:
        return Series(value)
    if exponent < 0:
        base = series.over(Series(like(value, 1)), base)
    times = functools.partial(series.times, elementwise.multiply)
    return Series(value, power_by_squaring(base, abs(exponent), times).__getitem__)


def _mapped(
    primitive: Primitive, operands: list[Series], values: list[Array], params: Params
) -> list[Series]:
    """The results of a linear primitive, which its `jvp` rule gives order by order."""

    @functools.cache
    def terms(order: int) -> list[Tangent]:
        given = [x[order] for x in operands]
        if all(isinstance(term, Zero) for term in given):
            return [Zero(value.type.tangent()) for value in values]
        return primitive.listed(
            primitive.rule("jvp")([x.value for x in operands], given, **params)[1]
        )

    def rule(position: int, order: int) -> Tangent:
        return terms(order)[position]

    return [Series(value, functools.partial(rule, i)) for i, value in enumerate(values)]
