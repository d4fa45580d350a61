"""The back end for CPUs: code generation, elementwise mathematics and routines."""
