"""Hand-scheduled code for the primitives that are no plain nest of loops."""

from sunsu.compiler.routines import checks, collectives, cumulative, lapack, sort, top_k  # noqa: F401
