"""`sunsu enable` and `disable`, in a new environment that borrows what it needs from this one."""

import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import sunsu
from sunsu.cli import stand_ins
from sunsu.cli.errors import CommandError

BORROWED = "lazy_loader", "llvmlite", "ml_dtypes", "numpy", "opt_einsum", "pip", "platformdirs"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It makes symbolic links.")


class Environment:
    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root, [self.site] = root, root.glob("lib/*/site-packages")
        for name in BORROWED:
            folder = Path(importlib.util.find_spec(name).origin).parent
            (self.site / name).symlink_to(folder)
        (self.site / "sunsu").symlink_to(Path(sunsu.__file__).parent)

    def python(self, *arguments):
        variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [self.root / "bin/python", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.root, env=variables)

    def output(self, *arguments):
        done = self.python(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def files(self):
        return {(folder, *sorted(files)) for folder, _, files in os.walk(self.site)}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that this process takes for all that is installed."""
    monkeypatch.setattr(stand_ins, "_destination", lambda: tmp_path)
    context = stand_ins.DistributionFinder.Context
    monkeypatch.setattr(context, "path", [str(tmp_path)])
    return tmp_path


def install(site, name, version):
    (site / f"{name}-{version}.dist-info").mkdir()
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    (site / f"{name}-{version}.dist-info/METADATA").write_text(metadata)


def test_python_gets_sunsu_until_it_is_disabled_and_nothing_stays(environment):
    before = environment.files()
    environment.output("-m", "sunsu", "enable")
    program = (
        "import os; os.environ['JAX_ENABLE_X64'] = '1'\n"
        "import jaxlib.version, jax.numpy as jnp, jax, sunsu\n"
        "from jax.interpreters import ad\n"
        "print(jnp is sunsu.numpy, jax.grad(jnp.sin)(0.0).dtype, jaxlib.version.__version__)"
    )
    assert environment.output("-I", "-c", program) == "True float64 0.12.2"
    environment.output("-m", "sunsu", "disable")
    assert environment.files() == before


def test_a_stand_in_that_outlives_sunsu_says_what_to_do(environment):
    environment.output("-m", "sunsu", "enable")
    (environment.site / "sunsu").unlink()
    assert "pip uninstall jax jaxlib" in environment.python("-c", "import jax").stderr


def test_jax_that_finds_the_stand_in_for_jaxlib_says_what_to_do(environment):
    environment.output("-m", "sunsu", "enable")
    (environment.site / "jax/__init__.py").write_text("import jaxlib")
    assert "sunsu disable" in environment.python("-c", "import jax").stderr


@pytest.mark.exhaustive
def test_pip_counts_them_as_installed_and_can_remove_them(environment):
    before = environment.files()
    environment.output("-m", "sunsu", "enable")
    report = environment.output("-m", "pip", "install", "--no-index", "jax[cpu]>=0.8", "jaxlib")
    assert report.count("already satisfied") == 2
    environment.output("-m", "pip", "uninstall", "--yes", "jax", "jaxlib")
    assert environment.files() == before


def test_enabling_again_renews_them(site, monkeypatch):
    stand_ins.enable()
    monkeypatch.setattr(stand_ins, "__version__", "0.99.0")
    stand_ins.enable()
    expected = ["jax", "jax-0.99.0.dist-info", "jaxlib", "jaxlib-0.99.0.dist-info"]
    assert sorted(path.name for path in site.iterdir()) == expected


def test_jax_itself_is_neither_replaced_nor_removed(site):
    install(site, "jaxlib", "0.4.31")
    with pytest.raises(CommandError, match="has jaxlib 0.4.31. Run `pip uninstall"):
        stand_ins.enable()
    stand_ins.disable()
    assert [path.name for path in site.rglob("*")] == ["jaxlib-0.4.31.dist-info", "METADATA"]


def test_a_failure_leaves_nothing_and_replaces_nothing(site):
    (site / "jaxlib").mkdir()
    (site / "jaxlib/__init__.py").write_text("mine")
    with pytest.raises(CommandError, match="belongs to no installed package"):
        stand_ins.enable()
    assert [path.name for path in site.rglob("*")] == ["jaxlib", "__init__.py"]
    assert (site / "jaxlib/__init__.py").read_text() == "mine"


def test_a_folder_that_cannot_be_written_is_explained(site, monkeypatch):
    (site / "file").touch()
    monkeypatch.setattr(stand_ins, "_destination", lambda: site / "file/site")
    with pytest.raises(CommandError, match="cannot change .* `sunsu run`"):
        stand_ins.enable()


def test_editors_are_sent_to_modules_that_exist(site):
    stand_ins.enable()
    assert (site / "jax/scipy/stats/norm/__init__.py").read_text() == (
        "from sunsu.scipy.stats.norm import *\n"
    )
    lines = {line for path in site.glob("jax/*/**/*.py") for line in path.read_text().splitlines()}
    assert [line for line in lines if importlib.util.find_spec(line.split()[1]) is None] == []
