"""Writes every saved figure as a table."""

from figures import (
    NONE,
    cell,
    conditions,
    duration,
    factor,
    faults,
    figure,
    mean,
    megabytes,
    ratio,
    rounded,
    summary,
    table,
    versus,
)
from sections import COUNTERPARTS, MANY_CORES


def _workloads(rows, results):
    header = "Workload | Sunsu | JAX | Steady | Sunsu | JAX | First call | Difference"
    body = [
        [f"`{name}`", *versus(row, "steady"), *versus(row, "first")]
        + [cell(row, "Sunsu", "difference", lambda share: f"{share:.0e}" if share else "0")]
        for name, row in rows.items()
    ]
    return [*summary(rows), "", *table(header, body)]


def _counterparts(rows, results):
    body = []
    for name, row in rows.items():
        if any(system in row for system in COUNTERPARTS):
            others = ["JAX", *COUNTERPARTS]
            ratios = filter(None, (ratio(row, "steady", system) for system in others))
            times = (cell(row, system, "steady") for system in ["Sunsu", *others])
            body.append([f"`{name}`", *times, factor(min(ratios, default=None))])
    header = f"Workload | Sunsu | JAX | {' | '.join(COUNTERPARTS)} | Over the fastest of them"
    return table(header, body) if body else []


def _memory(rows, results):
    body = [[f"`{name}`", *versus(row, "memory", megabytes)] for name, row in rows.items()]
    return table("Workload | Sunsu | JAX | Ratio", body)


def _ceilings(rows, results):
    systems, body = ["Sunsu", "JAX", *COUNTERPARTS], []
    for name, row in rows.items():
        if rate := figure(row, "Machine", "rate"):
            least, timed = row["Machine"]["work"] / rate, results.get("workloads", {}).get(name, {})
            times = (figure(timed, system, "steady") for system in systems)
            shares = (f"{least / time:.0%}" if time else NONE for time in times)
            body.append([f"`{name}`", f"{rounded(rate / 1e9)} {row['Machine']['unit']}", *shares])
    return table(f"Workload | Ceiling | {' | '.join(systems)}", body)


def _imports(rows, results):
    body = [[name, *versus(row, "first")] for name, row in rows.items()]
    return table("`sunsu.numpy` or `jax.numpy` | Sunsu | JAX | Ratio", body)


def _scripts(rows, results):
    body = [
        [f"`{name}.py`", *versus(row, "first"), *versus(row, "warm")] for name, row in rows.items()
    ]
    first, warm = (mean(rows.values(), key) for key in ("first", "warm"))
    body.append(["Geometric mean", "", "", first, "", "", warm])
    return table("Example | Sunsu | JAX | Empty cache | Sunsu | JAX | Warm cache", body)


def _growth(rows, results):
    body = [[name, *versus(row, "first")] for name, row in rows.items()]
    factors = []
    for system in ("Sunsu", "JAX"):
        times = [figure(row, system, "first") for row in rows.values()]
        factors.append(f"{times[-1] / times[0]:.1f}×" if all(times) else NONE)
    return table("Equations | Sunsu | JAX | Ratio", [*body, ["Growth", *factors, ""]])


def _threads(rows, results):
    body = [
        [f"`{name}`", cell(row, "One", "steady"), cell(row, "All", "steady")]
        + [factor(ratio(row, "steady", "One", "All")), cell(row, "All", "busy", "{:.1f}".format)]
        + [cell(row, "All", "difference", lambda share: "**no**" if share else "yes")]
        for name, row in rows.items()
    ]
    return table("Sunsu | One thread | All cores | Speed-up | Cores busy | Equal results", body)


def _model(rows, results):
    body = [
        [
            f"`{name}`",
            cell(row, "Sunsu", "serial", "{:.0%}".format),
            cell(row, "Sunsu", "speedup", factor),
        ]
        for name, row in rows.items()
    ]
    caution = "A model from the measured times of tasks. It ignores that cores share their memory."
    return [caution, "", *table("Application | Serial share | Speed-up over one core", body)]


def _idle(rows, results):
    ours, theirs, _ = versus(rows["idle"], "busy", duration)
    return [f"Sleeping for 1 s after a parallel product, Sunsu uses {ours} of CPU, JAX {theirs}."]


def _text(rows, results):
    row = rows["distilgpt2"]
    tokens = figure(row, "Sunsu", "tokens") or figure(row, "JAX", "tokens")
    body = [
        ["Tokens per second", *versus(row, "steady", lambda time: rounded(tokens / time))],
        ["First call", *versus(row, "first")],
        ["Peak memory", *versus(row, "memory", megabytes)],
    ]
    return table("DistilGPT2 | Sunsu | JAX | Ratio", body)


def _printed(rows, results):
    return [row["Sunsu"].get("output", NONE).strip() for row in rows.values()]


_PARTS = [
    ("Applications", "applications", _workloads),
    ("Single operations and small programs", "workloads", _workloads),
    ("Beside PyTorch and NumPy", "workloads", _counterparts),
    ("Share of the machine's ceilings", "ceilings", _ceilings),
    ("Whole scripts", "scripts", _scripts),
    ("Text generation", "text", _text),
    ("Starting", "imports", _imports),
    ("Growth of compile time", "growth", _growth),
    ("Threads", "threads", _threads),
    (f"What {MANY_CORES} cores could reach", "model", _model),
    ("An idle process", "idle", _idle),
    ("Cost of the guards", "guards", _printed),
    ("Devices", "devices", _printed),
    ("Peak memory", "workloads", _memory),
]


def write(results, path):
    lines = ["# Benchmarks", "", *conditions(results["setup"])]
    if failed := faults(results):
        lines += ["", "These measurements failed, and enter no ratio:", "", *failed]
    for title, section, render in _PARTS:
        if results.get(section) and (body := render(results[section], results)):
            lines += ["", f"## {title}", "", *body]
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")
