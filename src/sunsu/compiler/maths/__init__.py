"""Code for each elementwise primitive, on any dtype and any number of lanes.

Nothing here calls a library or has undefined behaviour, and no result depends on the number of
lanes or on a neighbouring lane. `docs/accuracy.md` has the error bounds.
"""

from collections.abc import Sequence
from typing import Any

from sunsu.compiler.codegen.builder import Function, Pair, Value
from sunsu.compiler.maths import arithmetic, ciphers, complex_numbers, floats, formats
from sunsu.compiler.maths.formats import Element, constant, decode, encode, memory_dtype
from sunsu.dtypes import KINDS, DType

__all__ = ["apply", "constant", "cost", "decode", "encode", "memory_dtype", "supports"]

# The functions of real floats that take many instructions, with roughly how many in float32.
_FUNCTIONS: dict[str, tuple[Any, int]] = {}

_KEY_OPERATIONS: dict[str, Any] = {
    "key_word": lambda key, which: key[which],
    "equal": complex_numbers.equal,
    "not_equal": complex_numbers.OPERATIONS["not_equal"],
}
_OPERATIONS = arithmetic.OPERATIONS | {"c": complex_numbers.OPERATIONS, "k": _KEY_OPERATIONS}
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
    return name in _OPERATIONS.get(kind, ()) or kind in _STRUCTURAL.get(name, "")


def cost(name: str, source: DType) -> int:
    """Roughly how many instructions the primitive takes."""
    count = _COSTS.get(name, 1)
    if name in _FUNCTIONS:
        count = _FUNCTIONS[name][1] * (3 if source.itemsize >= 8 else 2) // 2
    return 4 * count if KINDS[source] == "c" else count


def apply(
    function: Function,
    name: str,
    operands: Sequence[Element],
    source: DType,
    result: DType,
    params: dict[str, Any],
    inline: bool = True,
) -> Element:
    """Emit a primitive. Scalars broadcast, and the result has as many lanes as the widest operand.

    Without `inline`, long code is written once in the module and called.
    """
    if (
        len(operands) == 1
        and name == "convert"
        and getattr(operands[0], "number", None) in range(128)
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
    name: str, operands: Sequence[Element], source: DType, result: DType, params: dict[str, Any]
) -> Element:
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
        case "make_complex" | "join_words":
            return Pair(*operands)
        case "cipher":
            key, high, low = operands
            return ciphers.cipher(key, high, low, source, params["purpose"])
    return operands[0]


def _emit_call(
    name: str, operands: Sequence[Element], source: DType, result: DType, params: dict[str, Any]
) -> Element:
    """Call a shared function. It returns a pair as one vector of twice the lanes."""
    parts = _flatten(operands)
    function, lanes = parts[0].function, max(part.lanes for part in parts)
    paired = KINDS[result] in "ck"

    def build(body: Function) -> Value:
        def receive(part: Value) -> Value:
            return body.parameter(part.dtype, part.lanes)

        inner = [
            Pair(*map(receive, each)) if isinstance(each, Pair) else receive(each)
            for each in operands
        ]
        value = _emit(name, inner, source, result, params)
        return floats.join([part.splat(lanes) for part in _flatten([value])])

    key = (name, source, *params.items(), *(part.lanes for part in parts))
    callee = function.module.shared(key, build)
    value = function.call(callee, parts[0].dtype, 2 * lanes if paired else lanes, *parts)
    if paired:
        return Pair(value.shuffle(range(lanes)), value.shuffle(range(lanes, 2 * lanes)))
    return value
