"""Fills the performance page with the applications' table, chart and losses."""

import re

import chart
from figures import conditions, factor, faults, ratio, summary

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"
MARKED = re.compile(f"{BEGIN}.*{END}", re.S)
CHART = "performance.svg"
TITLES = {"steady": "Steady speed", "first": "Speed of the first call"}


def _losses(rows):
    lines = []
    for key, title in TITLES.items():
        behind = [name for name, row in rows.items() if ratio(row, key) < 1]
        listed = ", ".join(f"`{name}` {factor(ratio(rows[name], key))}" for name in behind)
        lines.append(f"- {title} is behind on {listed or 'none'}.")
    return lines


def write(results, path):
    """Replace what is between the markers of the page at `path`, and draw the chart beside it."""
    rows = results["applications"]
    lines = conditions(results["setup"])
    if sound := {name: row for name, row in rows.items() if ratio(row, "steady")}:
        panels = {
            f"{title} over the faster JAX": [ratio(row, key) for row in sound.values()]
            for key, title in TITLES.items()
        }
        path.with_name(CHART).write_text(chart.bars(list(sound), panels), encoding="utf-8")
        lines += ["", f"![Speed over JAX, by workload]({CHART})", "", *summary(rows)]
        lines += ["", *_losses(sound)]
    if failed := faults({"applications": rows}):
        lines += ["", "These measurements failed, and enter no ratio:", "", *failed]
    filled = "\n".join([BEGIN, "", *lines, "", END])
    old = path.read_text(encoding="utf-8")
    path.write_text(MARKED.sub(lambda _: filled, old), encoding="utf-8")
