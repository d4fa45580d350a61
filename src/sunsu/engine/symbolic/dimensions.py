"""`Dimension`: a polynomial that acts as an integer, wherever all its values would act alike."""

import math
import operator
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.errors import InconclusiveDimensionOperation
from sunsu.engine.base.sizes import SymbolicSize
from sunsu.engine.core import Array, ArrayType, DType, Primitive, user_source
from sunsu.engine.symbolic import polynomials
from sunsu.engine.symbolic.bounds import Prover
from sunsu.engine.symbolic.polynomials import Factor, Polynomial, Term, alone, number, subtract

_MOST_REWRITES = 100


class NotANumberError(InconclusiveDimensionOperation, TypeError):
    """Python needed the value of a dimension. Code that probes for integers expects a TypeError."""


class Algebra:
    """Arithmetic under some constraints. Dimensions combine only if they share one."""

    def __init__(self) -> None:
        self.prover = Prover()
        self.rewrites: list[tuple[Term, Polynomial]] = []  # Equalities, applied left to right.

    def size(self, polynomial: Polynomial) -> Any:
        """The polynomial as an integer if it is constant, and otherwise as a dimension."""
        polynomial = self._rewritten(polynomial)
        value = polynomials.as_number(polynomial)
        return Dimension(polynomial, self) if value is None else value

    def polynomial(self, size: object) -> Polynomial | None:
        """Undo `size`. Anything but an integer or a dimension gives None."""
        if not isinstance(size, Dimension):
            return number(int(size)) if isinstance(size, int | np.integer) else None
        if size.scope is not self:
            raise ValueError(
                f"{user_source()}: Invalid mixing of symbolic scopes: '{size}' comes from another "
                "call of symbolic_shape. Make all dimensions in one call, or pass scope= to each."
            )
        return size.terms

    def _rewritten(self, polynomial: Polynomial) -> Polynomial:
        for _ in range(_MOST_REWRITES):
            matches = (
                polynomials.multiply((quotient,), subtract(right, (left,)))
                for left, right in self.rewrites
                for term in polynomial
                if (quotient := polynomials.term_quotient(term, left))
            )
            if (change := next(matches, None)) is None:
                return polynomial
            polynomial = polynomials.add(polynomial, change)
        raise ValueError("The equality constraints rewrite one another without end.")

    def _operation(self, name: str, first: Polynomial, second: Polynomial) -> Polynomial:
        result = alone(Factor(name, (first, second)))
        low = self.prover.lowest(result)
        return number(int(low)) if low == self.prover.highest(result) else result

    def floordiv(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        return self._divide(dividend, divisor)[0]

    def mod(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        return self._divide(dividend, divisor)[1]

    def _divide(self, dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        if not divisor:
            raise ZeroDivisionError(f"'{polynomials.text(dividend)}' is divided by zero.")
        if divisor[0][1] < 0:
            quotient, rest = self._divide(subtract((), dividend), subtract((), divisor))
            return quotient, subtract((), rest)
        if (exact := polynomials.exact_quotient(dividend, divisor)) is not None:
            return exact, ()
        if (by := polynomials.as_number(divisor)) is not None:
            quotient, rest = self._divide_by_number(dividend, by)
            if clamped := _clamped(dividend):
                quotient = self.extreme(
                    "max", self.floordiv(clamped[0], divisor), number(clamped[1] // by)
                )
            return quotient, rest
        lowest = self.prover.lowest
        for guess in (0, -1, 1):  # As in `index % size`, for an index that is in range.
            rest = subtract(dividend, polynomials.scale(divisor, guess))
            if lowest(rest) >= 0 and lowest(subtract(divisor, rest)) > 0:
                return number(guess), rest
        operands = dividend, divisor
        return self._operation("floordiv", *operands), self._operation("mod", *operands)

    def _divide_by_number(self, dividend: Polynomial, by: int) -> tuple[Polynomial, Polynomial]:
        """Multiples of the divisor come out, so that equal quotients mostly look alike."""
        whole = polynomials.collected((monomial, c // by) for monomial, c in dividend)
        rest = subtract(dividend, polynomials.scale(whole, by))
        if polynomials.as_number(rest) is not None:
            return whole, rest
        common = math.gcd(by, *(c for _, c in rest))
        rest, by = tuple((monomial, c // common) for monomial, c in rest), by // common
        remainder = polynomials.scale(self._operation("mod", rest, number(by)), common)
        (first, *others), coefficient = rest[0]
        if first.name == "floordiv" and first.operands and coefficient == 1 and not others:
            # (a // k + c) // by is (a + c * k) // (k * by).
            inner, inner_divisor = first.operands
            if (k := polynomials.as_number(inner_divisor)) is not None:
                merged = polynomials.add(inner, polynomials.scale(rest[1:], k))
                return polynomials.add(whole, self.floordiv(merged, number(k * by))), remainder
        return polynomials.add(whole, self._operation("floordiv", rest, number(by))), remainder

    def extreme(self, name: str, first: Polynomial, second: Polynomial) -> Polynomial:
        for low, high in ((first, second), (second, first)):
            if self.prover.lowest(subtract(high, low)) >= 0:
                return high if name == "max" else low
        least = polynomials.as_number(second)
        if name == "max" and least is not None and (clamped := _clamped(first)):
            return self.extreme(name, clamped[0], number(max(least, clamped[1])))
        return self._operation(name, max(first, second), min(first, second))


def _clamped(polynomial: Polynomial) -> tuple[Polynomial, int] | None:
    """The two operands, if the polynomial can be written as `max(size, number)`.

    Every convolution clamps a size at zero. Merging those keeps a deep network's sizes flat.
    """
    match polynomial:
        case [((Factor("max", (size, least)),), 1), *others]:
            offset, floor = map(polynomials.as_number, (tuple(others), least))
            if offset is not None and floor is not None:
                return polynomials.add(size, number(offset)), floor + offset
    return None


_Method = Callable[["Dimension", object], Any]


def _operators(
    on_arrays: Callable[[Any, Any], object],
    on_sizes: Callable[[Algebra, Polynomial, Polynomial], Polynomial] | None = None,
) -> tuple[_Method, _Method]:
    """An operator and its reflection. Beside a float or an array, a dimension is an array too."""

    def method(order: int) -> _Method:
        def apply(self: "Dimension", other: object) -> Any:
            if on_sizes is not None and (terms := self.scope.polynomial(other)) is not None:
                return self.scope.size(on_sizes(self.scope, *(self.terms, terms)[::order]))
            if not isinstance(other, _NUMERIC):
                return NotImplemented
            return on_arrays(*(self.__jax_array__(), other)[::order])

        return apply

    return method(1), method(-1)


def _comparison(compare: Callable[[Any, Any], object], sign: str) -> _Method:
    def method(self: "Dimension", other: object) -> Any:
        if (terms := self.scope.polynomial(other)) is None:
            is_numeric = isinstance(other, _NUMERIC)
            return compare(self.__jax_array__(), other) if is_numeric else NotImplemented
        difference, prover = subtract(self.terms, terms), self.scope.prover
        answer = compare(prover.lowest(difference), 0)
        if answer != compare(prover.highest(difference), 0):
            raise InconclusiveDimensionOperation(
                f"{user_source()}: Symbolic dimension comparison '{self}' {sign} '{other}' is "
                "inconclusive: it depends on the values of the variables. Give symbolic_shape a "
                "constraint that settles it, or use core.max_dim or core.min_dim."
            )
        return answer

    return method


class Dimension(SymbolicSize):
    """A size that depends on variables, each of which stands for any integer from 1 up.

    An order comparison raises unless it has one answer for all their values. As in JAX, `==` says
    whether two sizes are *always* equal, since shapes are compared and hashed everywhere.
    """

    __slots__ = ("_hash", "scope", "terms")
    __array_priority__ = 1000  # NumPy's operators defer to ours.
    weak_type = True

    def __init__(self, terms: Polynomial, scope: Algebra) -> None:
        self.terms, self.scope, self._hash = terms, scope, _sample(terms)

    @property
    def dtype(self) -> DType:
        return dtypes.default_int()

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that cannot be ruled out."""
        return self.scope.prover.lowest(self.terms), self.scope.prover.highest(self.terms)

    def extreme(self, name: str, other: int) -> int:
        if (terms := self.scope.polynomial(other)) is None:
            raise TypeError(f"{name}_dim takes integers and dimensions, not {other!r}.")
        return self.scope.size(self.scope.extreme(name, self.terms, terms))

    def as_scalar(self, dtype: DType, weak: bool) -> Array:
        return dimension_value(size=self, dtype=dtype, weak=weak)

    def __jax_array__(self) -> Array:
        return self.as_scalar(self.dtype, weak=True)

    __add__, __radd__ = _operators(operator.add, lambda _, a, b: polynomials.add(a, b))
    __sub__, __rsub__ = _operators(operator.sub, lambda _, a, b: subtract(a, b))
    __mul__, __rmul__ = _operators(operator.mul, lambda _, a, b: polynomials.multiply(a, b))
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv, Algebra.floordiv)
    __mod__, __rmod__ = _operators(operator.mod, Algebra.mod)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    _array_power, __rpow__ = _operators(operator.pow)
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")

    def __pow__(self, exponent: object) -> Any:
        if not isinstance(exponent, int | np.integer):
            return self._array_power(exponent)
        if exponent < 0:
            raise ValueError(f"'{self}' has no negative integer powers. Use a float exponent.")
        return math.prod([self] * exponent)

    def __divmod__(self, other: object) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> int:
        return 0 - self

    def __pos__(self) -> "Dimension":
        return self

    def __abs__(self) -> int:
        return self.extreme("max", -self)

    __ceil__ = __floor__ = __pos__

    def __eq__(self, other: object) -> bool:
        # Tables of types compare their keys at exit too, when this module's names are gone.
        if isinstance(other, type(self)) and other.scope is not self.scope:
            return False
        if (terms := self.scope.polynomial(other)) is None:
            return NotImplemented
        difference, prover = subtract(self.terms, terms), self.scope.prover
        return prover.lowest(difference) == 0 == prover.highest(difference)

    def __bool__(self) -> bool:
        """Testing a size only sets the empty case aside, but testing a remainder is a choice."""
        match self.terms:
            case [((Factor("mod", (_, _)),), _)]:
                return bool(abs(self) > 0)
        return self != 0

    def __hash__(self) -> int:
        return self._hash

    def _refuse(self) -> NoReturn:
        raise NotANumberError(
            f"{user_source()}: Python needs the value of the symbolic dimension '{self}', which is "
            "not known yet. Use it in shapes and in jnp's functions, and write x.shape[0] for "
            "len(x)."
        )

    __index__ = __int__ = __float__ = _refuse

    def __deepcopy__(self, memo: object) -> "Dimension":
        return self

    def __repr__(self) -> str:
        return polynomials.text(self.terms)


_NUMERIC = (Array, Dimension, int, float, complex, np.ndarray, np.number)


def _sample(terms: Polynomial) -> int:
    """The value at one point, on which all ways to write a size agree. So it serves as a hash.

    The point is large and has many divisors, to meet the constraints that are usual.
    """
    names = polynomials.variables_in(terms)
    point = {name: (zlib.crc32(name.encode()) + 1) * math.factorial(12) for name in names}
    try:
        return hash(polynomials.evaluate(terms, point))
    except ZeroDivisionError:
        return 0


def _value_now(*, size: int, dtype: DType, weak: bool) -> np.ndarray:
    return np.array(operator.index(size), dtype)


# A size as a scalar. An exported function replaces it by a constant once the size is known.
dimension_value: Primitive = Primitive(
    "dimension_value", lambda size, dtype, weak: ArrayType((), dtype, weak), _value_now
)
