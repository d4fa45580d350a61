"""Functions that carry their own rules: custom derivatives, checkpoints and implicit solves."""
