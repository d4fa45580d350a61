"""`jet`: derivatives of high order along a curve, by Taylor-mode differentiation."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sunsu.engine.base.trees import PyTreeDef, tree_flatten
from sunsu.engine.core import Array, ArrayLike, PyTree, Tangent, Zero, as_array, user_source
from sunsu.engine.primitives.elementwise import cast, instantiate, zeros
from sunsu.engine.primitives.shape import broadcast_to
from sunsu.engine.taylor.loops import taylor_flat
from sunsu.engine.taylor.series import Series, listed, scaled
from sunsu.engine.taylor.trace import COMPOSITIONS, DERIVATIVES
from sunsu.engine.transforms.functions import Function

if TYPE_CHECKING:
    from sunsu.lax.primitives import Primitive

__all__ = ["def_comp", "def_deriv", "fact", "jet", "jet2"]


def fact(n: int) -> float:
    """The factorial of `n`, as a float."""
    return float(math.factorial(n))


def _array(value: object, name: str) -> Array:
    if isinstance(value, list | tuple | dict) or value is None:
        raise ValueError(f"{user_source()}: {name} of jet must be an array, not {value!r:.60}.")
    return as_array(value)


def _coefficient(term: ArrayLike, primal: Array, name: str) -> Tangent:
    """A term with the type of its primal."""
    array = _array(term, name)
    if array.type.kind == "0":
        return Zero(array.type)
    if array.shape not in ((), primal.shape):
        raise TypeError(f"{user_source()}: {name} of jet is {array.type}, for a {primal.type}.")
    if primal.type.kind not in "fc" or (array.type.kind, primal.type.kind) == ("c", "f"):
        raise TypeError(
            f"{user_source()}: jet cannot move a {primal.type} along {name}, a {array.type}. "
            "Convert the argument to a float or complex dtype, or close over it."
        )
    return broadcast_to(cast(array, primal.dtype, primal.type.weak), primal.shape)


def jet(
    fun: Function,
    primals: Sequence[ArrayLike],
    series: Sequence[Sequence[ArrayLike]],
    factorial_scaled: bool = True,
) -> tuple[PyTree, PyTree]:
    """`fun(*primals)` and its derivatives along a curve, at a cost quadratic in their number.

    Args:
        fun: a function of arrays, which may return a pytree.
        primals: where the curve starts: an array for each argument.
        series: for each argument, the curve's first, second, ... derivatives there.
        factorial_scaled: if false, terms in and out are Taylor coefficients, not derivatives.

    Returns:
        The result, and the same pytree with the list of its terms in place of each array.

    Example:
        >>> from sunsu.experimental.jet import jet
        >>> _, terms = jet(lambda x: x**3, [2.0], [[1.0, 0.0, 0.0]])
        >>> [float(term) for term in terms]
        [12.0, 12.0, 6.0]
    """
    if len(primals) != len(series) or len(lengths := set(map(len, series))) != 1:
        raise ValueError(
            f"{user_source()}: jet needs a series for each of its {len(primals)} primals, all of "
            f"one length, but got lengths {list(map(len, series))}."
        )
    order, trees = lengths.pop(), list[PyTreeDef]()
    scales = [fact(k) if factorial_scaled else 1 for k in range(order + 1)]

    def given(position: int) -> Series:
        primal = _array(primals[position], f"primal {position}")
        terms = (
            scaled(_coefficient(term, primal, f"term {k} of series {position}"), 1 / scales[k])
            for k, term in enumerate(series[position], 1)
        )
        return listed(primal, terms)

    def flat(*args: Array) -> list[Array]:
        leaves, tree = tree_flatten(fun(*args))
        trees.append(tree)
        return list(map(as_array, leaves))

    def terms_of(x: Series) -> list[Array]:
        if x.is_constant:
            return [zeros(x.value.type)] * order
        return [instantiate(scaled(x[k], scales[k])) for k in range(1, order + 1)]

    results = taylor_flat(flat, list(map(given, range(len(primals)))), order)
    return trees[0].unflatten(x.value for x in results), trees[0].unflatten(map(terms_of, results))


jet2 = functools.partial(jet, factorial_scaled=False)


def def_deriv(prim: "Primitive", deriv: Function) -> None:
    """Let series through an elementwise primitive of one operand, whose derivative is `deriv`."""
    if prim.core is not None:  # Or it is made of built-in ones, which all have their series.
        DERIVATIVES[prim.core] = deriv


def def_comp(prim: "Primitive", comp: Function) -> None:
    """Let series through a primitive as they go through `comp`, which has the same results."""
    if prim.core is not None:
        COMPOSITIONS[prim.core] = lambda *args, **params: prim.arrays(comp(*args, **params))
