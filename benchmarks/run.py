"""Measures Sunsu beside two JAXes, PyTorch and NumPy.

The figures of the applications go into docs/performance.md, and all figures into out/bench.md.
Results are saved as they come. A run of some sections keeps the saved rows of the others, if the
hardware and the versions are the same.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import figures
import page
import report
from peers import ROOT, Peers
from sections import SECTIONS


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    add("--jax-python", default=sys.executable, help="the Python for Sunsu, JAX and NumPy")
    add("--old-jax-python", default=sys.executable, help="a Python up to 3.12, for JAX 0.4.31")
    add("--match", default="", help="only workloads and scripts that match this regular expression")
    add("--no-torch", action="store_true", help="leave out PyTorch")
    add("--upgrade", action="store_true", help="look for newer releases of the peers")
    add("--page-only", action="store_true", help="measure nothing, and use the saved results")
    add("--results", type=Path, default=ROOT / "out" / "bench.json", help="where they are saved")
    add("--page", type=Path, default=ROOT / "docs" / "performance.md", help="the page to fill")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    for python in (options.jax_python, options.old_jax_python):
        if not shutil.which(python):
            parser.error(f"cannot run {python}")
    if options.page_only and not options.results.exists():
        parser.error(f"there are no saved results in {options.results}")
    if not options.page.exists() or not page.MARKED.search(options.page.read_text()):
        parser.error(f"{options.page} must hold the lines {page.BEGIN} and {page.END}")
    try:
        options.match = re.compile(options.match)
    except re.error as error:
        parser.error(f"--match: {error}")
    return options


def _progress(name, row):
    parts = []
    for system, found in row.items():
        times = [
            figures.duration(found[key]) for key in ("first", "warm", "steady") if key in found
        ]
        parts.append(f"{system} {figures.fault(found) or ' / '.join(times) or 'done'}")
    print(f"  {name:<31}", ", ".join(parts), flush=True)


def _measure(options):
    peers = Peers(options.jax_python, options.old_jax_python, not options.no_torch, options.upgrade)
    with tempfile.TemporaryDirectory() as folder:
        results = {"setup": peers.describe(folder)}
    if (options.sections or options.match.pattern) and options.results.exists():
        saved = json.loads(options.results.read_text())
        if saved["setup"] != results["setup"]:
            raise SystemExit(
                f"{options.results} was measured with other hardware, versions or settings. "
                "Run every section, or name another file with --results."
            )
        results = saved
    options.results.parent.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    for section in options.sections or SECTIONS:
        print(f"{section} (at {time.perf_counter() - started:.0f} s)", flush=True)
        if not options.match.pattern:
            results.pop(section, None)
        for name, row in SECTIONS[section](peers, options.match.search):
            _progress(name, row)
            results.setdefault(section, {})[name] = row
            options.results.write_text(json.dumps(results, indent=1))
    print(f"Measured in {time.perf_counter() - started:.0f} s.")
    return results


def main():
    options = _options()
    results = json.loads(options.results.read_text()) if options.page_only else _measure(options)
    details = options.results.with_suffix(".md")
    report.write(results, details)
    print(f"Wrote {details}.")
    if applications := results.get("applications"):
        page.write(results, options.page)
        print(f"Wrote {options.page}.", "", *figures.summary(applications), sep="\n")
    faults = figures.faults(results)
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
