"""`jax._src.dtypes`: JAX's names for functions that Sunsu has under others."""

import numpy as np

from sunsu.engine.base.dtypes import DTypeLike
from sunsu.engine.base.dtypes import complex_dtype as to_complex_dtype
from sunsu.engine.base.dtypes import inexact_dtype as to_inexact_dtype

__all__ = ["supports_inf", "to_complex_dtype", "to_inexact_dtype"]


def supports_inf(dtype: DTypeLike) -> bool:
    """Whether a float dtype has an infinity."""
    return bool(np.isinf(np.array(np.inf).astype(dtype)))
