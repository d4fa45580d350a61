"""A pytest plugin that runs the listed tests and logs each outcome the moment that it is known.

A test is logged as a failure before it starts. So if it hangs or kills the process, the log
already says so, and the runner carries on with the rest in a new process.
"""

import faulthandler
import importlib
import json
import os
import sys
import time

import pytest

_JOB = json.loads(os.environ["CONFORMANCE_JOB"])
_TERMINAL = os.dup(sys.__stderr__.fileno())
_LEAKED_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable")
_outcomes = {}

if _JOB["system"] == "sunsu":
    sys.modules["jaxlib"] = None  # Importing it is now an error.


def _as_under_jax(test):
    """Some tests have a class, such as `jnp.float32`, in their name."""
    return test.replace("<class 'sunsu.", "<class 'jax.")


def _log(test, outcome, reason="", **details):
    test = _as_under_jax(test)
    with open(_JOB["log"], "a") as log:
        print(json.dumps({"test": test, "outcome": outcome, "reason": reason, **details}), file=log)


def _explanation(report):
    text = report.longreprtext
    crash = getattr(report.longrepr, "reprcrash", None)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    message = crash.message if crash else "\n".join(errors) or text
    return {"reason": " ".join(message.split())[:400], "traceback": text[-6000:]}


def pytest_collectreport(report):
    if report.failed:
        _log(report.nodeid, "unimportable", **_explanation(report))


@pytest.fixture(scope="module", autouse=True)
def _settings_end_with_their_file():
    """Some files change these for good, as their authors run each file in its own process."""
    config = importlib.import_module("jax").config
    before = {name: getattr(config, name) for name in _LEAKED_SETTINGS}
    yield
    for name, value in before.items():
        config.update(name, value)


def pytest_collection_modifyitems(items):
    if _JOB["tests"] is None:
        for item in items:
            _log(item.nodeid, "collected")
    else:
        with open(_JOB["tests"]) as listing:
            wanted = set(json.load(listing))
        items[:] = [item for item in items if _as_under_jax(item.nodeid) in wanted]


def pytest_runtest_logreport(report):
    # A test has a report for each phase and each subtest. The first failure decides.
    if report.passed or _outcomes.get(report.nodeid, {}).get("outcome") == "failed":
        return
    _outcomes[report.nodeid] = {"outcome": report.outcome, **_explanation(report)}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _log(item.nodeid, "failed", f"The process died, or the test took over {_JOB['timeout']} s.")
    faulthandler.dump_traceback_later(_JOB["timeout"], exit=True, file=_TERMINAL)
    start = time.process_time()
    result = yield
    faulthandler.cancel_dump_traceback_later()
    found = _outcomes.pop(item.nodeid, {"outcome": "passed"})
    _log(item.nodeid, **found, seconds=round(time.process_time() - start, 2))
    return result


def pytest_warning_recorded(warning_message, nodeid):
    # Suites reuse keys and count traces freely, so these are for reading, and fail no test.
    if warning_message.category.__module__.startswith("sunsu."):
        _log(f"warning in {nodeid}", "warned", str(warning_message.message)[:800])
