"""Declaring is free and use is checked; and what the alias says of JAX's modules and version."""

import textwrap

import pytest
from processes import python

from sunsu.compat.declared import DECLARED, names_in, stand_in


def launch(code, **environment):
    done = python("-m", "sunsu", "run", "-c", textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr


def test_every_listed_module_is_reached_by_attribute_and_by_import(tmp_path):
    (tmp_path / "jaxlib.py").write_text("raise SystemExit('jaxlib was imported')")
    code = """
        import functools, importlib, pkgutil
        from sunsu.compat.declared import DECLARED, names_in
        from sunsu.compat.modules import MODULES, SOURCES
        for name in sorted(MODULES):
            root, *path = name.split(".")
            found = functools.reduce(getattr, path, importlib.import_module(root))
            assert found is importlib.import_module(name) and not hasattr(found, "absent"), name
            assert dir(found) or not SOURCES.get(name), name
            try:
                found.absent
            except AttributeError as error:
                assert repr(name) in str(error), error
        for module in DECLARED:
            for name in names_in(module):
                pkgutil.resolve_name(f"{module}:{name}")
    """
    launch(code, PYTHONPATH=tmp_path)


def test_the_metadata_agree_with_the_version():
    launch("""
        import importlib.metadata, jax, jaxlib
        for project in (jax, jaxlib):
            assert importlib.metadata.version(project.__name__) == project.__version__ == "0.12.2"
        assert importlib.metadata.version("numpy") == __import__("numpy").__version__
    """)


@pytest.mark.parametrize("module", DECLARED)
def test_only_use_raises(module):
    for name, kind in names_in(module).items():
        declared = stand_in(module, name)
        if kind == "registrations":
            assert declared(int, lambda: None) is None
        elif kind == "tables":
            assert declared == {}
        else:
            made = declared(len) if kind == "decorators" else type("Mine", (declared,), {})
            use = made("mine").bind if kind == "operations" else made
            with pytest.raises(NotImplementedError, match=rf"^jax[\w.]*\.{name} is not available"):
                use()
    assert stand_in(module, "absent") is None
