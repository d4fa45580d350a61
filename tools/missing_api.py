"""Lists the public names of JAX that Sunsu lacks, as the table in docs/differences.md.

With `--write` it updates that page. It needs the JAX version that the tests use.
"""

import __future__

import importlib
import json
import pkgutil
import subprocess
import sys
import types
import warnings
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "differences.md"
START, END = "<!-- missing: start -->", "<!-- missing: end -->"
# Their submodules serve accelerators, or JAX's own tools. Only the top level of each is compared.
SHALLOW = ("jax.experimental.", "jax.extend.", "jax.interpreters.", "jax.lib.", "jax.tools.")


def public_modules():
    def below(package):
        for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
            if not found.name.rpartition(".")[2].startswith("_"):
                yield found.name
                if found.ispkg and not found.name.startswith(SHALLOW):
                    yield from below(importlib.import_module(found.name))

    return ["jax", *sorted(below(importlib.import_module("jax")))]


def names_in(module):
    """A module's public names. One that holds code of its own also holds helpers: skip those."""
    members = {n: v for n, v in vars(module).items() if n[0] != "_"}
    own = [n for n, v in members.items() if getattr(v, "__module__", None) == module.__name__]
    if own and module.__name__.startswith(("jax.experimental.", "jax.example_libraries.")):
        return sorted(name for name in own if members[name].__doc__)
    unwanted = (types.ModuleType, type(__future__.annotations))
    return sorted(name for name, value in members.items() if not isinstance(value, unwanted))


def under_sunsu(wanted):
    """For each module the names that are missing, or None if all of it is."""
    command = [sys.executable, "-m", "sunsu", "run", __file__, "--resolve"]
    done = subprocess.run(command, input=json.dumps(wanted), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def resolve(module_name, names):
    try:
        module = importlib.import_module(module_name)
    except ImportError:
        return None
    return [name for name in names if not hasattr(module, name)]


def table():
    present = under_sunsu(dict.fromkeys(public_modules(), []))
    absent = [name for name, found in present.items() if found is None]
    absent = [name for name in absent if name.rpartition(".")[0] not in absent]
    wanted = {n: names_in(importlib.import_module(n)) for n, f in present.items() if f is not None}
    rows = ["| Module | Missing names |", "|---|---|"]
    for module, names in under_sunsu(wanted).items():
        objects = [name for name in names if name.endswith("_p")]
        listed = [f"`{name}`" for name in names if name not in objects]
        listed += [f"primitive objects (`*_p`): {len(objects)}"] * bool(objects)
        rows += [f"| `{module}` | {', '.join(listed)} |"] * bool(names)
    whole = ", ".join(f"`{name}`" for name in absent)
    return "\n".join([f"Whole modules: {whole}.", "", *rows])


def updated_page():
    before, rest = PAGE.read_text(encoding="utf-8").split(START)
    return f"{before}{START}\n{table()}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if "--resolve" in sys.argv:
        print(json.dumps({name: resolve(name, ns) for name, ns in json.load(sys.stdin).items()}))
    elif "--write" in sys.argv:
        PAGE.write_text(updated_page(), encoding="utf-8")
    else:
        print(table())
