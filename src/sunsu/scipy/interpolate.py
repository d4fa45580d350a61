"""Interpolation on a grid, as in `jax.scipy.interpolate`."""

import itertools
import math
from collections.abc import Sequence

import sunsu.numpy as jnp
from sunsu.engine.base.trees import register_pytree_node_class
from sunsu.engine.core import Array, ArrayLike, PyTree
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, operand, promote_inexact

__all__ = ["RegularGridInterpolator"]


def _check_method(method: str) -> str:
    if method not in ("linear", "nearest"):
        raise ValueError(f"The method is 'linear' or 'nearest', not {method!r}.")
    return method


def _locate(x: Array, knots: Array) -> tuple[Array, Array, Array]:
    """The cell nearest to each `x`, how far across it that lies, and whether it is off the grid."""
    x, knots = promote_inexact("RegularGridInterpolator", x, knots)
    if len(knots) == 1:
        return jnp.zeros(x.shape, int), x * 0, jnp.abs(x - knots[0]) > 0
    x, knots = (jnp.where(knots[-1] < knots[0], -each, each) for each in (x, knots))
    cell = jnp.clip(jnp.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    share = (x - knots[cell]) / (knots[cell + 1] - knots[cell])
    return cell, share, (x < knots[0]) | (x > knots[-1])


@register_pytree_node_class
class RegularGridInterpolator:
    """A function through `values`, which stand on the grid of one monotonic vector per axis.

    Outside the grid it gives `fill_value`, or extrapolates if that is None.
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        name = "RegularGridInterpolator"
        if bounds_error:
            raise NotImplementedError(f"{name} does not support bounds_error. Use fill_value.")
        self.method, self.bounds_error = _check_method(method), bounds_error
        self.grid = tuple(operand(name, each) for each in points)
        self.values = inexact(name, values)
        shapes = [each.shape for each in self.grid]
        if shapes != [(size,) for size in self.values.shape[: len(shapes)]]:
            raise ValueError(
                f"A grid of {shapes} does not fit values of shape {self.values.shape}."
            )
        fill = self.fill_value = None if fill_value is None else operand(name, fill_value)
        if fill is not None and fill.type.kind == "c" != self.values.type.kind:
            raise ValueError(f"A complex fill_value cannot stand for {self.values.dtype} values.")

    def tree_flatten(self) -> tuple[PyTree, str]:
        """The arrays of this interpolator, and its method."""
        return (self.grid, self.values, self.fill_value), self.method

    @classmethod
    def tree_unflatten(cls, method: str, children: PyTree) -> "RegularGridInterpolator":
        """An interpolator made of the results of `tree_flatten`."""
        self = cls.__new__(cls)
        self.grid, self.values, self.fill_value = children
        self.method, self.bounds_error = method, False
        return self

    def _coordinates(self, xi: ArrayLike | tuple[ArrayLike, ...]) -> list[Array]:
        if isinstance(xi, tuple) and len(xi) > 1:
            points = jnp.stack(jnp.broadcast_arrays(*xi), axis=-1)
        else:
            points = operand("RegularGridInterpolator", xi[0] if isinstance(xi, tuple) else xi)
            points = points.reshape(-1, len(self.grid)) if points.ndim == 1 else points
        if points.shape[-1:] != (len(self.grid),):
            raise ValueError(f"Points of shape {points.shape} need {len(self.grid)} coordinates.")
        return list(jnp.unstack(points, axis=-1))

    @standard_modes()
    def __call__(self, xi: ArrayLike | tuple[ArrayLike, ...], method: str | None = None) -> Array:
        """The values at points whose coordinates lie along the last axis, or in a tuple."""
        nearest = _check_method(method or self.method) == "nearest"
        spread = (..., *[None] * (self.values.ndim - len(self.grid)))
        along_axes, outside = [], jnp.asarray(False)
        for x, knots in zip(self._coordinates(xi), self.grid):
            cell, share, is_beyond = _locate(x, knots)
            outside = outside | is_beyond
            ends = [(cell, 1 - share[spread]), (cell + 1, share[spread])]
            closer = jnp.where(share <= 0.5, cell, cell + 1)
            weight = jnp.where(jnp.isnan(share), jnp.nan, 1.0)[spread]
            along_axes.append([(closer, weight)] if nearest else ends)
        terms = []
        for corner in itertools.product(*along_axes):
            indices, weights = zip(*corner)
            terms.append(math.prod(weights) * self.values[indices])
        total, fill = sum(terms[1:], terms[0]), self.fill_value
        return total if fill is None else jnp.where(outside[spread], fill, total)
