"""What a user is told on request, or of an error: logs, timelines and short tracebacks."""

import gzip
import json
import traceback

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import grad, jit, lax, profiler, vmap
from sunsu.compat.adapters import monitoring
from sunsu.engine.base.settings import override
from sunsu.engine.debugging import timeline


def misshapen(carry, x):
    return carry + jnp.ones(4) * x, None


def loss(xs):
    return lax.scan(misshapen, jnp.zeros(3), xs)[0].sum()


def wrong(x, *others):
    return x + jnp.ones(4)


def frames_of(call, filtering="auto", error=Exception):
    with override("jax_traceback_filtering", filtering), pytest.raises(error) as caught:
        call()
    return [frame.name for frame in traceback.extract_tb(caught.tb)[2:]]


def test_a_traceback_shows_only_the_users_frames_unless_all_are_asked_for():
    def call():
        jit(vmap(grad(loss)))(jnp.ones((2, 5)))

    assert frames_of(call) == ["loss", "misshapen"]
    assert len(frames_of(call, "off")) > 20


@pytest.mark.parametrize(
    "call",
    [
        lambda x: jit(wrong).lower(x),
        lambda x: vmap(wrong)(x[None]),
        lambda x: sunsu.value_and_grad(wrong)(x),
        lambda x: sunsu.hessian(wrong)(x),
        lambda x: sunsu.jvp(wrong, (x,), (x,)),
        lambda x: sunsu.vjp(wrong, x),
        lambda x: sunsu.eval_shape(wrong, x),
        lambda x: sunsu.make_jaxpr(wrong)(x),
        lambda x: sunsu.checkpoint(wrong)(x),
        lambda x: sunsu.pmap(wrong)(x[None]),
        lambda x: lax.while_loop(wrong, wrong, x),
        lambda x: lax.cond(True, wrong, wrong, x),
        lambda x: lax.map(wrong, x[None]),
    ],
)
def test_every_transformation_shortens_it(call):
    assert frames_of(lambda: call(jnp.ones(3))) == ["<lambda>", "wrong"]


def test_an_eager_error_keeps_only_the_way_in_to_the_primitive():
    assert frames_of(lambda: jnp.add(jnp.ones(3), jnp.ones(4)))[1:] == ["add"]


def test_a_fast_path_adds_no_frame():
    compiled = jit(wrong)
    for _ in range(3):
        compiled(jnp.ones(4))
    assert frames_of(lambda: compiled(jnp.ones(3))) == ["wrong"]


def test_an_accident_keeps_the_place_where_it_happened():
    found = frames_of(lambda: jit(lambda: sunsu.config.absent)(), error=AttributeError)
    assert found == ["<lambda>", "__getattr__", "read", "__getattr__"]


def scale(tree, factor=2):
    return sunsu.tree.map(lambda x: x + 1, tree)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (({"w": np.ones(4)}, 2), "the argument tree['w'] changed from float32[3] to float32[4]"),
        (
            ({"w": np.ones(3)}, (1.5, "a")),
            "static argument factor changed from 2 to (1.5, 'a')",
        ),
        (([np.ones(3)], 2), "the structure of the argument tree changed from PyTreeDef({'w': *})"),
        (({"w": 1.0}, 2), "from float32[] to float32[] (weakly typed)"),
    ],
)
def test_a_new_trace_is_explained_by_the_nearest_old_one(args, reason, caplog):
    compiled = jit(scale, static_argnums=1)
    compiled.clear_cache()
    for each in np.ones(3), np.ones(()):
        if np.ndim(sunsu.tree.leaves(args)[0]) == each.ndim:
            compiled.trace({"w": each}, 2)
    compiled.trace({"w": np.ones(9)}, 7)
    with sunsu.explain_cache_misses(True):
        compiled.trace(*args)
        compiled.trace(*args)
    [message] = caplog.messages
    assert message.startswith(__file__) and reason in message


def test_settings_and_new_functions_are_explained(caplog):
    with sunsu.explain_cache_misses(True):
        for _ in range(2):
            (compiled := jit(lambda: 0)).trace()
        with sunsu.enable_x64(True):
            compiled.trace()
    reasons = "first call", "made anew", "jax_enable_x64 changed from False to True"
    assert [a in b for a, b in zip(reasons, caplog.messages, strict=True)] == [True] * 3


def test_each_compilation_is_logged_and_recorded(caplog):
    def halve(x):
        return x / 2

    def listener(event, seconds, fun_name):
        events.append((event.rpartition("/")[2], fun_name))

    events = []
    monitoring.register_event_duration_secs_listener(listener)
    with sunsu.log_compiles(True):
        jit(halve)(jit(halve)(jnp.ones(3)))
    monitoring.unregister_event_duration_listener(listener)
    jit(halve)(jnp.ones(2))
    expected = "Finished tracing", "Compiling jit(halve) for (float32[3])", "Finished compiling"
    assert [a in b for a, b in zip(expected, caplog.messages, strict=True)] == [True] * 3
    assert events == [(f"{x}_duration", "jit(halve)") for x in ("jaxpr_trace", "backend_compile")]


def test_what_a_checkpoint_saves_is_logged(caplog):
    policy = sunsu.checkpoint_policies.dots_saveable
    with override("jax_log_checkpoint_residuals", True):
        grad(sunsu.checkpoint(lambda x: jnp.sin(x @ x.T).sum(), policy=policy))(jnp.ones((2, 3)))
    assert "inputs (float32[2,3]) and the intermediate values (float32[2,2])" in caplog.text


def test_checks_that_are_asked_for_are_made_or_declined():
    key, table = sunsu.random.key(0), jnp.ones(100)
    with (
        sunsu.debug_key_reuse(True),
        pytest.raises(Exception, match="same random bits"),
    ):
        sunsu.random.bits(key) + sunsu.random.bits(key)
    with override("jax_captured_constants_warn_bytes", 399), pytest.warns(match="400 bytes"):
        jit(lambda: table)()
    with pytest.warns(match="will report nothing"), sunsu.thread_guard(True):
        pass


def test_enable_checks_verifies_what_is_compiled(monkeypatch):
    verified = []
    monkeypatch.setattr("sunsu.engine.compiler.ir.verifier.verify", verified.append)
    with sunsu.enable_checks(True):
        jit(lambda x: x * 1234.5)(jnp.ones(13))
    assert len(verified) == 1


def events_in(folder):
    [path] = folder.glob("plugins/profile/*/perfetto_trace.json.gz")
    return [e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "ts" in e]


def lies_in(inner, outer):
    return outer["ts"] <= inner["ts"] <= outer["ts"] + outer["dur"] - inner["dur"]


def are_nested_or_apart(a, b):
    is_apart = a["ts"] + a["dur"] <= b["ts"] or b["ts"] + b["dur"] <= a["ts"]
    return is_apart or lies_in(a, b) or lies_in(b, a)


def test_a_timeline_has_each_call_with_its_kernels_and_changes_no_result(tmp_path):
    def advance(x):
        return lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x - x.mean()), x)

    step, x, expected = jit(advance, donate_argnums=0), jnp.arange(999.0), jnp.arange(999.0)
    for _ in range(4):
        expected = step(expected)
    with profiler.trace(tmp_path):
        for number in range(4):
            with profiler.StepTraceAnnotation("train", step_num=number):
                x = step(x)
        step.trace(-x[:5])
    step(jnp.ones(999))
    np.testing.assert_array_equal(x, expected)
    events = events_in(tmp_path)
    steps, calls, kernels = (
        [each for each in events if each["cat"] == kind]
        for kind in ("annotations", "compiled code", "kernels")
    )
    assert [each["args"]["step_num"] for each in steps] == list("0123")
    assert [lies_in(*pair) for pair in zip(calls, steps, strict=True)] == [True] * 4
    assert all(any(lies_in(kernel, call) for call in calls) for kernel in kernels)
    assert all(are_nested_or_apart(a, b) for a in events for b in events)
    place = f"test_reports.py:{advance.__code__.co_firstlineno + 1}"
    tanhs = [each for each in kernels if "tanh" in each["name"]]
    assert [(each["args"]["runs"], place in each["name"]) for each in tanhs] == [(3, True)] * 4
    assert {"trace jit(advance)", "compile jit(advance)", "negate"} <= {e["name"] for e in events}


def test_a_timeline_is_bounded_and_only_one_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_EVENTS", 2)
    with pytest.warns(match="only the first 2 events"), profiler.trace(tmp_path):
        with pytest.raises(RuntimeError, match="already"):
            profiler.start_trace(tmp_path)
        for _ in range(3):
            profiler.annotate_function(len)("")
    assert [each["name"] for each in events_in(tmp_path)] == ["len", "len"]
    with pytest.raises(RuntimeError, match="No profile"):
        profiler.stop_trace()
