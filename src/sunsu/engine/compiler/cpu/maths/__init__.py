"""Code for each elementwise primitive, on any dtype and any number of lanes.

Nothing here calls a library or has undefined behaviour, and no result depends on the number of
lanes or on a neighbouring lane. `docs/accuracy.md` has the error bounds.
"""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence

from sunsu.engine.base.dtypes import I64, KINDS, U64, WIDER, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.maths import arithmetic, ciphers, complex_numbers, floats, formats
from sunsu.engine.compiler.cpu.maths.calls import called, parts_of
from sunsu.engine.compiler.cpu.maths.formats import Element, constant, decode, encode, memory_dtype
from sunsu.engine.core import Params
from sunsu.engine.primitives.eager import power_by_squaring

__all__ = ["apply", "constant", "cost", "decode", "encode", "memory_dtype", "supports"]

# The functions of real floats that take many instructions: the module that defines each, which is
# loaded when a program first needs it, and roughly how many instructions in float32.
_FUNCTIONS = {
    "exp": ("exponentials", 13),
    "exp2": ("exponentials", 13),
    "expm1": ("exponentials", 20),
    "logistic": ("exponentials", 16),
    "tanh": ("exponentials", 18),
    "sech_squared": ("exponentials", 22),
    "sech_squared_of_half": ("exponentials", 19),
    "sinh": ("exponentials", 24),
    "cosh": ("exponentials", 18),
    "log": ("logarithms", 14),
    "log1p": ("logarithms", 17),
    "asinh": ("logarithms", 34),
    "acosh": ("logarithms", 32),
    "atanh": ("logarithms", 28),
    "rsqrt": ("powers", 6),
    "cbrt": ("powers", 26),
    "power": ("powers", 70),
    "half_power": ("powers", 10),
    "sin": ("trigonometry", 20),
    "cos": ("trigonometry", 20),
    "sine_and_cosine": ("trigonometry", 24),
    "tan": ("trigonometry", 32),
    "asin": ("trigonometry", 20),
    "acos": ("trigonometry", 22),
    "atan": ("trigonometry", 20),
    "atan2": ("trigonometry", 28),
    "erf": ("error_functions", 30),
    "erfc": ("error_functions", 40),
    "erf_inv": ("error_functions", 32),
    "lgamma": ("gamma_functions", 110),
    "digamma": ("gamma_functions", 80),
    "zeta": ("special_functions", 400),
    "polygamma": ("special_functions", 400),
    "igamma": ("special_functions", 600),
    "igammac": ("special_functions", 600),
    "igamma_grad_a": ("special_functions", 900),
    "betainc": ("special_functions", 900),
    "bessel_i0e": ("special_functions", 70),
    "bessel_i1e": ("special_functions", 70),
}


def _wrap(position: Value, extent: int, once: bool) -> Value:
    """`position % extent`. With `once`, the position is less than twice the extent."""
    unsigned = position.bitcast(U64)
    if not once:
        return (unsigned % extent).bitcast(I64)
    return position.function.intrinsic("umin", unsigned, unsigned - extent).bitcast(I64)


_KEY_OPERATIONS: dict[str, Callable[..., Element]] = {
    "key_word": ciphers.key_word,
    "equal": complex_numbers.equal,
    "not_equal": complex_numbers.OPERATIONS["not_equal"],
}
_OPERATIONS = arithmetic.OPERATIONS | {"c": complex_numbers.OPERATIONS, "k": _KEY_OPERATIONS}
_OPERATIONS["i"] = _OPERATIONS["i"] | {"wrap": _wrap}

# The operations that `_emit` spells out, and the kinds of dtype that each accepts.
_STRUCTURAL = {
    "select": "biufck",
    "stop_gradient": "biufck",
    "convert": "biufc",
    "bitcast": "biufck",
    "next_after": "f",
    "make_complex": "f",
    "join_words": "u",
    "cipher": "k",
}

# Operations whose results a 16-bit float holds without rounding.
_EXACT = frozenset({
    "negate", "absolute", "sign", "maximum", "minimum", "remainder", "floor", "ceil", "round_even",
    "round_away", "real", "imag", "conjugate",
})  # fmt: skip
# Single instructions, whose NaN is the processor's own or that of an operand.
_BASIC = frozenset({"add", "subtract", "multiply", "divide", "sqrt"})

_COSTS = {"cipher": 75, "remainder": 12, "next_after": 24, "divide": 4, "sqrt": 5}
_COSTS |= {"maximum": 2, "minimum": 2, "integer_power": 2}
_WORTH_A_CALL = 16


def _complex_functions() -> Mapping[str, tuple[Callable[..., Pair], int]]:
    from sunsu.engine.compiler.cpu.maths.complex_functions import FUNCTIONS  # Few programs use it.

    return FUNCTIONS


@functools.cache
def _emitter(name: str, kind: str) -> Callable[..., Element] | None:
    """What writes the code of an operation that is not structural, for this kind of dtype."""
    if kind == "f" and name in _FUNCTIONS:
        module = importlib.import_module(f"{__name__}.{_FUNCTIONS[name][0]}")
        function: Callable[..., Element] = getattr(module, name)
        return function
    if kind == "c" and name in _complex_functions():
        return _complex_functions()[name][0]
    return _OPERATIONS.get(kind, {}).get(name)


@functools.cache
def supports(name: str, source: DType) -> bool:
    """Whether `apply` can emit this primitive for operands of dtype `source`."""
    kind = KINDS[source]
    if source in WIDER:
        return name in ("select", "stop_gradient", "convert", "bitcast")
    return kind in _STRUCTURAL.get(name, "") or _emitter(name, kind) is not None


@functools.cache
def cost(name: str, source: DType) -> int:
    """Roughly how many instructions the primitive takes."""
    is_complex = KINDS[source] == "c"
    if long := (_complex_functions() if is_complex else _FUNCTIONS).get(name):
        return long[1] * (3 if source.itemsize >= (16 if is_complex else 8) else 2) // 2
    return _COSTS.get(name, 1) * (4 if is_complex else 1)


def apply(
    function: Function,
    name: str,
    operands: Sequence[Element],
    source: DType,
    result: DType,
    params: Params,
    inline: bool = True,
) -> Element:
    """Emit a primitive. Scalars broadcast, and the result has as many lanes as the widest operand.

    Without `inline`, long code is written once in the module and called.
    """
    if (
        len(operands) == 1
        and name == "convert"
        and getattr(operands[0], "number", None) in range(128)
        and source not in WIDER
        and result not in WIDER
    ):
        # Small whole numbers are the same in every dtype, and should stay known constants.
        value = constant(function, operands[0].number, result)
    elif inline or cost(name, source) < _WORTH_A_CALL:
        value = _emit(name, operands, source, result, params)
    else:
        value = _emit_call(name, operands, source, result, params)
    lanes = max([part.lanes for part in parts_of(operands)])
    if isinstance(value, Pair):
        return Pair(value.first.splat(lanes), value.second.splat(lanes))
    return value.splat(lanes)


def _emit(
    name: str, operands: Sequence[Element], source: DType, result: DType, params: Params
) -> Element:
    if name in ("logistic", "integer_power") and KINDS[source] == "f" and source.itemsize == 2:
        return _in_rounded_steps(name, operands[0], source, params)
    if name not in _STRUCTURAL:
        emit = _emitter(name, KINDS[source])
        assert emit is not None, f"there is no code for {name} of {source}"
        value = emit(*operands, **params)
        return value if name in _EXACT else formats.round_to(value, result, name in _BASIC)
    match name:
        case "select":
            paired = isinstance(operands[1], Pair)
            return complex_numbers.choose(*operands) if paired else floats.select(*operands)
        case "convert":
            return formats.convert(operands[0], source, result)
        case "bitcast":
            return formats.bitcast(operands[0], source, result)
        case "next_after":
            return arithmetic.next_after(operands[0], operands[1], source)
        case "make_complex":
            return Pair(*operands)
        case "join_words":
            return ciphers.joined(operands)
        case "cipher":
            key, high, low = operands
            return ciphers.cipher(key, high, low, source, params["purpose"])
    return operands[0]


def _in_rounded_steps(name: str, x: Value, dtype: DType, params: Params) -> Element:
    """JAX builds these from simpler operations, and a 16-bit float shows each one's rounding."""

    def step(operation: str, *operands: Value) -> Element:
        return _emit(operation, operands, dtype, dtype, {})

    one = floats.like(x, 1)
    if name == "logistic":
        return step("divide", one, step("add", one, step("exp", -x)))
    if not (exponent := params["exponent"]):
        return one
    power = power_by_squaring(x, abs(exponent), lambda a, b: step("multiply", a, b))
    return power if exponent > 0 else step("divide", one, power)


def _emit_call(
    name: str, operands: Sequence[Element], source: DType, result: DType, params: Params
) -> Element:
    def emit(received: Sequence[Element]) -> Element:
        return _emit(name, received, source, result, params)

    # A known exponent or order makes code far shorter. A known key or argument does not.
    is_general = name == "cipher" or len(operands) == 1
    return called(
        (name, source, *params.items()), emit, operands, KINDS[result] in "ck", is_general
    )
