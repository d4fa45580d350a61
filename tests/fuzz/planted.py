"""Proves the fuzzer's power: `python planted.py [WORD...]` plants each fault, and hunts for it.

It fails if a fault is not found, or if the code that a fault changes is no longer there.
"""

import argparse
import sys

from faults import FAULTS
from hunt import call_worker, failures

_SETTINGS = {"SUNSU_THREADS": "1"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the faults whose names have one of these")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=4000, help="programs to try for each fault")
    parser.add_argument("--shrink", action="store_true", help="print a plain test for each")
    options = parser.parse_args()
    for fault in FAULTS.values():
        fault.check()
    seeds, found = range(options.first, options.first + options.count), {}
    for name in FAULTS:
        if options.words and not any(word in name for word in options.words):
            continue
        settings = _SETTINGS | {"FUZZ_FAULT": name}
        seed = found[name] = next((seed for seed, _ in failures(seeds, settings)), None)
        outcome = "NOT FOUND in" if seed is None else "found after"
        print(
            f"{outcome} {len(seeds) if seed is None else seeds.index(seed) + 1:4}: {name}",
            flush=True,
        )
        if options.shrink and seed is not None:
            print(call_worker("shrink", [seed], settings).stdout)
    # A program that fails anyway proves nothing.
    alarms = list(failures(sorted(set(found.values()) - {None}), _SETTINGS))
    for _, report in alarms:
        print(f"With no fault planted: {report}")
    sys.exit(None in found.values() or bool(alarms))


if __name__ == "__main__":
    main()
