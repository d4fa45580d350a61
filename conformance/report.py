"""Counting outcomes, and writing the tables in docs/compatibility.md.

The counts are also kept in `results.json`, so that running one suite leaves the others' rows.
"""

import json
import re
from collections import Counter
from typing import Any

from conformance.causes import cause_of
from conformance.running import Records
from conformance.suites import ROOT, SUITES

_RESULTS = ROOT / "conformance" / "results.json"
_PAGE = ROOT / "docs" / "compatibility.md"
_START, _END = "<!-- Written by make conformance. -->", "<!-- End of the written part. -->"


def passed(records: Records, test: str) -> bool:
    """Whether `test` ran and passed. A skipped test has not passed."""
    return records.get(test, {}).get("outcome") == "passed"


def summarise(tests: list[str], sunsu: Records, jax: Records) -> dict[str, Any]:
    """Count the tests that pass under JAX. One that JAX did not run counts if Sunsu passes it."""
    counted = [test for test in tests if passed(jax if test in jax else sunsu, test)]
    failed = [test for test in counted if not passed(sunsu, test)]
    causes = Counter(cause_of(test, sunsu[test]["reason"]) for test in failed)
    return {
        "run": len(tests),
        "run_under_jax": sum(test in jax for test in tests),
        "counted": len(counted),
        "passed": len(counted) - len(failed),
        "causes": dict(causes.most_common()),
    }


def share(summary: dict[str, Any]) -> str:
    """The pass rate, rounded down."""
    return f"{1000 * summary['passed'] // max(summary['counted'], 1) / 10}%"


def _tables(results: dict[str, Any]) -> str:
    rates = [
        "| Library | Tests | Run | Also run under JAX | Counted | Pass | Share |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    failures = ["| Library | Failures | Cause |", "|---|--:|---|"]
    for suite in (suite for suite in SUITES.values() if suite.name in results):
        row = results[suite.name]
        run = "all" if row["run"] == row["tests"] else f"{row['run']} (seed {row['seed']})"
        title = f"{suite.title} {suite.version}" + (" (our cases)" if suite.numbers else "")
        cells = [title, row["tests"], run, row["run_under_jax"]]
        cells += [row["counted"], row["passed"], share(row)]
        rates.append("| " + " | ".join(map(str, cells)) + " |")
        failures += [f"| {suite.title} | {n} | {cause} |" for cause, n in row["causes"].items()]
    return "\n".join([*rates, "", *failures])


def publish(name: str, summary: dict[str, Any]) -> None:
    """Store one suite's counts, and rewrite the tables."""
    results = json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}
    results[name] = summary
    _RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    written = f"{_START}\n\n{_tables(results)}\n\n{_END}"
    place = re.compile(f"{re.escape(_START)}.*{re.escape(_END)}", re.DOTALL)
    _PAGE.write_text(place.sub(lambda match: written, _PAGE.read_text()))
