"""Turns saved results into the tables and the chart of the performance page.

A ratio is always the other system's time or memory over Sunsu's. Losses are set in bold. A
measurement that failed, or whose results differ from JAX's, enters no ratio and is listed.
"""

import re
from statistics import geometric_mean

import chart
from sections import COUNTERPARTS, GROUPS

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"
MARKED = re.compile(f"{BEGIN}.*{END}", re.S)
CHART = "performance.svg"
NONE = "–"


def _rounded(number, digits=3):
    return f"{float(f'{number:.{digits}g}'):,g}"


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def _megabytes(count):
    return f"{count / 2**20:,.0f} MB"


def _times(ratio):
    if ratio is None:
        return NONE
    return f"**{ratio:.2f}×**" if ratio < 1 else f"{ratio:.{2 if ratio < 10 else 1}f}×"


def fault(found):
    """Why a measurement does not count, if it does not."""
    if found.get("agrees") is False:
        return f"results differ by {found['difference']:.1e}"
    return found.get("failure")


def faults(results):
    return [
        f"- `{name}` in {section}, {system}: {fault(found)}"
        for section, rows in results.items()
        if section != "setup"
        for name, row in rows.items()
        for system, found in row.items()
        if fault(found)
    ]


def _figure(row, system, key):
    return None if fault(row.get(system, {})) else row.get(system, {}).get(key)


def _cell(row, system, key, show=duration):
    figure = _figure(row, system, key)
    return NONE if figure is None else show(figure)


def _ratio(row, key, other="JAX", own="Sunsu"):
    theirs, ours = _figure(row, other, key), _figure(row, own, key)
    return theirs / ours if theirs and ours else None


def _versus(row, key, show=duration):
    return _cell(row, "Sunsu", key, show), _cell(row, "JAX", key, show), _times(_ratio(row, key))


def _mean(rows, key):
    ratios = list(filter(None, (_ratio(row, key) for row in rows)))
    return _times(geometric_mean(ratios) if ratios else None)


def _table(header, rows):
    rule = ["---"] + ["--:"] * header.count("|")
    return [f"| {header} |", *(f"| {' | '.join(map(str, row))} |" for row in [rule, *rows])]


def summary(workloads):
    """Geometric means over JAX by group, with each group's worst steady ratio."""
    rows = []
    for group in (*GROUPS, ""):
        members = [row for name, row in workloads.items() if name.startswith(group)]
        if members := [row for row in members if _ratio(row, "steady")]:
            worst = _times(min(_ratio(row, "steady") for row in members))
            steady, first, memory = (_mean(members, key) for key in ("steady", "first", "memory"))
            label = f"`{group}`" if group else "All"
            rows.append([label, len(members), steady, worst, first, memory])
    header = "Group | Workloads | Steady | Worst steady | First call | Peak memory"
    return _table(header, rows) if rows else []


def _workloads(rows, results):
    header = "Workload | Sunsu | JAX | Steady | Sunsu | JAX | First call | Difference"
    body = [
        [f"`{name}`", *_versus(row, "steady"), *_versus(row, "first")]
        + [_cell(row, "Sunsu", "difference", lambda share: f"{share:.0e}" if share else "0")]
        for name, row in rows.items()
    ]
    return _table(header, body)


def _counterparts(rows, results):
    body = []
    for name, row in rows.items():
        if any(system in row for system in COUNTERPARTS):
            others = ["JAX", *COUNTERPARTS]
            ratios = filter(None, (_ratio(row, "steady", system) for system in others))
            times = (_cell(row, system, "steady") for system in ["Sunsu", *others])
            body.append([f"`{name}`", *times, _times(min(ratios, default=None))])
    header = f"Workload | Sunsu | JAX | {' | '.join(COUNTERPARTS)} | Over the fastest of them"
    return _table(header, body) if body else []


def _memory(rows, results):
    body = [[f"`{name}`", *_versus(row, "memory", _megabytes)] for name, row in rows.items()]
    return _table("Workload | Sunsu | JAX | Ratio", body)


def _ceilings(rows, results):
    systems, body = ["Sunsu", "JAX", *COUNTERPARTS], []
    for name, row in rows.items():
        if rate := _figure(row, "Machine", "rate"):
            least, timed = row["Machine"]["work"] / rate, results.get("workloads", {}).get(name, {})
            times = (_figure(timed, system, "steady") for system in systems)
            shares = (f"{least / time:.0%}" if time else NONE for time in times)
            body.append([f"`{name}`", f"{_rounded(rate / 1e9)} {row['Machine']['unit']}", *shares])
    return _table(f"Workload | Ceiling | {' | '.join(systems)}", body)


def _imports(rows, results):
    body = [[name, *_versus(row, "first")] for name, row in rows.items()]
    return _table("`sunsu.numpy` or `jax.numpy` | Sunsu | JAX | Ratio", body)


def _scripts(rows, results):
    body = [
        [f"`{name}.py`", *_versus(row, "first"), *_versus(row, "warm")]
        for name, row in rows.items()
    ]
    first, warm = (_mean(rows.values(), key) for key in ("first", "warm"))
    body.append(["Geometric mean", "", "", first, "", "", warm])
    return _table("Example | Sunsu | JAX | Empty cache | Sunsu | JAX | Warm cache", body)


def _growth(rows, results):
    body = [[name, *_versus(row, "first")] for name, row in rows.items()]
    factors = []
    for system in ("Sunsu", "JAX"):
        times = [_figure(row, system, "first") for row in rows.values()]
        factors.append(f"{times[-1] / times[0]:.1f}×" if all(times) else NONE)
    return _table("Equations | Sunsu | JAX | Ratio", [*body, ["Growth", *factors, ""]])


def _threads(rows, results):
    body = [
        [f"`{name}`", _cell(row, "One", "steady"), _cell(row, "All", "steady")]
        + [_times(_ratio(row, "steady", "One", "All")), _cell(row, "All", "busy", "{:.1f}".format)]
        + [_cell(row, "All", "difference", lambda share: "**no**" if share else "yes")]
        for name, row in rows.items()
    ]
    return _table("Sunsu | One thread | All cores | Speed-up | Cores busy | Equal results", body)


def _idle(rows, results):
    ours, theirs, _ = _versus(rows["idle"], "busy", duration)
    return [f"Sleeping for 1 s after a parallel product, Sunsu uses {ours} of CPU, JAX {theirs}."]


def _text(rows, results):
    row = rows["distilgpt2"]
    tokens = _figure(row, "Sunsu", "tokens") or _figure(row, "JAX", "tokens")
    body = [
        ["Tokens per second", *_versus(row, "steady", lambda time: _rounded(tokens / time))],
        ["First call", *_versus(row, "first")],
        ["Peak memory", *_versus(row, "memory", _megabytes)],
    ]
    return _table("DistilGPT2 | Sunsu | JAX | Ratio", body)


def _printed(rows, results):
    return [row["Sunsu"].get("output", NONE).strip() for row in rows.values()]


_PARTS = [
    ("Every workload", "workloads", _workloads),
    ("Beside PyTorch and NumPy", "workloads", _counterparts),
    ("Share of the machine's ceilings", "ceilings", _ceilings),
    ("Whole scripts", "scripts", _scripts),
    ("Text generation", "text", _text),
    ("Starting", "imports", _imports),
    ("Growth of compile time", "growth", _growth),
    ("Threads", "threads", _threads),
    ("An idle process", "idle", _idle),
    ("Cost of the guards", "guards", _printed),
    ("Devices", "devices", _printed),
    ("Peak memory", "workloads", _memory),
]


def _setup(setup):
    versions = ", ".join(f"{name} {version}" for name, version in setup["versions"].items())
    variables = ", ".join(f"`{name}={value}`" for name, value in setup["variables"].items())
    lines = [f"- Hardware: {setup['hardware']}.", f"- Versions: {versions}."]
    return lines + ([f"- Environment: {variables}."] if variables else [])


def write(results, path):
    """Replace what is between the markers of the page at `path`, and draw the chart beside it."""
    lines = ["## Results", "", *_setup(results["setup"])]
    workloads = results.get("workloads", {})
    if sound := {name: row for name, row in workloads.items() if _ratio(row, "steady")}:
        titles = {"steady": "Steady speed over JAX", "first": "Speed of the first call over JAX"}
        panels = {titles[key]: [_ratio(row, key) for row in sound.values()] for key in titles}
        path.with_name(CHART).write_text(chart.bars(list(sound), panels), encoding="utf-8")
        lines += ["", *summary(workloads), "", f"![Speed over JAX, by workload]({CHART})"]
    if failed := faults(results):
        lines += ["", "These measurements failed, and enter no ratio:", "", *failed]
    for title, section, render in _PARTS:
        if results.get(section) and (body := render(results[section], results)):
            lines += ["", f"### {title}", "", *body]
    filled = "\n".join([BEGIN, "", *lines, "", END])
    old = path.read_text(encoding="utf-8")
    path.write_text(MARKED.sub(lambda _: filled, old), encoding="utf-8")
