"""Checks that the tables of linear algebra and SciPy cases share, on top of `oracle`."""

import importlib
import inspect
import re

import numpy as np
from oracle import check


def normal(*shape, seed=0, complex=False):
    """Reproducible standard normal numbers, in double precision."""
    generator = np.random.default_rng([seed, *shape])
    values = generator.standard_normal(shape)
    return values + 1j * generator.standard_normal(shape) if complex else values


def positive_definite(*shape, seed=0, complex=False):
    a = normal(*shape, seed=seed, complex=complex)
    return a @ a.conj().mT / shape[-1] + np.eye(shape[-1])


def check_transformed(case, varied, *, reverse=True, tolerance=1e-8, **inputs):
    """Compare with JAX the jvp, the vjp and the vmap of a case, by the inputs named in `varied`."""
    code = compile(case, case, "eval")
    words = set(re.findall(r"(?<![.\w'])\w+", case))
    names = [name for name in varied if name in words]
    inputs = {name: value for name, value in inputs.items() if name in words}

    def transformed(jax, **arrays):
        modules = {"jnp": "numpy", "lax": "lax", "jsp": "scipy"}
        scope = {k: importlib.import_module(f"{jax.__name__}.{v}") for k, v in modules.items()}
        jnp = scope["jnp"]

        def function(*args):
            result = eval(code, {"jax": jax, "np": np} | scope | arrays | dict(zip(names, args)))
            leaves = (x for x in jax.tree.leaves(result) if hasattr(x, "dtype"))
            return [x for x in leaves if x.dtype.kind in "fc"]

        def direction(x):
            return jnp.asarray(normal(*x.shape, seed=1, complex=x.dtype.kind == "c"), x.dtype)

        def everything(*args):
            values, tangents = jax.jvp(function, args, tuple(map(direction, args)))
            batched = jax.vmap(function)(*(jnp.stack([x, x * 0.875]) for x in args))
            if not reverse:
                return tangents, batched
            return tangents, batched, jax.vjp(function, *args)[1](list(map(direction, values)))

        # One compilation costs JAX far less than one for each operation.
        run = jax.jit(everything) if jax.__name__ == "jax" else everything
        return run(*(arrays[name] for name in names))

    check(transformed, x64=True, weak=False, tolerance=tolerance, **inputs)


def check_coverage(module, alias, cases, ignored=lambda name: False):
    """Assert that a module has JAX's public functions, documented, and each in some case."""
    theirs = importlib.import_module(f"jax.{module}")
    ours = importlib.import_module(f"sunsu.{module}")
    text = " ".join(cases)
    for name in dir(theirs):
        original = getattr(theirs, name)
        if name.startswith("_") or not callable(original) or ignored(name):
            continue
        function = getattr(ours, name)
        assert function.__doc__, f"{module}.{name} has no docstring"
        assert re.search(rf"\b{alias}\.{name}\b", text), f"{module}.{name} is in no case"
        got, want = (inspect.signature(each).parameters.values() for each in (function, original))
        assert [(p.name, p.kind) for p in got] == [(p.name, p.kind) for p in want], name


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]
