"""`sunsu enable` and `sunsu disable`: two tiny distributions that are named `jax` and `jaxlib`.

They are installed as any wheel is, with a `RECORD` of their files. So pip and uv count them as
satisfied, and can uninstall or replace them. They hold no logic that an upgrade of Sunsu could
outdate: each `__init__.py` hands itself to the alias, and the other files are only for editors.
"""

import base64
import contextlib
import csv
import glob
import hashlib
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from pathlib import Path

import sunsu
from sunsu.cli.errors import CommandError
from sunsu.compat.modules import SOURCES
from sunsu.compat.version import __version__

_PROJECTS = "jax", "jaxlib"
_INSTALLER = "sunsu"
_PACKAGE = Path(sunsu.__file__).parent

# Every module in these packages is public. In the others, only those that are listed after them.
_OPEN_PACKAGES = (
    "", "example_libraries", "experimental", "scipy", "scipy.cluster", "scipy.sparse",
    "scipy.spatial", "scipy.stats",
)  # fmt: skip
_INNER_MODULES = "lax.linalg", "nn.initializers", "numpy.fft", "numpy.linalg"
_NOT_IN_JAX = "cli", "compat", "engine", "guards", "optim", "storage"

_LOADER = '''\
"""Sunsu stands in for this package. `sunsu enable` wrote it, and `sunsu disable` removes it."""

import sys as _sys

try:
    from sunsu.compat.alias import take_over as _take_over
except ModuleNotFoundError as error:
    if error.name != "sunsu":
        raise
    raise ImportError(
        "This is a stand-in that needs Sunsu, which is no longer installed. Install it again, or "
        "run `pip uninstall jax jaxlib` and then `pip install jax`."
    ) from None

_take_over(_sys.modules[__name__])
'''


def _public_modules() -> dict[str, tuple[str, ...]]:
    """The public modules of JAX, each with those of Sunsu's that give it its names."""
    names = list(_INNER_MODULES)
    for package in _OPEN_PACKAGES:
        found = pkgutil.iter_modules([str(_PACKAGE.joinpath(*package.split(".")))])
        names += [f"{package}.{each.name}".lstrip(".") for each in found]
    modules = {f"jax.{name}": (name,) for name in names if name not in _NOT_IN_JAX} | SOURCES
    return {name: each for name, each in modules.items() if name[:4] == "jax." and "._" not in name}


def _files_for_editors() -> dict[str, str]:
    """Modules that only import Sunsu's names. The alias comes before them, so they never run."""
    files = {"jax/py.typed": "", "jax/__init__.pyi": "from sunsu import *\n\n__version__: str\n"}
    for name, sources in sorted(_public_modules().items()):
        parts = name.split(".")
        for depth in range(2, len(parts) + 1):
            files.setdefault("/".join([*parts[:depth], "__init__.py"]), "")
        imports = (f"from sunsu.{source} import *\n" for source in sources)
        files["/".join([*parts, "__init__.py"])] = "".join(imports)
    return files


def _record_line(path: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(text.encode())}\n"


def _files_of(project: str) -> dict[str, str]:
    """The text of each file of a stand-in, by its path. The description comes before the code."""
    info = f"{project}-{__version__}.dist-info"
    # It must not require Sunsu, or an installer that upgrades it would look for Sunsu in an index.
    metadata = (
        f"Metadata-Version: 2.1\nName: {project}\nVersion: {__version__}\n"
        "Summary: Sunsu stands in for this package. `sunsu disable` removes it.\n"
        "Provides-Extra: cpu\n"
    )
    wheel = "Wheel-Version: 1.0\nGenerator: sunsu\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files = {
        f"{info}/INSTALLER": f"{_INSTALLER}\n",
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": wheel,
        f"{project}/__init__.py": _LOADER,
        **(_files_for_editors() if project == "jax" else {}),
    }
    record = "".join(_record_line(*pair) for pair in files.items()) + f"{info}/RECORD,,\n"
    return {f"{info}/RECORD": record, **files}


def _installed() -> Iterator[Distribution]:
    """The releases of JAX on disk. Asking `importlib.metadata` could get the alias's answer."""
    for project in _PROJECTS:
        yield from MetadataPathFinder.find_distributions(DistributionFinder.Context(name=project))


def _is_stand_in(distribution: Distribution) -> bool:
    return (distribution.read_text("INSTALLER") or "").strip() == _INSTALLER


def _destination() -> Path:
    """Where this Python installs packages, unless Sunsu itself was installed with `--user`."""
    personal = Path(site.getusersitepackages())
    is_personal = sys.prefix == sys.base_prefix and _PACKAGE.is_relative_to(personal)
    return personal if is_personal else Path(sysconfig.get_path("purelib"))


def _remove(folder: Path, names: Iterable[str]) -> None:
    """Delete files, their bytecode, and the folders that this leaves empty."""
    for name in sorted(names, key=lambda name: ".dist-info/" in name):  # So a failure can resume.
        path = folder / name
        for each in (path, *path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")):
            each.unlink(missing_ok=True)
        for parent in (Path(name).parent / "__pycache__", *Path(name).parents[:-1]):
            with contextlib.suppress(OSError):  # It is not empty.
                (folder / parent).rmdir()


def _write(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of the files or none, and replace nothing."""
    written = []
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / name, "xb") as file:
                written.append(name)
                file.write(text.encode())
    except BaseException:
        _remove(folder, written)
        raise


def _uninstall() -> set[Path]:
    """Remove the stand-ins, and give the folders that they were in."""
    folders = set()
    for distribution in list(filter(_is_stand_in, _installed())):
        folders.add(folder := Path(str(distribution.locate_file(""))))
        rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
        _remove(folder, [row[0] for row in rows])
    return folders


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise CommandError(
            f"{error.filename} exists, but belongs to no installed package. Remove its folder."
        ) from None
    except OSError as error:
        raise CommandError(
            f"cannot change {error.filename}: {error.strerror}. Use a virtual environment that "
            "you can write to, or `sunsu run`, which installs nothing."
        ) from None


def enable() -> None:
    """Install the stand-ins, or renew them."""
    releases = [f"{each.name} {each.version}" for each in _installed() if not _is_stand_in(each)]
    if releases:
        raise CommandError(
            f"this environment has {' and '.join(releases)}. Run `pip uninstall jax jaxlib` "
            "first, or keep JAX and start programs with `sunsu run`."
        )
    folder = _destination()
    with _explaining_failure():
        _uninstall()
        _write(folder, _files_of("jax") | _files_of("jaxlib"))
    print(f"Installed stand-ins for jax and jaxlib {__version__} in {folder}.")
    print("`import jax` now gives Sunsu there, until you run `sunsu disable`.")


def disable() -> None:
    """Remove the stand-ins, and nothing else."""
    with _explaining_failure():
        folders = _uninstall()
    for folder in folders:
        print(f"Removed Sunsu's stand-ins from {folder}. `pip install jax` installs JAX itself.")
    if not folders:
        print("Sunsu is not enabled in this environment.")
