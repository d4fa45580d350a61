"""What stands for each module of JAX that has no namesake in Sunsu, or that has more names.

A module's names are looked for in its namesake, then in its `SOURCES` in order, and last among
the `declared` ones. A parent that is nowhere listed, such as `jax._src`, is an empty package.
"""

from sunsu.compat.declared import DECLARED

_PRIMITIVES = "lax.primitives"
_CALLS = "compat.dialect.calls"
_CORE = ("compat.dialect.core", "compat.dialect.traces", _CALLS)
_AD = ("compat.dialect.ad",)
_API_UTIL = ("compat.adapters.api_util",)
_BACKENDS = ("compat.adapters.backends",)
_BATCHING = ("compat.dialect.batching",)
_DIAGNOSTICS = ("compat.adapters.diagnostics",)
_HINTS = ("compat.adapters.hints",)
_LINEAR_UTIL = ("lax.primitives.wrapped",)
_MLIR = ("compat.dialect.mlir",)
_PARTIAL_EVAL = ("compat.dialect.partial_eval", "compat.dialect.splitting")
_PICKLES = ("compat.adapters.pickles",)
_REFERENCES = ("compat.dialect.references",)
_SOURCE_INFO = ("compat.dialect.source_info",)
_VERSION = ("compat.version",)

# Each source is named from `sunsu` down.
SOURCES: dict[str, tuple[str, ...]] = {
    "jax._src.ad_util": (*_AD, "custom_derivatives", _PRIMITIVES),
    "jax._src.api_util": _API_UTIL,
    "jax._src.array": (*_PICKLES, "compat.adapters.jaxlib"),
    "jax._src.checkify": ("experimental.checkify",),
    "jax._src.compiler": (),
    "jax._src.config": ("engine.base.settings",),
    "jax._src.core": _CORE,
    "jax._src.dispatch": _BACKENDS,
    "jax._src.distributed": (*_BACKENDS, "distributed"),
    "jax._src.dtypes": ("compat.adapters.dtypes", "engine.base.dtypes"),
    "jax._src.earray": ("experimental.extended_dtypes",),
    "jax._src.flatten_util": ("flatten_util",),
    "jax._src.flattree": ("lax.primitives.groups",),
    "jax._src.interpreters.ad": _AD,
    "jax._src.interpreters.batching": _BATCHING,
    "jax._src.interpreters.mlir": _MLIR,
    "jax._src.interpreters.partial_eval": _PARTIAL_EVAL,
    "jax._src.lax.control_flow": ("lax",),
    "jax._src.lax.lax": ("lax",),
    "jax._src.lax.linalg": ("lax.linalg",),
    "jax._src.lax.slicing": ("lax",),
    "jax._src.lib.xla_client": ("compat.adapters.jaxlib",),
    "jax._src.linear_util": _LINEAR_UTIL,
    "jax._src.nn.functions": ("nn",),
    "jax._src.nn.initializers": ("nn.initializers",),
    "jax._src.numpy.index_tricks": ("compat.adapters.index_tricks", "numpy"),
    "jax._src.numpy.lax_numpy": ("numpy",),
    "jax._src.pjit": (_PRIMITIVES, "experimental.pjit"),
    "jax._src.random.prng": _PICKLES,
    "jax._src.source_info_util": _SOURCE_INFO,
    "jax._src.state.indexing": (*_REFERENCES, "numpy.indexing"),
    "jax._src.state.types": ("ref",),
    "jax._src.traceback_util": _DIAGNOSTICS,
    "jax._src.tree_util": ("compat.adapters.pytrees", "tree_util"),
    "jax._src.typing": ("typing", "engine.core"),
    "jax._src.util": ("compat.adapters.sequences",),
    "jax._src.xla_bridge": _BACKENDS,
    "jax.api_util": _API_UTIL,
    "jax.core": _CORE,
    "jax.experimental.compilation_cache.compilation_cache": ("compat.adapters.compilation_cache",),
    "jax.experimental.compute_on": _HINTS,
    "jax.experimental.hijax": ("compat.hijax",),
    "jax.experimental.key_reuse": (),  # JAX's has only text about jax_debug_key_reuse.
    "jax.experimental.xla_metadata": _HINTS,
    "jax.extend.backend": _BACKENDS,
    "jax.extend.core": _CORE,
    "jax.extend.core.primitives": (_PRIMITIVES, _CALLS, *_REFERENCES),
    "jax.extend.linear_util": _LINEAR_UTIL,
    "jax.extend.random": ("compat.adapters.generators",),
    "jax.extend.source_info_util": _SOURCE_INFO,
    "jax.interpreters.ad": _AD,
    "jax.interpreters.batching": _BATCHING,
    "jax.interpreters.mlir": _MLIR,
    "jax.interpreters.partial_eval": _PARTIAL_EVAL,
    "jax.interpreters.traceback_util": _DIAGNOSTICS,
    "jax.interpreters.xla": ("compat.dialect.xla",),
    "jax.lib": _VERSION,
    "jax.monitoring": ("compat.adapters.monitoring",),
    "jax.version": _VERSION,
    "jaxlib": _VERSION,
    "jaxlib._jax": ("compat.adapters.jaxlib",),
    "jaxlib.version": _VERSION,
    "jaxlib.xla_client": ("compat.adapters.jaxlib",),
}

_LISTED = {*SOURCES, *DECLARED}
PACKAGES = {name[:end] for name in _LISTED for end, letter in enumerate(name) if letter == "."}
MODULES = _LISTED | PACKAGES
