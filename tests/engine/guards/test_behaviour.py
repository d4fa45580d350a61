"""Modes, messages, and what the guards must leave alone: objects, properties and other tools."""

import gc
import io
import pdb
import re
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from guard_cases import check, execute, warnings_of
from processes import python

import sunsu
import sunsu.numpy as jnp
from sunsu import guards, jit, random
from sunsu.engine.guards import lineage, stepping, watch
from sunsu.engine.guards.record import record_of

pytestmark = pytest.mark.filterwarnings("error::sunsu.guards.PurityWarning")

CALLS = (1, 12)  # Before and after jit writes its fast path.

STALE = """
rate = 2.0
@jit
def f(x):
    return x * rate
f(3.0)
rate = 10.0
results = [float(f(3.0)) for _ in range(12)]
"""

ALL_THREE = f"""
{STALE}
key = random.key(0)
random.bits(key), random.bits(key)
seen = []
jit(lambda: seen.append(1))()
"""


@pytest.fixture(autouse=True)
def every_place_may_warn():
    guards.forget_warnings()


def kinds(source):
    return sorted(type(each).__name__ for each in warnings_of(source))


def scaler():
    """A jitted function, and the dict that it reads."""
    config = {"rate": 2.0}
    return jit(lambda x: x * config["rate"], donate_argnums=0), config


def test_a_warning_comes_once_and_names_the_variable_the_values_and_a_fix():
    (warning,) = warnings_of(STALE)
    assert ":5: `rate` was 2.0 and is now 10.0" in str(warning)
    assert ":8 still uses" in str(warning)
    assert str(warning).splitlines()[1].startswith("Fix: ")


def test_each_name_on_a_line_warns_when_it_goes_stale():
    source = "a = b = c = 1\nf = jit(lambda: a + b + c)\nf()\na = b = 2\nf(), f()\nc = 2\nf()"
    assert [str(each).split("`")[1] for each in warnings_of(source)] == ["a", "c"]


def test_a_changed_array_is_named_with_the_element():
    source = "a = np.ones((2, 3))\nf = jit(lambda: a * 1)\nf()\na[1, 2] = 7\nf()"
    assert "`a` had 1.0 at [1, 2] and now has 7.0" in str(*warnings_of(source))


@pytest.mark.parametrize(("mode", "result"), [("warn", 6), ("off", 6), ("retrace", 30)])
def test_only_retrace_changes_a_value(mode, result):
    with guards.mode(mode), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert execute(STALE)["results"] == [result] * 12


def test_guards_are_switched_together_or_singly():
    assert kinds(ALL_THREE) == ["KeyReuseWarning", "SideEffectWarning", "StaleCaptureWarning"]
    with guards.mode("off"):
        assert kinds(ALL_THREE) == []
        with guards.mode(effects="warn"):
            assert kinds(ALL_THREE) == ["SideEffectWarning"]
    sunsu.config.update("sunsu_guards", "keys=off,captures=retrace")
    try:
        assert kinds(ALL_THREE) == ["SideEffectWarning"]
    finally:
        sunsu.config.update("sunsu_guards", "warn")


@pytest.mark.parametrize("setting", ["loud", "keys=retrace", "dice=off", "", None])
def test_an_unknown_mode_is_an_error(setting):
    with pytest.raises(ValueError, match="Give warn, error, off or retrace"):
        sunsu.config.update("sunsu_guards", setting)


def test_the_environment_sets_the_mode():
    code = "from sunsu import random\nk = random.key(0)\nrandom.split(k)\nrandom.split(k)"
    done = python("-c", code, SUNSU_GUARDS="error")
    assert done.returncode == 1
    assert "KeyReuseWarning: <string>:4" in done.stderr


@pytest.mark.parametrize("calls", CALLS)
def test_an_error_comes_every_time_and_before_a_donation(calls):
    f, config = scaler()
    draw = jit(lambda x, key: x + random.bits(key), donate_argnums=0)
    for key in random.split(random.key(0), calls):
        f(jnp.ones(2)), draw(jnp.ones(2), key)
    config["rate"], x = 3.0, jnp.ones(2)
    with guards.mode("error"):
        for _ in range(2):
            with pytest.raises(guards.StaleCaptureWarning):
                f(x)
            with pytest.raises(guards.KeyReuseWarning):
                draw(x, key)
        assert not x.is_deleted()
        config["rate"] = 2.0
        assert f(x).tolist() == [2, 2]


def test_an_error_follows_an_earlier_warning():
    seen, (f, config) = [], scaler()
    g = jit(lambda: seen.append(1))
    f(jnp.ones(2))
    config["rate"] = 3.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(12):
            f(jnp.ones(2)), g()
    with guards.mode("error"):
        with pytest.raises(guards.StaleCaptureWarning):
            f(jnp.ones(2))
        with pytest.raises(guards.SideEffectWarning):
            g()


@pytest.mark.parametrize("calls", CALLS)
def test_retrace_follows_each_change_through_nested_calls(calls):
    inner, config = scaler()
    outer = jit(lambda x: inner(x) + 1)
    with guards.mode("retrace"):
        inner(jnp.float32(1))
        for config["rate"] in (2.0, 3.0, 4.0):
            assert [outer(jnp.float32(1)) for _ in range(calls)] == [config["rate"] + 1] * calls


def test_a_compiled_function_is_checked_too():
    f, config = scaler()
    compiled = f.lower(jnp.ones(2)).compile()
    config["rate"] = 3.0
    with pytest.raises(guards.StaleCaptureWarning):
        compiled(jnp.ones(2))


def test_a_function_with_nothing_to_check_has_no_record():
    assert record_of(jit(lambda x: jnp.sin(x) * 2).trace(1.0).entry.traced.program) is None


def test_no_object_is_kept_alive():
    class Model:
        def __init__(self):
            self.table, self.inner = np.ones(3), lambda x: x
            self.apply = jit(self.forward)

        def forward(self, x, key):
            return self.inner(x) * self.table + random.bits(key)

    model = Model()
    for seed in range(12):
        model.apply(1.0, random.key(seed))
    parts = [weakref.ref(model.table), weakref.ref(model.inner)]
    model.table = model.inner = None
    gc.collect()
    assert [part() for part in parts] == [None, None]
    with guards.mode("retrace"):
        namespace = execute(STALE)
    whole = [weakref.ref(model), weakref.ref(namespace["f"])]
    del model, namespace
    gc.collect()
    assert [each() for each in whole] == [None, None]


def test_a_key_keeps_no_frame_and_a_bounded_ledger():
    def use(key):
        local = np.ones(1)
        random.bits(key)
        return weakref.ref(local)

    base = random.key(0)
    assert use(base)() is None
    for step in range(lineage.REMEMBERED_USES + 10):
        random.bits(random.fold_in(base, step))
    assert len(base.lineage.ledger) <= lineage.REMEMBERED_USES


def test_no_code_of_the_users_runs_twice():
    ran = []

    class Noisy:
        @property
        def rate(self):
            ran.append("property")
            return 2.0

        def __getattr__(self, name):
            ran.append(name)
            return 3.0

        def __getitem__(self, key):
            ran.append("item")
            return 4.0

        def __eq__(self, other):
            ran.append("equal")

        def __len__(self):
            ran.append("length")
            return 1

    noisy = Noisy()
    f = jit(lambda x: x * noisy.rate * noisy.other * noisy[0] * len(noisy))
    with guards.mode(effects="off"):
        for _ in range(12):
            f(1.0)
            noisy = Noisy()
    assert ran == ["property", "other", "item", "length"]


def test_threads_trace_at_once_and_see_only_their_own_code():
    meeting, outcomes = threading.Barrier(2, timeout=60), {}
    log = []

    def impure(x):
        meeting.wait()
        log.append(1)
        meeting.wait()
        return x

    def pure(x):
        meeting.wait(), meeting.wait()
        return x

    def run(function):
        with guards.mode("error"):
            try:
                outcomes[function] = float(jit(function)(1.0))
            except guards.SideEffectWarning:
                outcomes[function] = "raised"

    threads = [threading.Thread(target=run, args=(each,)) for each in (impure, pure)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == {impure: "raised", pure: 1.0}


def test_another_trace_function_sees_the_same_lines():
    def lines_seen():
        seen = []

        def tracer(frame, event, argument):
            if frame.f_code.co_name == "f":
                seen.append((event, frame.f_lineno))
            return tracer

        before = sys.gettrace()
        sys.settrace(tracer)
        try:
            found = kinds(STALE)
            assert sys.gettrace() is tracer
        finally:
            sys.settrace(before)
        return seen, found

    with guards.mode("off"):
        expected, _ = lines_seen()
    assert ("line", 5) in expected
    assert lines_seen() == (expected, ["StaleCaptureWarning"])


def test_pdb_can_step_inside_a_trace():
    output, before = io.StringIO(), sys.gettrace()

    def f(x):
        commands = io.StringIO("until\nuntil\np answer\ncontinue\n")
        pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False).set_trace()
        answer = 6 * 7
        x = x + answer
        return x

    try:
        assert jit(f)(0.0) == 42
    finally:
        sys.settrace(before)
    assert "(Pdb) 42" in output.getvalue()
    assert kinds(STALE) == ["StaleCaptureWarning"]


def test_an_error_in_the_function_leaves_nothing_switched_on():
    before = sys.gettrace()
    with pytest.raises(ZeroDivisionError):
        jit(lambda: 1 / 0)()
    assert sys.gettrace() is before
    assert not stepping.observers()


def test_an_error_in_a_guard_fails_a_test_and_no_users_program(monkeypatch):
    monkeypatch.setattr(watch.Watch, "evaluate", None)
    with pytest.raises(TypeError, match="not callable"):
        execute(STALE)
    monkeypatch.delenv("SUNSU_DEBUG_GUARDS")
    assert execute(STALE)["results"] == [6] * 12


def test_the_guards_go_on_after_an_error_that_the_function_catches():
    caught = "try: jnp.ones(2) + jnp.ones(3)\n    except (TypeError, ValueError): pass\n    return"
    assert kinds(STALE.replace("return", caught)) == ["StaleCaptureWarning"]


def test_jaxs_switch_raises_jaxs_error():
    key = random.key(0)
    with sunsu.debug_key_reuse(True), pytest.raises(sunsu.errors.KeyReuseError):
        random.bits(key), random.bits(key)


def test_a_newer_python_gets_one_notice_and_keeps_the_key_guard(monkeypatch):
    monkeypatch.setattr(stepping, "NEWEST_PYTHON", (3, 10))
    stepping._give_notice.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        execute(ALL_THREE)
    assert [each.category for each in caught] == [RuntimeWarning, guards.KeyReuseWarning]


def test_the_examples_in_the_guide_give_the_warnings_that_they_show():
    guide = (Path(__file__).parents[3] / "docs" / "purity.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", guide, flags=re.S))
    check(re.sub(r"# (\w+Warning)", r"# expect: \1", program))
