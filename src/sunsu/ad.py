"""What `with_refs` of a pullback takes and gives for the gradients that are not plain values."""

from sunsu.engine.references.derivatives import DidntWant, DontWant, GradRef, GradValue

__all__ = ["DidntWant", "DontWant", "GradRef", "GradValue"]
