"""A goodness-of-fit test of draws against a SciPy distribution."""

import numpy as np
from scipy import stats

LEVEL = 1e-3


def p_value(values, distribution):
    if not hasattr(distribution, "pmf"):
        return stats.kstest(values, distribution.cdf).pvalue
    # Spreading each count over its step of the distribution function makes the levels uniform.
    jitter = np.random.default_rng(0).random(len(values))
    levels = distribution.cdf(values) - jitter * distribution.pmf(values)
    return stats.kstest(levels, "uniform").pvalue
