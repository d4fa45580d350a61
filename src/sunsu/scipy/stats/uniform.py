"""The uniform distribution on [loc, loc + scale]."""

from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous, placed

__all__ = ["cdf", "logpdf", "pdf", "ppf"]

_FAMILY = Continuous("uniform", lambda: (0, 1, 0.5))


def _log_density(z: Array) -> Array:
    return 0 * z  # A NaN stays one.


logpdf = _FAMILY.define("logpdf", _log_density, placed)
pdf = _FAMILY.define("pdf", _log_density, placed)
cdf = _FAMILY.define("cdf", lambda z: z.astype(z.dtype), placed)  # JAX's is never weak.


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q: q, q, loc, scale)
