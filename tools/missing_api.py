"""Lists the public names of JAX that Sunsu lacks, as the table in docs/differences.md.

With `--write` it updates that page. JAX's names are kept in `jax_names.txt`, since the release that
Sunsu follows needs a newer Python than Sunsu does. `--record` reads them from the installed JAX.
"""

import __future__

import importlib
import pkgutil
import sys
import types
import warnings
from pathlib import Path

NAMES = Path(__file__).with_name("jax_names.txt")
PAGE = Path(__file__).parents[1] / "docs" / "differences.md"
START, END = "<!-- missing: start -->", "<!-- missing: end -->"
# Their submodules serve accelerators, or JAX's own tools. Only the top level of each is compared.
SHALLOW = ("jax.experimental.", "jax.lib.", "jax.tools.", "jax.extend.mlir")
CLASSES = ("jax:Array", "jax:Device", "jax:ShapeDtypeStruct", "jax.tree_util:PyTreeDef")


def modules_below(package):
    for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if not found.name.rpartition(".")[2].startswith("_"):
            yield found.name
            if found.ispkg and not found.name.startswith(SHALLOW):
                yield from modules_below(importlib.import_module(found.name))


def names_in(module):
    """A module's public names. One that holds code of its own also holds helpers: skip those."""
    # Lazy and deprecated names are not among a module's variables.
    listed = {*dir(module), *getattr(module, "__all__", ()), *getattr(module, "_deprecations", ())}
    members = {n: getattr(module, n) for n in listed if n[0] != "_" and hasattr(module, n)}
    own = [n for n, v in members.items() if getattr(v, "__module__", None) == module.__name__]
    if own and module.__name__.startswith(("jax.experimental.", "jax.example_libraries.")):
        return sorted(name for name in own if members[name].__doc__)

    def is_wanted(value):
        if isinstance(value, types.ModuleType):
            return value.__name__.startswith("jax._src.")  # A public one is listed by itself.
        return not isinstance(value, type(__future__.annotations))

    return sorted(name for name, value in members.items() if is_wanted(value))


def record():
    import jax

    lines = [f"# The public names of JAX {jax.__version__}. Written by missing_api.py --record."]
    for name in ["jax", *sorted(modules_below(jax))]:
        # The modules for accelerators do not all import.
        try:
            lines.append(" ".join([name, *names_in(importlib.import_module(name))]))
        except ImportError:
            lines.append(name)
    for name in CLASSES:
        members = (each for each in dir(pkgutil.resolve_name(name)) if each[0] != "_")
        lines.append(" ".join([name, *members]))
    NAMES.write_text("\n".join(lines) + "\n", encoding="utf-8")


def working_names(place, names):
    """Those of `names` that Sunsu has and does not only declare. None if it lacks the place."""
    import jax

    from sunsu.compat.declared import names_in as declared_in

    examples = {
        "jax:Array": jax.numpy.ones((1, 1)),
        "jax:Device": jax.devices()[0],
        "jax:ShapeDtypeStruct": jax.ShapeDtypeStruct((), float),
        "jax.tree_util:PyTreeDef": jax.tree.structure(0),
    }
    try:
        holder = examples[place] if place in examples else importlib.import_module(place)
    except ImportError:
        return None
    declared = {name.partition(".")[0] for name in declared_in(place)}
    found = [name for name in names if name not in declared and hasattr(holder, name)]
    return None if declared and not found else found


def table():
    import sunsu.compat

    sunsu.compat.install()
    absent, rows = [], ["| Module or class | Missing names |", "|---|---|"]
    for line in NAMES.read_text(encoding="utf-8").splitlines()[1:]:
        place, *names = line.split()
        found = working_names(place, names)
        if found is None:
            absent += [place] * (place.rpartition(".")[0] not in absent)
        elif missing := [f"`{name}`" for name in names if name not in found]:
            rows.append(f"| `{place.replace(':', '.')}` | {', '.join(missing)} |")
    whole = ", ".join(f"`{name}`" for name in absent)
    return "\n".join([f"Whole modules: {whole}.", "", *rows])


def updated_page():
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    return f"{before}{START}\n{table()}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if "--record" in sys.argv:
        record()
    elif "--write" in sys.argv:
        PAGE.write_text(updated_page(), encoding="utf-8")
    else:
        print(table())
