"""Hunts for miscompilation: `python hunt.py --count 1000`, or `--seconds 600`.

Each random program runs eagerly on NumPy and then compiled, in worker processes that differ in
their number of threads, in their CPU, and in whether LLVM optimises at all. One that fails is
shrunk, and printed as a plain test.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from simulation import can_simulate

from sunsu.engine.compiler.target import named_target
from sunsu.engine.runtime.machine import can_run, host_target

_MOST_SHRUNK = 3  # Later failures are likely to be the same fault.


def runnable_cpus():
    """One CPU for each vector width that this machine has, or can simulate."""
    older = [cpu for cpu in ("haswell", "x86-64-v2") if can_run(named_target(cpu, host_target()))]
    return ["native", *older, *["znver5"] * can_simulate(named_target("znver5", host_target()))]


def configurations():
    cpus = runnable_cpus()
    return [
        {"SUNSU_THREADS": "125"[(n + turn) % 3], "SUNSU_CPU": cpu, "FUZZ_ROUGH": "1" * (turn == 2)}
        for turn in range(3)
        for n, cpu in enumerate(cpus)
    ]


def call_worker(action, seeds, configuration):
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    settings = {"SUNSU_GUARDS": "off", "SUNSU_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}
    settings["JAX_TRACEBACK_FILTERING"] = "off"
    settings |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), **configuration}
    command = [sys.executable, "-m", "fuzz.worker", action, *map(str, seeds)]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


def failures(seeds, configuration):
    """Each seed that fails, with a report. A worker that crashes is followed by another."""
    while seeds:
        done = call_worker("run", seeds, configuration)
        lines = done.stdout.splitlines()
        for line in lines:
            if line.startswith("FAILED"):
                yield int(line.split()[1].rstrip(":")), line
        if not done.returncode:
            return
        if not (started := sum(line.startswith("start") for line in lines)):
            raise RuntimeError(f"The worker could not start:\n{done.stderr}")
        seed, seeds = seeds[started - 1], seeds[started:]
        yield seed, f"CRASHED {seed} with status {done.returncode}: {done.stderr[-300:]}"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="how many programs to run")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop")
    parser.add_argument("--batch", type=int, default=250, help="programs for each worker")
    parser.add_argument("--everywhere", action="store_true", help="run each on every CPU")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    return parser.parse_args()


def main():
    options = parse_options()
    if options.show is not None:
        done = call_worker("show", [options.show], {})
        return print(done.stdout, done.stderr, end="")
    seeds = range(options.first, options.first + options.count)
    deadline, ran, failed = time.time() + options.seconds, 0, set()
    cpus = [{"SUNSU_CPU": cpu} for cpu in runnable_cpus()] if options.everywhere else [{}]
    for configuration in itertools.cycle(configurations()):
        if not (batch := seeds[ran : ran + options.batch]) or time.time() > deadline:
            break
        for settings in (configuration | cpu for cpu in cpus):
            for seed, report in failures(batch, settings):
                failed.add(seed)
                print(report, settings, flush=True)
                if len(failed) <= _MOST_SHRUNK:
                    print(call_worker("shrink", [seed], settings).stdout)
        ran += len(batch)
        print(f"{ran - len(failed)} passed, {len(failed)} failed", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
