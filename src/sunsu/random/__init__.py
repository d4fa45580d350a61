"""Random numbers from explicit keys, on the same streams as JAX's."""

import typing as _typing

from sunsu import lax as _lax
from sunsu.random.basic import bernoulli, bits, rademacher, randint, uniform
from sunsu.random.choices import categorical, choice, permutation
from sunsu.random.continuous import (
    cauchy,
    double_sided_maxwell,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    maxwell,
    multivariate_normal,
    orthogonal,
    pareto,
    rayleigh,
    triangular,
    wald,
    weibull_min,
)
from sunsu.random.counts import binomial, geometric, multinomial, poisson
from sunsu.random.gammas import (
    ball,
    beta,
    chisquare,
    dirichlet,
    f,
    gamma,
    generalized_normal,
    loggamma,
    t,
)
from sunsu.random.keys import (
    Key,
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_dtype,
    key_impl,
    split,
    wrap_key_data,
)
from sunsu.random.normals import normal, truncated_normal

__all__ = [
    "Key", "PRNGKey", "ball", "bernoulli", "beta", "binomial", "bits", "categorical", "cauchy",
    "chisquare", "choice", "clone", "dirichlet", "double_sided_maxwell", "exponential", "f",
    "fold_in", "gamma", "generalized_normal", "geometric", "gumbel", "key", "key_data", "key_dtype",
    "key_impl", "laplace", "loggamma", "logistic", "lognormal", "maxwell", "multinomial",
    "multivariate_normal", "normal", "orthogonal", "pareto", "permutation", "poisson", "rademacher",
    "randint", "rayleigh", "split", "t", "triangular", "truncated_normal", "uniform", "wald",
    "weibull_min", "wrap_key_data",
]  # fmt: skip

if (
    not _typing.TYPE_CHECKING
):  # Which must not see `__getattr__`, or it would accept any misspelling.

    def __getattr__(name: str) -> object:
        if name != "random_gamma_p":  # JAX's primitives take long to import.
            raise AttributeError(f"module 'sunsu.random' has no attribute {name!r}")
        return _lax.random_gamma_p
