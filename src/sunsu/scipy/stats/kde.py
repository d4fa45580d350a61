"""Kernel density estimation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base.trees import register_pytree_node_class
from sunsu.engine.core import Array, Shape
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import ArrayLike, operand, promote_inexact
from sunsu.scipy import special
from sunsu.scipy.stats import multivariate_normal

Bandwidth: TypeAlias = str | ArrayLike | Callable[["gaussian_kde"], ArrayLike] | None


@register_pytree_node_class
@dataclass(frozen=True, init=False, eq=False)
class gaussian_kde:  # noqa: N801
    """A density made of one Gaussian on each column of `dataset`.

    `bw_method` scales the covariance of the data to that of the kernel. It is "scott" (the
    default), "silverman", a number, or a function of this object.
    """

    neff: Array
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    @standard_modes(promoted=("dataset", "weights"))
    def __init__(
        self, dataset: ArrayLike, bw_method: Bandwidth = None, weights: ArrayLike | None = None
    ) -> None:
        data = jnp.atleast_2d(operand("gaussian_kde", dataset))
        if data.type.kind == "c":
            raise NotImplementedError("gaussian_kde does not support complex data.")
        if data.size < 2:
            raise ValueError("gaussian_kde needs a dataset of more than one element.")
        weights = jnp.full(data.shape[1], 1) if weights is None else weights
        data, weights = promote_inexact("gaussian_kde", data, weights)
        if weights.shape != data.shape[1:]:
            raise ValueError(f"gaussian_kde needs {data.shape[1]} weights, not {weights.shape}.")
        weights = weights.astype(data.dtype) / weights.sum()
        vars(self).update(neff=1 / jnp.sum(weights**2), dataset=data, weights=weights)
        covariance = jnp.atleast_2d(jnp.cov(data, aweights=weights)) * self._factor(bw_method) ** 2
        vars(self).update(covariance=covariance, inv_cov=jnp.linalg.inv(covariance))

    def _factor(self, method: Bandwidth) -> ArrayLike:
        if callable(method):
            return method(self)
        if method is not None and not isinstance(method, str) and jnp.ndim(method) == 0:
            return method
        if not isinstance(method, str | None) or method not in (None, "scott", "silverman"):
            raise ValueError("bw_method must be 'scott', 'silverman', a scalar or a function.")
        return (self.neff * ((self.d + 2) / 4 if method == "silverman" else 1)) ** (
            -1 / (self.d + 4)
        )

    def tree_flatten(self) -> tuple[tuple[Array, ...], None]:
        """The arrays of this estimate."""
        return (self.neff, self.dataset, self.weights, self.covariance, self.inv_cov), None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Iterable[Array]) -> "gaussian_kde":
        """An estimate made of the results of `tree_flatten`."""
        self = cls.__new__(cls)
        vars(self).update(zip(cls.__annotations__, children))
        return self

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of data points."""
        return self.dataset.shape[1]

    def _log_kernels(self, points: ArrayLike, covariance: Array) -> Array:
        """The log-density at each of the points (rows) of the kernel on each datum (columns)."""
        points = jnp.atleast_2d(operand("gaussian_kde", points))
        if points.type.kind == "c":
            raise NotImplementedError("gaussian_kde does not support complex points.")
        if points.shape == (1, self.d):
            points = points.T
        if len(points) != self.d:
            raise ValueError(f"The points have {len(points)} dimensions, and the data {self.d}.")
        return multivariate_normal.logpdf(points.T[:, None], self.dataset.T[None], covariance)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`."""
        return jnp.exp(self._log_kernels(points, self.covariance)) @ self.weights

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Array:
        """The density at each column of `x`."""
        return self.evaluate(x)

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`."""
        terms = self._log_kernels(x, self.covariance) + jnp.log(self.weights)[None]
        return special.logsumexp(terms, axis=1)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of this density times a normal one."""
        mean, cov = jnp.atleast_1d(jnp.squeeze(mean)), jnp.atleast_2d(cov)
        if mean.shape != (self.d,) or cov.shape != (self.d, self.d):
            raise ValueError(f"A mean {mean.shape} and cov {cov.shape} lack {self.d} dimensions.")
        return jnp.exp(self._log_kernels(mean[:, None], self.covariance + cov)[0]) @ self.weights

    def integrate_kde(self, other: "gaussian_kde") -> Array:
        """The integral of this density times another."""
        overlaps = jnp.exp(self._log_kernels(other.dataset, self.covariance + other.covariance))
        return other.weights @ overlaps @ self.weights

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability of an interval."""
        if self.d != 1 or jnp.ndim(low) or jnp.ndim(high):
            raise ValueError("integrate_box_1d needs one-dimensional data and scalar limits.")
        width = jnp.sqrt(self.covariance[0, 0])
        start, stop = ((each - self.dataset[0]) / width for each in (low, high))
        side = jnp.where(start > 0, -1, jnp.ones_like(start))  # The left tail keeps its digits.
        return side * (special.ndtr(side * stop) - special.ndtr(side * start)) @ self.weights

    def resample(self, key: Array, shape: Shape = ()) -> Array:
        """Draw points, of shape `(d, *shape)`."""
        choosing, shifting = random.split(key)
        chosen = random.choice(choosing, self.n, shape=shape, p=self.weights)
        centre = jnp.zeros(self.d, self.covariance.dtype)
        noise = random.multivariate_normal(shifting, centre, self.covariance, shape, centre.dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)

    def integrate_box(
        self, low_bounds: object, high_bounds: object, maxpts: object = None
    ) -> NoReturn:
        """Not supported, as in JAX."""
        raise NotImplementedError("Only intervals can be integrated: use integrate_box_1d.")

    def set_bandwidth(self, bw_method: Bandwidth = None) -> NoReturn:
        """Not supported, as in JAX."""
        raise NotImplementedError("A gaussian_kde is immutable. Make another with this bw_method.")
