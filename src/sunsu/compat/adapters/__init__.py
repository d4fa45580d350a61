"""What other libraries import from JAX's internals, as thin views of Sunsu's own core.

`ADAPTERS` lists the modules of JAX that have no namesake in Sunsu, or whose namesake is something
else. A parent that is not listed, such as `jax._src`, is an empty package.
"""

EMPTY = ""  # The module only has to import.

_HERE = "sunsu.compat.adapters."

ADAPTERS = {
    "jax._src.array": _HERE + "pickles",
    "jax._src.checkify": "sunsu.experimental.checkify",
    "jax._src.compiler": EMPTY,
    "jax._src.core": _HERE + "core",
    "jax._src.dispatch": EMPTY,
    "jax._src.dtypes": "sunsu.engine.base.dtypes",
    "jax._src.flatten_util": "sunsu.flatten_util",
    "jax._src.nn.functions": "sunsu.nn",
    "jax._src.random.philox4x32": _HERE + "pickles",
    "jax._src.random.prng": _HERE + "pickles",
    "jax._src.random.threefry2x32": _HERE + "pickles",
    "jax._src.state.types": _HERE + "mutable",
    "jax._src.traceback_util": _HERE + "diagnostics",
    "jax._src.tree_util": _HERE + "pytrees",
    "jax._src.xla_bridge": _HERE + "backends",
    "jax.api_util": _HERE + "wrapped",
    "jax.core": _HERE + "core",
    "jax.experimental.compilation_cache.compilation_cache": _HERE + "compilation_cache",
    "jax.experimental.hijax": _HERE + "mutable",
    "jax.experimental.layout": _HERE + "backends",
    "jax.experimental.sparse": _HERE + "sparse",
    "jax.extend.backend": _HERE + "backends",
    "jax.extend.core": _HERE + "core",
    "jax.extend.core.primitives": "sunsu.lax.primitives",
    "jax.extend.linear_util": _HERE + "wrapped",
    "jax.extend.source_info_util": _HERE + "diagnostics",
    "jax.interpreters.ad": _HERE + "ad",
    "jax.interpreters.batching": _HERE + "batching",
    "jax.interpreters.mlir": _HERE + "mlir",
    "jax.interpreters.partial_eval": _HERE + "partial_eval",
    "jax.monitoring": _HERE + "diagnostics",
    "jax.ref": _HERE + "mutable",
    "jax.version": "sunsu.compat.version",
}

# Attributes of `jax` itself that `sunsu` does not have, and the modules that hold them.
ATTRIBUTES = {"Ref": "jax.ref", "freeze": "jax.ref", "new_ref": "jax.ref"}
