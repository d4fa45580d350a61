"""How one process times a function and checks its results, the same way for every system."""

import json
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np

STEADY_SECONDS = 0.4
BATCH_SECONDS = 0.01
FEWEST_BATCHES = 5

# The largest difference allowed, as a share of the largest magnitude in the reference array.
TOLERANCES = {"float32": 1e-3, "float64": 1e-9}


def seconds(call, repeats=1):
    """The mean time of a call."""
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def steady(call):
    """The median time of a call over many batches, and how many cores that kept busy."""
    repeats = max(1, round(BATCH_SECONDS / min(seconds(call) for _ in range(3))))
    times, started, used = [], time.perf_counter(), time.process_time()
    while len(times) < FEWEST_BATCHES or time.perf_counter() - started < STEADY_SECONDS:
        times.append(seconds(call, repeats))
    busy = (time.process_time() - used) / (time.perf_counter() - started)
    return {"steady": statistics.median(times), "busy": busy}


def peak_bytes():
    """The most memory that this process has had resident."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def load(path):
    """The arrays that `np.savez` was given, in order."""
    with np.load(path) as archive:
        return list(archive.values())


def compare(results, references):
    """Whether two lists of arrays agree. Shapes, integers and booleans must be equal."""
    verdict = {"agrees": len(results) == len(references) > 0, "difference": 0.0}
    for result, reference in zip(results, references):
        if result.shape != reference.shape:
            return {"agrees": False, "difference": float("inf")}
        gap = np.abs(result.astype(float) - reference).max(initial=0)
        share = float(gap / (np.abs(reference.astype(float)).max(initial=0) or 1))
        verdict["agrees"] &= share <= TOLERANCES.get(reference.dtype.name, 0)
        verdict["difference"] = float(np.maximum(verdict["difference"], share))
    return verdict


def compare_or_save(results, path):
    """The first process to get here leaves its results, and later ones are compared with them."""
    results = [np.asarray(result) for result in results]
    if Path(path).exists():
        return compare(results, load(path))
    np.savez(path, *results)
    return {}


def serve(*commands):
    """Call the function that the command line names, and print what it returns as JSON."""
    name, *arguments = sys.argv[1:]
    print(json.dumps({command.__name__: command for command in commands}[name](*arguments)))
