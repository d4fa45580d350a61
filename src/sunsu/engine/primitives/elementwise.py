"""Arithmetic, logic and conversions, element by element. Operands broadcast as in NumPy.

Each primitive is a row: its NumPy function, the kinds of dtype that it takes, and one partial
derivative `(tangent, result, *operands) -> tangent` for each operand.
"""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import (
    Array,
    ArrayLike,
    ArrayType,
    ConcreteArray,
    Linear,
    Operand,
    Primitive,
    Rule,
    Shape,
    Tangent,
    Zero,
    constant,
)
from sunsu.engine.primitives import eager, reductions
from sunsu.engine.primitives import shape as shapes
from sunsu.engine.primitives.placing import divided_like
from sunsu.engine.primitives.varying import vary

ANY, NUMBERS, INEXACT, REAL, INTEGERS, BITS = "buifck", "uifc", "fc", "f", "ui", "bui"
_KIND_NAMES = {"b": "bool", "i": "integer", "f": "floating", "c": "complex"}
ELEMENTWISE: set[Primitive] = set()  # All that `elementwise` has declared.


def broadcast_shape(name: str, types: Sequence[ArrayType]) -> Shape:
    found = {each.shape for each in types if each.shape} or {()}
    try:
        return found.pop() if len(found) == 1 else broadcast_shapes(*found)
    except ValueError:
        listed = ", ".join(str(each.shape) for each in types)
        same_rank = len(set(map(len, found))) == 1
        error = TypeError if same_rank else ValueError  # The classes that JAX raises.
        raise error(
            f"{name} got incompatible shapes for broadcasting: {listed}. Counted from the right, "
            "sizes must be equal or 1; insert an axis with x[:, None], or reshape."
        ) from None


def common_type(name: str, kinds: str, types: Sequence[ArrayType]) -> ArrayType:
    """Check that the operands share one dtype of an accepted kind, and broadcast them."""
    first = types[0]
    if any(each.dtype != first.dtype for each in types):
        listed = ", ".join(str(each.dtype) for each in types)
        raise TypeError(f"{name} requires arguments to have the same dtypes, got {listed}.")
    if first.kind not in kinds:
        accepted = " or ".join(word for kind, word in _KIND_NAMES.items() if kind in kinds)
        raise TypeError(f"{name} does not accept dtype {first.dtype}; it takes {accepted} arrays.")
    return ArrayType(broadcast_shape(name, types), first.dtype, all(each.weak for each in types))


def elementwise(
    name: str,
    evaluate: Rule | None,
    kinds: str,
    *partials: Rule | None,
    result: Callable[[ArrayType], ArrayType] | None = None,
    infer: Rule | None = None,
    transpose: Rule | None = None,
    expand: Rule | None = None,
) -> Primitive:
    """Declare one row. A partial that is None, or absent, is zero.

    `result` maps the operands' common type to the result's; `infer` replaces that rule whole.
    """

    def default_infer(*types: ArrayType, **params: object) -> ArrayType:
        common = common_type(name, kinds, types)
        return common if result is None else result(common)

    def jvp(
        primals: Sequence[Array], tangents: Sequence[Tangent], **params: object
    ) -> tuple[Array, Tangent]:
        output = primitive(*primals, **params)
        total = None
        if output.type.kind in INEXACT:
            for partial, tangent in zip(partials, tangents):
                if partial is not None and not isinstance(tangent, Zero):
                    term = partial(tangent, output, *primals, **params)
                    total = term if total is None else add_tangents(total, term)
        if total is None or isinstance(total, Zero):
            return output, Zero(output.type.tangent())
        return output, shapes.broadcast_to(total, output.type.shape)

    def batch(size: int, batched: Sequence[bool], *operands: Array, **params: object) -> Array:
        rank = max(x.type.ndim - flag for x, flag in zip(operands, batched))
        pairs = zip(operands, batched)
        return primitive(*(shapes.align_batched(x, rank) if f else x for x, f in pairs), **params)

    primitive = Primitive(
        name,
        infer or default_infer,
        evaluate,
        expand=expand,
        jvp=jvp,
        transpose=transpose,
        batch=batch,
    )
    ELEMENTWISE.add(primitive)
    return primitive


# Helpers for rules


def like(x: Array | Zero | Linear, number: object) -> Array:
    """A scalar that combines with `x` without changing its type."""
    return constant(number, x.type.dtype, x.type.weak)


def zeros(type: ArrayType) -> Array:
    scalar: Array = constant((b"",) if type.kind == "0" else 0, type.dtype, type.weak)
    if type.narrow and type.dtype not in dtypes.NARROW:  # A library's, with a sum of its own.
        scalar = type.dtype._rules.zero(type.dtype)
    array = shapes.broadcast_to(scalar, type.shape)
    array = divided_like(array, type) if type.divided else array
    return vary(array, axes=type.varying) if type.varying else array


def instantiate(tangent: Tangent) -> Array:
    """A real array in place of a symbolic zero."""
    return zeros(tangent.type) if isinstance(tangent, Zero) else tangent


def add_tangents(first: Tangent, second: Tangent) -> Tangent:
    if isinstance(first, Zero) or first.type.kind == "0":
        return second
    return first if isinstance(second, Zero) else add(first, second)


def unbroadcast(cotangent: Array, type: ArrayType) -> Array:
    """Sum a cotangent over the axes along which an operand of `type` was broadcast."""
    full = cotangent.type.shape
    if full == type.shape:
        return cotangent
    extra = len(full) - type.ndim
    axes = [i for i, size in enumerate(full) if i < extra or size != type.shape[i - extra]]
    return shapes.reshape_to(reductions.sum_over(cotangent, axes), type.shape)


def _linear_in(*rules: Rule | None) -> Rule:
    """A transpose rule, from one function `(cotangent, *operands)` for each operand."""

    def transpose(cotangent: Array, *operands: Operand, **params: object) -> list[Array | None]:
        cotangents: list[Array | None] = []
        for rule, operand in zip(rules, operands):
            if not isinstance(operand, Linear):
                cotangents.append(None)
            elif rule is None:
                raise NotImplementedError("Cannot transpose a function that is not linear.")
            else:
                cotangents.append(unbroadcast(rule(cotangent, *operands), operand.type))
        return cotangents

    return transpose


def _same(tangent: Array, *_: Operand, **params: object) -> Array:
    return tangent


def _negated(tangent: Array, *_: Operand) -> Array:
    return negate(tangent)


def _known(operand: Operand) -> Array:
    if isinstance(operand, Linear):
        raise NotImplementedError("Cannot transpose a product of two linear inputs.")
    return operand


def only_where(condition: Array, tangent: Array) -> Array:
    return select(condition, tangent, like(tangent, 0))


def replace_zero(x: Array) -> Array:
    return select(equal(x, like(x, 0)), like(x, 1), x)


def _to_bool(type: ArrayType) -> ArrayType:
    return type.with_dtype(dtypes.BOOL)


def _to_real(type: ArrayType) -> ArrayType:
    return type.with_dtype(dtypes.real_dtype(type.dtype), type.weak)


# Arithmetic


def _remainder_by_divisor(tangent: Array, result: Array, x: Array, y: Array) -> Array:
    # `x / y` itself can round up to a whole number that the remainder did not take away.
    return multiply(tangent, round_even(divide(subtract(result, x), y)))


def _share_of_extreme(result: Array, own: Array, other: Array) -> Array:
    """One for the operand that won, and a half for each in a tie."""
    share = select(equal(other, result), like(result, 0.5), like(result, 1))
    return select(equal(own, result), share, like(result, 0))


_EXTREME_PARTIALS = (
    lambda tangent, result, x, y: multiply(tangent, _share_of_extreme(result, x, y)),
    lambda tangent, result, x, y: multiply(tangent, _share_of_extreme(result, y, x)),
)


def _absolute_partial(tangent: Array, result: Array, x: Array) -> Array:
    if x.type.kind == "c":
        return real(multiply(tangent, conjugate(sign(x))))
    return select(greater_equal(x, like(x, 0)), tangent, negate(tangent))


def _sign_partial(tangent: Array, result: Array, x: Array) -> Tangent:
    """A complex sign turns with the angle of `x`."""
    if x.type.kind != "c":
        return Zero(tangent.type)
    turn = divide(imag(multiply(tangent, conjugate(result))), replace_zero(absolute(x)))
    return multiply(result, make_complex(like(turn, 0), turn))


def _power_by_base(tangent: Array, result: Array, x: Array, y: Array) -> Array:
    if not (isinstance(y, ConcreteArray) and y.buffer.all()):
        x = select(equal(y, like(y, 0)), replace_zero(x), x)  # x ** 0 is flat at zero too.
    return multiply(tangent, multiply(y, power(x, subtract(y, like(y, 1)))))


def _power_by_exponent(tangent: Array, result: Array, x: Array, y: Array) -> Array:
    base = select(equal(result, like(result, 0)), like(x, 1), replace_zero(x))
    return multiply(tangent, multiply(log(base), result))


def _integer_power_type(x: ArrayType, *, exponent: int) -> ArrayType:
    if exponent < 0 and x.kind in INTEGERS:
        raise TypeError(f"Integers cannot be raised to negative powers, got {x} ** {exponent}.")
    return common_type("integer_power", NUMBERS, [x])


def _integer_power_partial(tangent: Array, result: Array, x: Array, *, exponent: int) -> Tangent:
    if not exponent:
        return Zero(tangent.type)
    lower = x if exponent == 2 else integer_power(x, exponent=exponent - 1)
    return multiply(tangent, multiply(like(x, exponent), lower))


add: Primitive = elementwise(
    "add", np.add, NUMBERS, _same, _same, transpose=_linear_in(_same, _same)
)
subtract: Primitive = elementwise(
    "subtract", np.subtract, NUMBERS, _same, _negated, transpose=_linear_in(_same, _negated)
)
negate: Primitive = elementwise(
    "negate", np.negative, NUMBERS, _negated, transpose=_linear_in(_negated)
)
multiply: Primitive = elementwise(
    "multiply",
    np.multiply,
    NUMBERS,
    lambda tangent, result, x, y: multiply(tangent, y),
    lambda tangent, result, x, y: multiply(x, tangent),
    transpose=_linear_in(
        lambda cotangent, x, y: multiply(cotangent, _known(y)),
        lambda cotangent, x, y: multiply(_known(x), cotangent),
    ),
)
divide: Primitive = elementwise(
    "divide",
    eager.divide,
    NUMBERS,
    lambda tangent, result, x, y: divide(tangent, y),
    # The square of `y` would leave the range of floats long before the derivative does.
    lambda tangent, result, x, y: divide(multiply(negate(tangent), result), y),
    transpose=_linear_in(lambda cotangent, x, y: divide(cotangent, _known(y)), None),
)
remainder: Primitive = elementwise(
    "remainder", eager.remainder, "uif", _same, _remainder_by_divisor
)
maximum: Primitive = elementwise(
    "maximum", eager.extreme_of(np.maximum, np.bitwise_and), "buifc", *_EXTREME_PARTIALS
)
minimum: Primitive = elementwise(
    "minimum", eager.extreme_of(np.minimum, np.bitwise_or), "buifc", *_EXTREME_PARTIALS
)
absolute: Primitive = elementwise("absolute", np.abs, NUMBERS, _absolute_partial, result=_to_real)
sign: Primitive = elementwise(
    "sign", lambda x: np.where(x == 0, x, np.sign(x)), NUMBERS, _sign_partial
)
floor: Primitive = elementwise("floor", np.floor, REAL)
ceil: Primitive = elementwise("ceil", np.ceil, REAL)
round_even: Primitive = elementwise("round_even", np.rint, REAL)
round_away: Primitive = elementwise("round_away", eager.round_away, REAL)
next_after: Primitive = elementwise("next_after", np.nextafter, REAL)
stop_gradient: Primitive = elementwise("stop_gradient", lambda x: x, ANY + "0")
integer_power: Primitive = elementwise(
    "integer_power",
    eager.integer_power,
    NUMBERS,
    _integer_power_partial,
    infer=_integer_power_type,
)
log: Primitive = elementwise("log", np.log, INEXACT, lambda tangent, _, x: divide(tangent, x))
power: Primitive = elementwise("power", np.power, INEXACT, _power_by_base, _power_by_exponent)


# Bits. Shifts by the width or more move every bit out.


bit_and: Primitive = elementwise("bit_and", np.bitwise_and, BITS)
bit_or: Primitive = elementwise("bit_or", np.bitwise_or, BITS)
bit_xor: Primitive = elementwise("bit_xor", np.bitwise_xor, BITS)
bit_not: Primitive = elementwise("bit_not", np.invert, BITS)
shift_left = elementwise("shift_left", np.left_shift, INTEGERS)
shift_right_logical = elementwise("shift_right_logical", eager.shift_right("u"), INTEGERS)
shift_right_arithmetic = elementwise("shift_right_arithmetic", eager.shift_right("i"), INTEGERS)
leading_zeros = elementwise("leading_zeros", eager.leading_zeros, INTEGERS)
population_count = elementwise(
    "population_count", lambda x: np.bitwise_count(eager.as_kind(x, "u")), INTEGERS
)


# Comparison and selection

equal: Primitive = elementwise("equal", operator.eq, ANY, result=_to_bool)
not_equal: Primitive = elementwise("not_equal", operator.ne, ANY, result=_to_bool)
less: Primitive = elementwise("less", np.less, "buifc", result=_to_bool)
less_equal: Primitive = elementwise("less_equal", np.less_equal, "buifc", result=_to_bool)
is_finite: Primitive = elementwise("is_finite", np.isfinite, REAL, result=_to_bool)


def greater(x: ArrayLike, y: ArrayLike) -> Array:
    return less(y, x)


def greater_equal(x: ArrayLike, y: ArrayLike) -> Array:
    return less_equal(y, x)


def _select_type(predicate: ArrayType, *cases: ArrayType) -> ArrayType:
    if predicate.kind != "b":
        raise TypeError(f"select needs a boolean predicate, not {predicate}.")
    common = common_type("select", ANY + "0", cases)
    return common.with_shape(broadcast_shape("select", [predicate, *cases]))


def _select_jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    cases = (like(each, 0) if isinstance(each, Zero) else each for each in tangents[1:])
    result = select(*primals)
    return result, shapes.broadcast_to(select(primals[0], *cases), result.shape)


select: Primitive = elementwise(
    "select",
    np.where,
    ANY,
    infer=_select_type,
    transpose=_linear_in(
        None,
        lambda cotangent, predicate, *_: only_where(predicate, cotangent),
        lambda cotangent, predicate, *_: select(predicate, like(cotangent, 0), cotangent),
    ),
)
select.jvp = _select_jvp  # One select, where the table's rule would add two.


# Conversions


def _physical(dtype: DType) -> DType:
    primal = getattr(dtype, "primal_dtype", None)
    return dtypes.storage_dtype(dtype) if primal is None else primal


def _convert_type(x: ArrayType, *, dtype: DType, weak: bool) -> ArrayType:
    result = x.with_dtype(dtype, weak)
    is_foreign = any(isinstance(each, dtypes.ExtendedDType) for each in (x.dtype, dtype))
    same_bits = _physical(x.dtype) == _physical(dtype)
    if x.dtype != dtype and (
        x.kind in "k0" or result.kind in "k0" or (is_foreign and not same_bits)
    ):
        raise ValueError(f"Cannot convert {x.dtype} to {dtype}.")
    return result


def cast(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`convert`, unless there is nothing to change."""
    if x.type.dtype == dtype and x.type.weak == weak:
        return x
    return convert(x, dtype=dtype, weak=weak)


def _bitcast_type(x: ArrayType, *, dtype: DType) -> ArrayType:
    result = x.with_dtype(dtype)
    is_real = {x.kind, result.kind} <= set("uif")
    if not is_real or dtypes.itemsize_bits(x.dtype) != dtypes.itemsize_bits(dtype):
        raise TypeError(f"bitcast needs real numbers of one width, not {x.dtype} and {dtype}.")
    return result


def _make_complex_type(*parts: ArrayType) -> ArrayType:
    common = common_type("complex", REAL, parts)
    if common.dtype.itemsize < 4:
        raise TypeError(f"complex needs float32 or float64 parts, not {common.dtype}.")
    return common.with_dtype(dtypes.complex_dtype(common.dtype), common.weak)


convert: Primitive = elementwise(
    "convert",
    eager.convert,
    ANY,
    lambda tangent, result, x, dtype, weak: cast(tangent, result.type.tangent().dtype, weak),
    infer=_convert_type,
    transpose=_linear_in(lambda cotangent, x: cast(cotangent, x.dtype, x.type.weak)),
)
bitcast: Primitive = elementwise(
    "bitcast", lambda x, dtype: x.view(dtype), ANY, infer=_bitcast_type
)

# Cotangents pair with tangents as Re(c * t), without conjugation, hence the minus signs.
real: Primitive = elementwise(
    "real",
    np.real,
    "c",
    lambda tangent, *_: real(tangent),
    result=_to_real,
    transpose=lambda cotangent, x: [make_complex(cotangent, like(cotangent, 0))],
)
imag: Primitive = elementwise(
    "imag",
    np.imag,
    "c",
    lambda tangent, *_: imag(tangent),
    result=_to_real,
    transpose=lambda cotangent, x: [make_complex(like(cotangent, 0), negate(cotangent))],
)
make_complex: Primitive = elementwise(
    "make_complex",
    eager.make_complex,
    REAL,
    lambda tangent, *_: make_complex(tangent, like(tangent, 0)),
    lambda tangent, *_: make_complex(like(tangent, 0), tangent),
    infer=_make_complex_type,
    transpose=_linear_in(
        lambda cotangent, *_: real(cotangent), lambda cotangent, *_: negate(imag(cotangent))
    ),
)
conjugate: Primitive = elementwise(
    "conjugate",
    np.conjugate,
    "c",
    lambda tangent, *_: conjugate(tangent),
    transpose=lambda cotangent, x: [conjugate(cotangent)],
)
