"""The primitives, one family a file, each declared with all of its rules."""
