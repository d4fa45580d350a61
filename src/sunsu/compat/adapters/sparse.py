"""`jax.experimental.sparse`, which libraries import in order to recognise its arrays."""

from sunsu.compat.adapters.placeholders import unavailable

_WHY = "there are no sparse arrays. Use a dense one, or index arrays with segment_sum"

BCOO = unavailable("jax.experimental.sparse.BCOO", _WHY)
BCSR = unavailable("jax.experimental.sparse.BCSR", _WHY)

BCOO.fromdense = BCOO.from_scipy_sparse = BCOO
BCSR.fromdense = BCSR.from_scipy_sparse = BCSR
