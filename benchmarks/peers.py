"""Installs the systems that are compared, and starts their processes.

Sunsu, JAX and NumPy share one environment, and so one Python and one NumPy. PyTorch and the older
JAX have their own.
"""

import hashlib
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
HOME = ROOT / ".venv-bench"

TORCH = "torch==2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
TIME_LIMIT = 90

# The last release with XLA's older CPU runtime, which users pin because its loops are faster.
OLD_JAX = "JAX 0.4.31"
OLD_PACKAGES = ("jax==0.4.31", "jaxlib==0.4.31", "optax==0.2.4", "chex==0.1.87", "numpy<2.2")
PACKAGES = ("jax", "optax", "mpich", "diffrax", "mujoco-mjx")


class Failure(Exception):
    """A measured process that did not end normally."""


def _output(python, code):
    return subprocess.check_output([python, "-c", code], text=True).strip()


def _pip(python, *arguments, **options):
    command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.run([*command, *arguments], **options).returncode == 0


def _install_jax(python):
    return _pip(python, "--upgrade", "--editable", f"{ROOT}[demo,mpi,text]", *PACKAGES)


def _install_old_jax(python):
    return _pip(python, *OLD_PACKAGES)


def _install_torch(python):
    # On Linux, PyPI has only the CUDA build, of several GB. A local CPU wheel is tried first.
    wanted = TORCH + ("+cpu" if sys.platform == "linux" else "")
    installed = _pip(python, wanted, capture_output=True)
    installed = installed or _pip(python, wanted, "--index-url", TORCH_INDEX)
    return installed and _pip(python, "numpy")


def _environment(name, base, install, recipe, upgrade):
    """The Python of an environment, which is filled again when its recipe changes."""
    python, stamp = HOME / name / "bin" / "python", HOME / name / "recipe"
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    if upgrade or not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing into {(HOME / name).relative_to(ROOT)}", flush=True)
        if not python.exists():
            subprocess.run([base, "-m", "venv", HOME / name], check=True)
        if not install(python):
            raise SystemExit(f"pip could not install the environment {name!r}; see above.")
        stamp.write_text(digest)
    return python


def _processor():
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1] for line in lines if "model name" in line), platform.machine())


class Peers:
    """The command that starts each system's Python."""

    def __init__(self, jax_python, old_jax_python, with_torch, upgrade):
        version = _output(jax_python, "import sys; print(*sys.version_info[:2], sep='.')")
        recipe = (ROOT / "pyproject.toml").read_text() + str(PACKAGES)
        python = _environment(f"jax-{version}", jax_python, _install_jax, recipe, upgrade)
        self.commands = {"JAX": [python], "Sunsu": [python, "-m", "sunsu", "run"]}
        self.commands["NumPy"] = self.commands["Python"] = [python]
        old = _environment("old-jax", old_jax_python, _install_old_jax, str(OLD_PACKAGES), False)
        self.commands[OLD_JAX] = [old]
        if with_torch:
            torch = _environment("torch", sys.executable, _install_torch, TORCH, upgrade)
            self.commands["PyTorch"] = [torch]
        # pip has compiled the peers to bytecode, but not an editable install.
        subprocess.run([python, "-m", "compileall", "-q", ROOT / "src", HERE], check=True)

    def run(self, system, *arguments, folder, **variables):
        """What a process prints, and its seconds. Its caches of compiled code are in `folder`."""
        caches = {"SUNSU_CACHE_DIR": str(Path(folder, "sunsu-cache")), "MPLBACKEND": "agg"}
        environment = {key: value for key, value in os.environ.items() if "JAX_" not in key}
        environment |= caches | {"JAX_PLATFORMS": "cpu", "JAX_THREEFRY_PARTITIONABLE": "1"}
        environment |= variables
        options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
        command = [*self.commands[system], *map(str, arguments)]
        started = time.perf_counter()
        try:
            done = subprocess.run(command, timeout=TIME_LIMIT, **options)
        except subprocess.TimeoutExpired:
            raise Failure(f"over {TIME_LIMIT} s") from None
        if done.returncode:
            print(*done.stderr.splitlines()[-12:], sep="\n", file=sys.stderr)
            raise Failure(f"exit status {done.returncode}")
        return done.stdout, time.perf_counter() - started

    def ask(self, system, script, *arguments, folder, **variables):
        """The figures that a script of this folder reports, or why there are none."""
        try:
            output, _ = self.run(system, HERE / script, *arguments, folder=folder, **variables)
        except Failure as failure:
            return {"failure": str(failure)}
        return json.loads(output.splitlines()[-1])

    def describe(self, folder):
        """The hardware and the versions that the figures belong to."""
        code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        names = ["Sunsu", "JAX", "Optax", "NumPy", "llvmlite"]
        versions = dict(zip(names, self.run("JAX", "-c", code, *names, folder=folder)[0].split()))
        if "PyTorch" in self.commands:
            versions["PyTorch"] = self.run("PyTorch", "-c", code, "torch", folder=folder)[0].strip()
        code = (
            "import platform, sunsu.engine.base.cores as s, sunsu.engine.runtime.machine as m;"
            "t = m.host_target(); print(platform.python_version(), s.usable_cores(), t.cpu,"
            "8 * t.vector_bytes)"
        )
        versions["Python"], cores, cpu, bits = _output(self.commands["Python"][0], code).split()
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        hardware = f"{cores} cores of {_processor().strip()} ({cpu}, {bits}-bit vectors)"
        variables = ("SUNSU_OPTAX", "SUNSU_THREADS", "SUNSU_CPU", "SUNSU_GUARDS", "XLA_FLAGS")
        return {
            "hardware": f"{hardware}, {memory:.0f} GB of memory, {platform.system()}",
            "versions": versions,
            "variables": {name: os.environ[name] for name in variables if name in os.environ},
        }
