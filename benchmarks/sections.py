"""What is measured. A section yields named rows, each of which maps a system to its figures."""

import re
import statistics
import tempfile
from pathlib import Path

from peers import HERE, OLD_JAX, ROOT, Failure

GROUPS = ("loop", "random", "fused", "index", "dense", "linalg", "spectral", "call")
COUNTERPARTS = {"PyTorch": "with_torch.py", "NumPy": "with_numpy.py"}
PAIR = ("JAX", "Sunsu")  # JAX goes first, and leaves the results that the others must match.

# The least work that these need: operations and their dtype, or bytes read and written.
OPERATIONS = {
    "dense_matmul": (2 * 1000 * 900 * 1100, "float32"),
    "dense_gram_f64": (2 * 450 * 3000 * 450, "float64"),
}
TRAFFIC = {
    "fused_stream": 3 * 4 * 10_000_019,
    "fused_softmax": 2 * 4 * 3000 * 1000,
    "fused_transpose": 2 * 4 * 1500 * 1500,
    "index_cumsum": 2 * 4 * 3_000_017,
}

SCALED = ("dense_matmul", "dense_convnet", "random_normal_f64", "fused_softmax", "call_small_step")
SCRIPTS = (
    "digits",
    "fit_differential_equation",
    "hamiltonian_monte_carlo",
    "policy_gradient",
    "diffrax_fit",
    "mjx_rollout",
)
MANY_CORES = 16
EQUATIONS = (2000, 20_000)
IMPORT_TRIALS = 5
STARTS = {
    "import": "import {0}.numpy",
    "import, and a first `jit`": "import {0}.numpy; float({0}.jit(lambda x: x + 1)(1.0))",
}


def _names_in(script):
    return re.findall(rf"^def ((?:{'|'.join(GROUPS)})_\w+)", (HERE / script).read_text(), re.M)


def _folder():
    return tempfile.TemporaryDirectory(prefix="sunsu-bench-")


def _for_jax(example, folder):
    """A copy of an example that imports JAX and Optax, so that both systems run one text."""
    source = (ROOT / "examples" / f"{example}.py").read_text()
    source = re.sub(r"^(from sunsu import .*) optim,", r"import optax\n\1", source, flags=re.M)
    copy = Path(folder, f"{example}.py")
    copy.write_text(re.sub(r"\bsunsu\b", "jax", re.sub(r"\boptim\.", "optax.", source)))
    return copy


def _side_by_side(peers, folder, *arguments):
    return {system: peers.ask(system, "probes.py", *arguments, folder=folder) for system in PAIR}


def _race(peers, folder, *arguments):
    """Sunsu and both JAXes. The older one is left out where it fails or gives other results."""
    row = _side_by_side(peers, folder, "workload", *arguments)
    old = peers.ask(OLD_JAX, "probes.py", "workload", *arguments, folder=folder)
    return row | {OLD_JAX: old} if old.get("agrees") else row


def applications(peers, wanted):
    for name in filter(wanted, _names_in("applications.py")):
        with _folder() as folder:
            yield name, _race(peers, folder, "applications.py", name)


def workloads(peers, wanted):
    for name in filter(wanted, _names_in("workloads.py")):
        others = [system for system, script in COUNTERPARTS.items() if name in _names_in(script)]
        with _folder() as folder:
            row = _race(peers, folder, "workloads.py", name, "share" if others else "")
            for system in filter(peers.commands.get, others):
                row[system] = peers.ask(
                    system, COUNTERPARTS[system], "workload", name, folder=folder
                )
        yield name, row


def ceilings(peers, wanted):
    with _folder() as folder:
        peaks = peers.ask("Python", "ceilings.py", "arithmetic", folder=folder)
        for name, (work, dtype) in OPERATIONS.items():
            found = {"rate": peaks[dtype]} if dtype in peaks else peaks
            yield name, {"Machine": found | {"work": work, "unit": "GFLOP/s"}}
        for name, work in TRAFFIC.items():
            found = peers.ask("Python", "ceilings.py", "bandwidth", work, folder=folder)
            yield name, {"Machine": found | {"work": work, "unit": "GB/s"}}


def _start(peers, system, statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    times = []
    for _ in range(IMPORT_TRIALS):
        with _folder() as folder:
            try:
                output, _ = peers.run("Python", "-c", code.format(system.lower()), folder=folder)
            except Failure as failure:
                return {"failure": str(failure)}
        times.append(float(output))
    return {"first": statistics.median(times)}


def imports(peers, wanted):
    for name, statement in STARTS.items():
        yield name, {system: _start(peers, system, statement) for system in PAIR}


def _script(peers, system, name):
    with _folder() as folder:
        script = _for_jax(name, folder)
        cache = {
            "JAX_COMPILATION_CACHE_DIR": str(Path(folder, "jax-cache")),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        # Filling JAX's cache takes time, and it is off by default, so its empty run has none.
        runs = [{}, cache, cache] if system == "JAX" else [{}, {}]
        try:
            times = [peers.run(system, script, folder=folder, **each)[1] for each in runs]
        except Failure as failure:
            return {"failure": str(failure)}
    return {"first": times[0], "warm": times[-1]}


def scripts(peers, wanted):
    with _folder() as folder:  # Matplotlib lists the system's fonts on its first import ever.
        peers.run("Python", "-c", "import matplotlib.pyplot, sklearn.datasets", folder=folder)
    for name in filter(wanted, SCRIPTS):
        yield name, {system: _script(peers, system, name) for system in PAIR}


def growth(peers, wanted):
    for count in EQUATIONS:
        with _folder() as folder:
            yield f"{count:,}", _side_by_side(peers, folder, "growth", count)


def threads(peers, wanted):
    for name in filter(wanted, SCALED):
        with _folder() as folder:
            arguments = "Sunsu", "probes.py", "workload", "workloads.py", name
            one = peers.ask(*arguments, folder=folder, SUNSU_THREADS="1")
            yield name, {"One": one, "All": peers.ask(*arguments, folder=folder)}


def model(peers, wanted):
    for name in filter(wanted, _names_in("applications.py")):
        with _folder() as folder:
            found = peers.ask("Sunsu", "probes.py", "many_cores", name, MANY_CORES, folder=folder)
        yield name, {"Sunsu": found}


def idle(peers, wanted):
    with _folder() as folder:
        yield "idle", _side_by_side(peers, folder, "idle")


def text(peers, wanted):
    with _folder() as folder:
        yield "distilgpt2", _side_by_side(peers, folder, "text", _for_jax("generate_text", folder))


def _printed(peers, name):
    """What a benchmark that makes its own table prints."""
    if (HERE / f"{name}.py").exists():
        with _folder() as folder:
            try:
                found = {"output": peers.run("Python", HERE / f"{name}.py", folder=folder)[0]}
            except Failure as failure:
                found = {"failure": str(failure)}
        yield name, {"Sunsu": found}


def guards(peers, wanted):
    return _printed(peers, "guards")


def devices(peers, wanted):
    return _printed(peers, "devices")


_ALL = (
    *(applications, workloads, ceilings, imports, scripts, growth),
    *(threads, model, idle, text, guards, devices),
)
SECTIONS = {section.__name__: section for section in _ALL}
