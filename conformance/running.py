"""Running a suite under one system. Outcomes are kept in logs, so that JAX's are found once."""

import json
import os
import subprocess
import sys
from pathlib import Path

from conformance.suites import ROOT, WORK, Suite

Records = dict[str, dict[str, str]]  # By test: its "outcome", and a "reason" unless it passed.


def log_of(suite: Suite, kind: str) -> Path:
    """The log of `kind`: "jax", "sunsu" or "collected"."""
    return WORK / f"{suite.name}-{suite.version}.{kind}.jsonl"


def read(log: Path) -> Records:
    """The last record of each test."""
    lines = log.read_text().splitlines() if log.exists() else []
    return {record["test"]: record for record in map(json.loads, lines)}


def _pytest(suite: Suite, job: dict[str, object], arguments: list[str]) -> None:
    launcher = ["-m", "sunsu", "run"] if job["system"] == "sunsu" else []
    options = ["-p", "conformance.recorder", "-p", "no:cacheprovider", "-q", "--tb=short"]
    options += ["--continue-on-collection-errors", "--no-summary"]
    environment = os.environ | suite.environment
    environment |= {
        "CONFORMANCE_JOB": json.dumps(job),
        "PYTHONHASHSEED": "0",  # Some suites make the names of their tests from sets.
        "PYTHONPATH": str(ROOT),
        "SUNSU_CACHE_DIR": str(WORK / "cache"),
    }
    with log_of(suite, str(job["system"])).with_suffix(".txt").open("w") as output:
        command = [sys.executable, *launcher, "-m", "pytest", *options, *arguments]
        subprocess.run(command, cwd=suite.folder, env=environment, stdout=output, stderr=output)


def collect(suite: Suite) -> Records:
    """The tests, and the files that cannot be imported, as JAX sees them."""
    log = log_of(suite, "collected")
    if suite.numbers:
        log.unlink(missing_ok=True)  # Our own cases change without a new version.
    if not log.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        job = {"system": "jax", "log": str(log), "tests": None}
        _pytest(suite, job, ["--collect-only", *suite.paths])
    if not log.exists():
        raise SystemExit(f"pytest collected nothing for {suite.name}: its output is in {WORK}.")
    return read(log)


def run(suite: Suite, system: str, tests: list[str], timeout: int) -> Records:
    """Run `tests`, adding their outcomes to the log of `system`, and return all that it holds."""
    log, batch = log_of(suite, system), log_of(suite, f"{system}-batch")
    listing = batch.with_suffix(".json")
    while tests:
        listing.write_text(json.dumps(tests))
        batch.write_text("")
        job = {"system": system, "log": str(batch), "tests": str(listing), "timeout": timeout}
        try:
            _pytest(suite, job, sorted({test.partition("::")[0] for test in tests}))
        finally:
            found = read(batch)
            _append(log, list(found.values()))
        left = [test for test in tests if test not in found]
        if len(left) == len(tests):
            _append(log, [_never_ran(test, found) for test in left])
            break
        tests = left
    return read(log)


def _never_ran(test: str, found: Records) -> dict[str, str]:
    cause = found.get(test.partition("::")[0], {"reason": "The test was not collected."})
    return cause | {"test": test, "outcome": "failed"}


def _append(log: Path, records: list[dict[str, str]]) -> None:
    with log.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
