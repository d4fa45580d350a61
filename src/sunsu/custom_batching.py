"""Functions with a `vmap` rule of the user's own."""

from sunsu.engine.custom.custom_vmap import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]
