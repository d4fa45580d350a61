"""Checkpoints: a pytree in one safetensors file. `docs/checkpoints.md` gives the format."""

from sunsu.storage.checkpoints import load, save

__all__ = ["load", "save"]
