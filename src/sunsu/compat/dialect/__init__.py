"""What libraries build on JAX's primitives and jaxprs: traces, rules and transformations.

The table that translates primitives in both directions is `sunsu.lax.primitives`.
"""
