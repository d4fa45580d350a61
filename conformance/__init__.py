"""Runs the released test suites of libraries built on JAX, under JAX and under Sunsu."""
