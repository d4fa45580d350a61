"""Code for each elementwise primitive, on any dtype and any number of lanes.

Nothing here calls a library or has undefined behaviour, and no result depends on the number of
lanes or on a neighbouring lane. `docs/accuracy.md` has the error bounds.
"""

from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import I64, KINDS, U64, WIDER, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.maths import (
    arithmetic,
    ciphers,
    complex_functions,
    complex_numbers,
    error_functions,
    exponentials,
    floats,
    formats,
    gamma_functions,
    logarithms,
    powers,
    special_functions,
    trigonometry,
)
from sunsu.engine.compiler.cpu.maths.formats import Element, constant, decode, encode, memory_dtype
from sunsu.engine.core import Params
from sunsu.engine.primitives.eager import power_by_squaring

__all__ = ["apply", "constant", "cost", "decode", "encode", "memory_dtype", "supports"]

# The functions of real floats that take many instructions, with roughly how many in float32.
_FUNCTIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "exp": (exponentials.exp, 13),
    "exp2": (exponentials.exp2, 13),
    "expm1": (exponentials.expm1, 20),
    "logistic": (exponentials.logistic, 16),
    "tanh": (exponentials.tanh, 18),
    "sech_squared": (exponentials.sech_squared, 22),
    "sech_squared_of_half": (exponentials.sech_squared_of_half, 19),
    "sinh": (exponentials.sinh, 24),
    "cosh": (exponentials.cosh, 18),
    "log": (logarithms.log, 14),
    "log1p": (logarithms.log1p, 17),
    "asinh": (logarithms.asinh, 34),
    "acosh": (logarithms.acosh, 32),
    "atanh": (logarithms.atanh, 28),
    "rsqrt": (powers.rsqrt, 6),
    "cbrt": (powers.cbrt, 26),
    "power": (powers.power, 70),
    "half_power": (powers.half_power, 10),
    "sin": (trigonometry.sin, 20),
    "cos": (trigonometry.cos, 20),
    "tan": (trigonometry.tan, 32),
    "asin": (trigonometry.asin, 20),
    "acos": (trigonometry.acos, 22),
    "atan": (trigonometry.atan, 20),
    "atan2": (trigonometry.atan2, 28),
    "erf": (error_functions.erf, 30),
    "erfc": (error_functions.erfc, 40),
    "erf_inv": (error_functions.erf_inv, 32),
    "lgamma": (gamma_functions.lgamma, 110),
    "digamma": (gamma_functions.digamma, 80),
    "zeta": (special_functions.zeta, 400),
    "polygamma": (special_functions.polygamma, 400),
    "igamma": (special_functions.igamma, 600),
    "igammac": (special_functions.igammac, 600),
    "igamma_grad_a": (special_functions.igamma_grad_a, 900),
    "betainc": (special_functions.betainc, 900),
    "bessel_i0e": (special_functions.bessel_i0e, 70),
    "bessel_i1e": (special_functions.bessel_i1e, 70),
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
_OPERATIONS["c"] = _OPERATIONS["c"] | {
    name: emit for name, (emit, _) in complex_functions.FUNCTIONS.items()
}
_OPERATIONS["f"] = _OPERATIONS["f"] | {name: emit for name, (emit, _) in _FUNCTIONS.items()}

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

_COSTS = {"cipher": 75, "remainder": 12, "next_after": 12, "divide": 4, "sqrt": 5}
_COSTS |= {"maximum": 2, "minimum": 2, "integer_power": 2}
_WORTH_A_CALL = 16


def supports(name: str, source: DType) -> bool:
    """Whether `apply` can emit this primitive for operands of dtype `source`."""
    kind = KINDS[source]
    if source in WIDER:
        return name in ("select", "stop_gradient", "convert", "bitcast")
    return name in _OPERATIONS.get(kind, ()) or kind in _STRUCTURAL.get(name, "")


def cost(name: str, source: DType) -> int:
    """Roughly how many instructions the primitive takes."""
    is_complex = KINDS[source] == "c"
    if long := (complex_functions.FUNCTIONS if is_complex else _FUNCTIONS).get(name):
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
    lanes = max(part.lanes for part in _flatten(operands))
    if isinstance(value, Pair):
        return Pair(value.first.splat(lanes), value.second.splat(lanes))
    return value.splat(lanes)


def _flatten(elements: Sequence[Element]) -> list[Value]:
    return [part for each in elements for part in (each if isinstance(each, Pair) else (each,))]


def _emit(
    name: str, operands: Sequence[Element], source: DType, result: DType, params: Params
) -> Element:
    if name in ("logistic", "integer_power") and KINDS[source] == "f" and source.itemsize == 2:
        return _in_rounded_steps(name, operands[0], source, params)
    if name not in _STRUCTURAL:
        value = _OPERATIONS[KINDS[source]][name](*operands, **params)
        return value if name in _EXACT else formats.round_to(value, result)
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
    """Call a shared function. It returns a pair as one vector of twice the lanes."""
    parts = _flatten(operands)
    function, lanes = parts[0].function, max(part.lanes for part in parts)
    paired = KINDS[result] in "ck"
    folds = name != "cipher"  # Whether a constant operand is worth a function of its own.

    def build(body: Function) -> Value:
        def receive(part: Value) -> Value:
            parameter = body.parameter(part.dtype, part.lanes)
            known = folds and part.number is not None
            return body.constant(part.number, part.dtype, part.lanes) if known else parameter

        inner = [
            Pair(*map(receive, each)) if isinstance(each, Pair) else receive(each)
            for each in operands
        ]
        value = _emit(name, inner, source, result, params)
        return floats.join([part.splat(lanes) for part in _flatten([value])])

    kinds = ((part.lanes, folds and repr(part.number)) for part in parts)
    key = (name, source, *params.items(), *kinds)
    callee = function.module.shared(key, build)
    value = function.call(callee, parts[0].dtype, 2 * lanes if paired else lanes, *parts)
    if paired:
        return Pair(value.shuffle(range(lanes)), value.shuffle(range(lanes, 2 * lanes)))
    return value
