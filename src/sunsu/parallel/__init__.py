"""The public side of running on many devices: maps, collectives, and arrays across processes."""
