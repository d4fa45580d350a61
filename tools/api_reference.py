"""Writes the API reference, a Markdown page for each public module, from the docstrings.

usage: python tools/api_reference.py FOLDER
"""

import importlib
import inspect
import sys
from pathlib import Path

MODULES = [
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "lax",
    "lax.linalg",
    "random",
    "nn",
    "nn.initializers",
    "optim",
    "tree",
    "tree_util",
    "debug",
    "scipy.special",
    "scipy.linalg",
    "scipy.stats",
    "scipy.signal",
    "scipy.sparse.linalg",
    "scipy.optimize",
    "scipy.fft",
    "scipy.ndimage",
    "scipy.interpolate",
    "scipy.integrate",
    "experimental.sparse",
    "experimental.sparse.linalg",
    "ops",
    "image",
    "flatten_util",
    "sharding",
    "distributed",
    "test_util",
    "errors",
    "experimental.checkify",
    "experimental.ode",
]


def public_members(module):
    """Sunsu's functions and classes in a module, without those that it merely imports."""
    listed = getattr(module, "__all__", None)
    is_package = hasattr(module, "__path__")
    for name in sorted(listed or dir(module)):
        member = getattr(module, name, None)
        home = getattr(member, "__module__", None) or ""
        ours = home == module.__name__ or (home.startswith("sunsu") and (listed or is_package))
        if name[0] != "_" and callable(member) and ours:
            yield name, member


def signature(member):
    """The parameters, without their annotations."""
    try:
        parameters = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = [each.replace(annotation=inspect.Parameter.empty) for each in parameters]
    return str(inspect.Signature(bare))


def page(module):
    lines = [f"# `{module.__name__}`", "", inspect.getdoc(module) or "", ""]
    for name, member in public_members(module):
        lines += [f"## {name}", "", f"`{name}{signature(member)}`", ""]
        lines += [inspect.getdoc(member) or "", ""]
    return "\n".join(lines)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    index = ["# API reference", ""]
    for name in ["sunsu", *(f"sunsu.{each}" for each in MODULES)]:
        (folder / f"{name}.md").write_text(page(importlib.import_module(name)), encoding="utf-8")
        index.append(f"- [`{name}`]({name}.md)")
    (folder / "index.md").write_text("\n".join(index) + "\n", encoding="utf-8")
    print(f"Wrote {folder / 'index.md'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
