"""Rewrites from `Program` to `Program`, which come before lowering."""
