"""`jax._src.dtypes`: JAX's names for functions that Sunsu has under others."""

from sunsu.engine.base.dtypes import complex_dtype as to_complex_dtype
from sunsu.engine.base.dtypes import inexact_dtype as to_inexact_dtype

__all__ = ["to_complex_dtype", "to_inexact_dtype"]
