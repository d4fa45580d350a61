"""What libraries import from JAX's internals, apart from primitives and programs."""
