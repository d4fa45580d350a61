"""The benchmark's bookkeeping: what counts as agreement, and what reaches the page."""

import json
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from processes import python

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MARKERS = "<!-- make bench: begin -->\nstale\n<!-- make bench: end -->"


@pytest.mark.parametrize(
    ("result", "reference", "agrees"),
    [
        (np.float32([1, 100.01]), np.float32([1, 100]), True),
        (np.float32([1, 101]), np.float32([1, 100]), False),
        (np.float64([1, 100.01]), np.float64([1, 100]), False),
        (np.float32([1, np.nan]), np.float32([1, 100]), False),
        (np.int64([1, 10**6]), np.int32([1, 10**6]), True),
        (np.int32([2, 10**6]), np.int32([1, 10**6]), False),
        (np.float32([1]), np.float32([1, 1]), False),
    ],
)
def test_agreement(result, reference, agrees):
    compare = runpy.run_path(str(BENCHMARKS / "timing.py"))["compare"]
    assert compare([result], [reference])["agrees"] is agrees


def test_the_page_shows_losses_and_keeps_wrong_results_out_of_its_means(tmp_path):
    def row(seconds, **more):
        ours = {"steady": seconds, "first": 0.5, "memory": 2**20, "difference": 0}
        return {"JAX": {"steady": 1, "first": 1, "memory": 2**20}, "Sunsu": ours | more}

    workloads = {
        "loop_win": row(1 / 16) | {"JAX 0.4.31": {"steady": 0.5, "first": 3, "memory": 2**21}},
        "loop_loss": row(2),
        "loop_wrong": row(1e-6, agrees=False, difference=0.3),
        "loop_crash": row(1) | {"Sunsu": {"failure": "exit status 1"}},
    }
    setup = {"hardware": "an abacus", "versions": {"JAX": "1"}, "variables": {}}
    results, page = tmp_path / "results.json", tmp_path / "page.md"
    results.write_text(json.dumps({"setup": setup, "applications": workloads}))
    page.write_text(f"before\n{MARKERS}\nafter")

    done = python(BENCHMARKS / "run.py", "--page-only", "--results", results, "--page", page)
    text = page.read_text(encoding="utf-8")
    assert done.returncode == 1, done.stderr
    assert text.startswith("before") and text.endswith("after") and "stale" not in text
    assert "| `loop` | 2 | 2.00× | **0.50×** | 2.00× | 1.00× |" in text
    assert "results differ by 3.0e-01" in text and "exit status 1" in text
    assert "behind on `loop_loss` **0.50×**." in text
    assert "| `loop_win` | 62.5 ms | 500 ms | 8.00× |" in results.with_suffix(".md").read_text(
        "utf-8"
    )
    chart = ElementTree.parse(tmp_path / "performance.svg")
    assert "loop_loss" in chart.getroot().itertext()
