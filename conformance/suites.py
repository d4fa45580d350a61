"""The suites, and how to fetch one. They are unpacked into `out/`, which git ignores."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "out" / "conformance"
MANUALS = ROOT / "conformance" / "manuals"


def devices(count: int) -> dict[str, str]:
    """The environment that gives either system this many CPU devices."""
    return {"XLA_FLAGS": f"--xla_force_host_platform_device_count={count}"}


@dataclass(frozen=True)
class Suite:
    """A library's tests. They run against the installed library, never the fetched copy.

    Attributes:
        paths: what pytest is given, inside the folder of tests.
        in_wheel: whether the tests lie beside the modules, not in the sdist's `tests` folder.
        numbers: for a suite of our own, the file of the results that JAX gave.
    """

    name: str
    title: str
    package: str
    version: str
    paths: tuple[str, ...] = ("tests",)
    in_wheel: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    numbers: Path | None = None

    @property
    def folder(self) -> Path:
        return MANUALS if self.numbers else WORK / f"{self.package}-{self.version}"


def _manual(title: str, version: str, x64: bool, device_count: int = 1) -> Suite:
    """The cases that we wrote for a library that ships no tests."""
    name = title.lower()
    cases = MANUALS / f"{name}_cases.py"
    # These cases are tiny, so nearly all of JAX's time would go to optimising them.
    environment = {"XLA_FLAGS": "--xla_backend_optimization_level=0", "JAX_ENABLE_X64": str(x64)}
    environment["JAX_NUM_CPU_DEVICES"] = str(device_count)
    numbers = cases.with_suffix(".jsonl")
    return Suite(name, title, name, version, (cases.name,), False, environment, numbers)


# The release leaves out the tests of inference, and two of its files download data sets.
_NUMPYRO_FILES = ("tests", "--ignore-glob=*/test_example*.py")

SUITES = {
    suite.name: suite
    for suite in (
        Suite("optax", "Optax", "optax", "0.2.9", in_wheel=True),
        Suite("nnx", "Flax NNX", "flax", "0.12.12", ("tests/nnx",), False, devices(4)),
        Suite("linen", "Flax linen", "flax", "0.12.12", ("tests/linen", "tests/core")),
        Suite("chex", "Chex", "chex", "0.1.92", in_wheel=True, environment=devices(2)),
        Suite("blackjax", "BlackJAX", "blackjax", "1.7.1"),
        Suite("numpyro", "NumPyro", "numpyro", "0.22.0", _NUMPYRO_FILES),
        Suite("haiku", "Haiku", "dm-haiku", "0.0.17", in_wheel=True, environment=devices(4)),
        Suite("rlax", "RLax", "rlax", "0.1.9", in_wheel=True, environment=devices(4)),
        Suite("distrax", "Distrax", "distrax", "0.1.9", in_wheel=True, environment=devices(4)),
        Suite("mjx", "MJX", "mujoco-mjx", "4.2.0", ("tests/mujoco/mjx/_src",), in_wheel=True),
        _manual("Diffrax", "0.7.2", x64=True),
        _manual("Optimistix", "0.1.0", x64=True),
        _manual("Lineax", "0.1.1", x64=True),
        _manual("Equinox", "0.13.8", x64=False, device_count=2),
    )
}


def fetch(suite: Suite) -> None:
    """Download the release with pip and keep its tests, unless that has been done."""
    if suite.folder.exists():
        return
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        download, unpacked, kept = (Path(scratch, name) for name in ("download", "all", "kept"))
        kind = "--only-binary" if suite.in_wheel else "--no-binary"
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", download]
        subprocess.run([*pip, kind, suite.package, f"{suite.package}=={suite.version}"], check=True)
        [archive] = download.iterdir()
        if suite.in_wheel:
            shutil.unpack_archive(archive, unpacked, "zip")
            for test in unpacked.rglob("*_test.py"):
                place = kept / "tests" / test.relative_to(unpacked)
                place.parent.mkdir(parents=True, exist_ok=True)
                test.rename(place)
        else:
            shutil.unpack_archive(archive, unpacked, filter="data")
            [release] = unpacked.iterdir()
            [tests] = release.glob("test*/")
            shutil.copytree(tests, kept / "tests")
        (kept / "pytest.ini").write_text("[pytest]\naddopts = --import-mode=importlib\n")
        kept.rename(suite.folder)
