"""Machine code is shared between equal programs, in memory and on disk, and only between those."""

import os
import pathlib
import shutil
import stat

import numpy as np
import pytest
from processes import output_of, python

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base.dtypes import F32
from sunsu.engine.core import ArrayType, Primitive, stage
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.runtime import compile_program, disk, machine, structure
from sunsu.errors import JaxRuntimeError

VECTOR = ArrayType((3,), F32)


def program(function):
    return stage(lambda x: [function(x)], [VECTOR]).program


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SUNSU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_programs_have_one_description_only_if_they_are_alike():
    functions = [
        lambda x: x * 0.0,
        lambda x: x * -0.0,
        lambda x: x + 0.0,
        lambda x: x - x * x,
        lambda x: x * x - x,
        lambda x: x[:2],
        lambda x: x[1:],
        lambda x: x.astype("int32"),
        lambda x: x.astype("uint32"),
        lambda x: sunsu.nn.relu(x),
        lambda x: lax.fori_loop(0, 9, lambda _, y: y * 2, x),
        lambda x: lax.fori_loop(0, 9, lambda _, y: y * 3, x),
    ]
    first, second = ([structure.describe(program(each)) for each in functions] for _ in range(2))
    assert first == second
    assert len(set(first) - {None}) == len(functions)


def test_equal_programs_share_code_and_keep_their_own_callbacks_and_primitives():
    first, second = (compile_program(program(lambda x: x * 7)) for _ in range(2))
    assert first is not second and first._code is second._code
    for n in (1.0, 2.0):
        own = Primitive("same_name", lambda x: x, expand=lambda x, n=n: x + n)
        assert sunsu.jit(own)(0.0) == n
        spec = sunsu.ShapeDtypeStruct((), F32)
        assert sunsu.jit(lambda n=n, s=spec: sunsu.pure_callback(lambda: np.float32(n), s))() == n


def test_a_primitive_made_of_the_engines_parts_is_not_taken_for_another_of_its_name():
    for part, expected in [(transcendental.sin, 0.0), (transcendental.cos, 1.0)]:
        own = elementwise.elementwise("wave", part.evaluate, elementwise.REAL, None, expand=part)
        assert sunsu.jit(own)(0.0) == expected


def test_every_primitive_of_the_engine_can_be_described_and_has_its_own_name():
    code = """
        import gc, pkgutil, importlib, sunsu.engine
        from sunsu.engine.runtime import structure
        for module in pkgutil.walk_packages(sunsu.engine.__path__, "sunsu.engine."):
            if not module.name.endswith(".mpi") and ".compiler" not in module.name:
                importlib.import_module(module.name)
        found = [each for each in gc.get_objects() if isinstance(each, sunsu.engine.core.Primitive)]
        internal = {"table", "blocks", "numbering", "across_lanes"}  # Only the compiler makes them.
        internal |= {"load", "store"}  # References are gone before a program is compiled.
        found = [each for each in found if each.name not in internal]
        names = [each.name for each in found]
        print([each for each in found if not structure._is_built_in(each)], end=" ")
        print([name for name in names if names.count(name) > 1], len(found) > 100)
    """
    assert output_of(code) == "[] [] True"


def test_the_key_follows_the_content_of_the_source_and_not_its_times(tmp_path, monkeypatch):
    def version(package):
        monkeypatch.setattr(disk, "_PACKAGE", str(package))
        return disk._compiler_version.__wrapped__()

    original, copy = version(disk._PACKAGE), tmp_path / "sunsu"
    shutil.copytree(disk._PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    assert version(copy) is None  # These files are newer than what was imported.
    monkeypatch.setattr(disk.settings, "LOADED_AT", float("inf"))
    versions = [version(copy)]
    for name in ("engine/base/dtypes.py", "engine/transforms/batch.py", "numpy/methods.py"):
        path = pathlib.Path(copy, name)
        before = path.stat()
        path.write_bytes(path.read_bytes().replace(b"def ", b"fed ", 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        versions.append(version(copy))
    assert versions[0] == original and len(set(versions) - {None}) == 4


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="follows the conventions of Unix")
def test_the_folder_is_never_relative_by_accident(tmp_path, monkeypatch):
    monkeypatch.delenv("SUNSU_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "somewhere")
    assert pathlib.Path(disk.folder()).is_relative_to(tmp_path)
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert disk.folder() is None
    monkeypatch.setenv("SUNSU_CACHE_DIR", "~/code")
    assert disk.folder() is None


def test_an_executable_refuses_arrays_of_other_types():
    with pytest.raises(TypeError, match="compiled for"):
        compile_program(program(lambda x: x * 7))(jnp.ones(2))


def test_a_second_process_generates_nothing_and_a_damaged_entry_is_compiled_again(folder):
    code = """
        print(sunsu.jit(lambda x: x * 2 + 1)(3), "sunsu.engine.compiler.generate" in sys.modules)
    """
    assert [output_of(code), output_of(code)] == ["7 True", "7 False"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert "entries: 2" in python("-m", "sunsu", "cache").stdout
    first, second = folder.iterdir()
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    second.write_bytes(b"")
    assert [output_of(code), output_of(code)] == ["7 True", "7 False"]
    (folder / "notes.txt").write_text("not Sunsu's")
    assert "entries: 0" in python("-m", "sunsu", "cache", "clear").stdout
    assert os.listdir(folder) == ["notes.txt"]


def key(number):
    return disk.key(str(number), machine.host_target())


def test_an_entry_under_another_name_or_in_an_open_folder_is_not_trusted(folder):
    disk.store(key(0), b"code")
    (folder / f"{key(1)}.sunsu").write_bytes((folder / f"{key(0)}.sunsu").read_bytes())
    assert (disk.load(key(0)), disk.load(key(1))) == (b"code", None)
    folder.chmod(0o777)
    assert disk.load(key(0)) is None


def test_a_folder_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert sunsu.jit(lambda x: x * 1234)(1) == 1234
    assert not os.listdir(folder)
    monkeypatch.setenv("SUNSU_CACHE_DIR", os.path.join(__file__, "not a folder"))
    assert sunsu.jit(lambda x: x * 4321)(1) == 4321


def test_the_folder_stays_within_its_limit(folder, monkeypatch):
    monkeypatch.setenv("SUNSU_CACHE_MB", "1")
    for number in range(60):
        disk.store(key(number), bytes(70_000))
    assert 0 < sum(size for _, size, _ in disk.entries()) <= 1 << 20
    assert disk.load(key(0)) is None


def test_code_that_the_processor_cannot_run_is_an_error(monkeypatch):
    monkeypatch.setenv("SUNSU_CPU", "aarch64" if machine.host_target().is_x86 else "haswell")
    with pytest.raises(JaxRuntimeError, match="cannot run code"):
        sunsu.jit(lambda x: x + 1)(1)
    monkeypatch.setenv("SUNSU_CPU", "z80")
    with pytest.raises(ValueError, match="SUNSU_CPU cannot be 'z80'"):
        sunsu.jit(lambda x: x + 1)(1)
