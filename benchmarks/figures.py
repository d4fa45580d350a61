"""Ratios and table cells from saved results.

A ratio is always the other system's time or memory over Sunsu's, and "JAX" is the better of the two
releases. Losses are set in bold. A measurement that failed, or whose results differ from JAX's,
enters no ratio and is listed.
"""

from statistics import geometric_mean

from peers import OLD_JAX
from sections import GROUPS

NONE = "–"


def rounded(number, digits=3):
    return f"{float(f'{number:.{digits}g}'):,g}"


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{rounded(seconds * scale)} {unit}"


def megabytes(count):
    return f"{count / 2**20:,.0f} MB"


def factor(value):
    if value is None:
        return NONE
    return f"**{value:.2f}×**" if value < 1 else f"{value:.{2 if value < 10 else 1}f}×"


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


def figure(row, system, key):
    releases = [row.get(each, {}) for each in ([system, OLD_JAX] if system == "JAX" else [system])]
    return min((each[key] for each in releases if key in each and not fault(each)), default=None)


def cell(row, system, key, show=duration):
    found = figure(row, system, key)
    return NONE if found is None else show(found)


def ratio(row, key, other="JAX", own="Sunsu"):
    theirs, ours = figure(row, other, key), figure(row, own, key)
    return theirs / ours if theirs and ours else None


def versus(row, key, show=duration):
    return cell(row, "Sunsu", key, show), cell(row, "JAX", key, show), factor(ratio(row, key))


def mean(rows, key):
    ratios = list(filter(None, (ratio(row, key) for row in rows)))
    return factor(geometric_mean(ratios) if ratios else None)


def table(header, rows):
    rule = ["---"] + ["--:"] * header.count("|")
    return [f"| {header} |", *(f"| {' | '.join(map(str, row))} |" for row in [rule, *rows])]


def summary(workloads):
    """Geometric means over JAX by group, with each group's worst steady ratio."""
    rows = []
    for group in (*GROUPS, ""):
        members = [row for name, row in workloads.items() if name.startswith(group)]
        if members := [row for row in members if ratio(row, "steady")]:
            worst = factor(min(ratio(row, "steady") for row in members))
            steady, first, memory = (mean(members, key) for key in ("steady", "first", "memory"))
            label = f"`{group}`" if group else "All"
            rows.append([label, len(members), steady, worst, first, memory])
    header = "Group | Workloads | Steady | Worst steady | First call | Peak memory"
    return table(header, rows) if rows else []


def conditions(setup):
    versions = ", ".join(f"{name} {version}" for name, version in setup["versions"].items())
    variables = ", ".join(f"`{name}={value}`" for name, value in setup["variables"].items())
    lines = [f"- Hardware: {setup['hardware']}.", f"- Versions: {versions}."]
    return lines + ([f"- Environment: {variables}."] if variables else [])
