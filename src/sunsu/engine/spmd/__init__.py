"""One program on many devices: the per-device map, and threads or MPI as its communicators."""
