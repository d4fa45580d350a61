"""Run libraries' own test suites under Sunsu and JAX, and update docs/compatibility.md."""

import argparse
import random

from conformance import report
from conformance.running import collect, log_of, read, run
from conformance.suites import SUITES, Suite, fetch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    add("--sample", type=int, metavar="N", help="run N tests of each suite, chosen at random")
    add("--seed", type=int, default=0, help="the seed of the sample")
    add(
        "--jax",
        choices=["all", "failures", "none"],
        default="failures",
        help="which tests to run under JAX too (default: those that Sunsu does not pass); "
        "with 'none', the failures are listed and the page is left alone",
    )
    add("--retry", action="store_true", help="keep the passes of Sunsu's last run")
    add("--match", default="", help="only tests with this in their name; leaves the page alone")
    add("--timeout", type=int, default=600, metavar="SECONDS", help="the limit for one test")
    return parser


def _measure(suite: Suite, options: argparse.Namespace) -> None:
    fetch(suite)
    everything = sorted(t for t, found in collect(suite).items() if found["outcome"] == "collected")
    # A shuffle, so that a larger sample with the same seed holds the smaller one.
    shuffled = random.Random(options.seed).sample(everything, len(everything))
    tests = sorted(test for test in shuffled[: options.sample] if options.match in test)

    sunsu, jax = read(log_of(suite, "sunsu")), read(log_of(suite, "jax"))
    if suite.numbers:
        recorded = read(suite.numbers)
        unrecorded = [test for test in tests if test not in recorded]
        jax = run(suite, "jax", unrecorded, options.timeout) | read(suite.numbers)
    useful = [test for test in tests if test not in jax or report.passed(jax, test)]
    wanted = [test for test in useful if not (options.retry and report.passed(sunsu, test))]
    sunsu = run(suite, "sunsu", wanted, options.timeout)
    failed = [test for test in useful if not report.passed(sunsu, test)]
    wanted = {"all": tests, "failures": failed, "none": []}[options.jax]
    jax |= run(suite, "jax", [test for test in wanted if test not in jax], options.timeout)

    for test in failed:
        if test not in jax or report.passed(jax, test):
            print(f"{sunsu[test]['outcome'].upper()} {test}: {sunsu[test]['reason'][:200]}")
    if options.jax == "none":
        print(f"{suite.title}: {len(useful) - len(failed)} of {len(useful)} pass")
        return
    summary = {"tests": len(everything), "seed": options.seed} | report.summarise(tests, sunsu, jax)
    print(f"{suite.title}: {summary['passed']} of {summary['counted']}, {report.share(summary)}")
    if not options.match:
        report.publish(suite.name, summary)


def main() -> None:
    """Measure the suites that the command line names."""
    parser = _parser()
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    if options.sample is not None and options.sample < 1:
        parser.error("--sample must be at least 1")
    for name in options.suites or SUITES:
        _measure(SUITES[name], options)


if __name__ == "__main__":
    main()
