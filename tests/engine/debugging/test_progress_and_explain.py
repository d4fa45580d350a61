"""A bar changes no result and is seldom called, and `explain` accounts for what ran."""

import dataclasses
import io
import re

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import grad, jit, lax, vmap


def scanned(wrap, x):
    return lax.scan(wrap(lambda c, t: (jnp.sin(c + t), c)), x, jnp.arange(50.0), reverse=True)[1]


def counted(wrap, x, last=53):
    return lax.fori_loop(3, last, wrap(lambda i, c: jnp.sin(c + i)), x)


@pytest.mark.parametrize(
    "run",
    [
        lambda wrap: scanned(wrap, 1.0),
        lambda wrap: counted(wrap, 1.0),
        lambda wrap: sunsu.disable_jit()(counted)(wrap, 1.0),
        lambda wrap: jit(lambda last: counted(wrap, 1.0, last))(53),
        lambda wrap: jit(vmap(lambda x: scanned(wrap, x)))(jnp.ones(3)),
        lambda wrap: jit(grad(lambda x: scanned(wrap, x).sum()))(1.0),
        lambda wrap: vmap(lambda last: counted(wrap, 1.0, last))(jnp.array([9, 53])),
    ],
)
def test_one_bar_runs_to_the_end_and_results_are_unchanged(run):
    file = io.StringIO()
    np.testing.assert_array_equal(run(sunsu.progress(file=file, desc="run")), run(lambda f: f))
    assert file.getvalue().count("\n") == 1
    assert re.match(r"run: 100%.* 50/50", file.getvalue().split("\r")[-1])


def test_each_call_has_a_bar_that_moves_and_is_seldom_updated():
    file = io.StringIO()
    step = sunsu.progress(lambda _, x: x * 0.5 + 1, file=file, mininterval=0, miniters=1)
    loop = jit(lambda count: lax.fori_loop(0, count, step, 0.0))
    assert [loop(10**6), loop(0), loop(10**6)] == [2, 0, 2]
    first, _, last, _ = file.getvalue().split("\n")
    for bar in (first, last):
        counts = list(map(int, re.findall(r"(\d+)/1000000", bar)))
        assert counts == sorted(counts) and 20 <= len(counts) < 200 and counts[-1] == 10**6


def test_a_bar_that_no_loop_can_see_is_an_error():
    with pytest.raises(TypeError, match="must itself be the body"):
        lax.while_loop(lambda x: x < 1, sunsu.progress(lambda x: x + 1), 0)


def test_explain_shows_kernels_lines_lanes_threads_memory_and_time(capsys):
    def model(w, x, steps):
        def step(_, x):
            y = jnp.tanh(x @ w)
            y = jnp.exp(y)
            return y / y.max()

        return jnp.sort(lax.fori_loop(0, steps, step, x))

    x = jnp.ones((512, 128))
    sunsu.explain(jit(model, static_argnames="steps", donate_argnums=1), x[:128], x, steps=7)
    text = capsys.readouterr().out
    line = model.__code__.co_firstlineno + 2
    assert re.match(r"model: [\d.]+ [mu]?s \(best of", text)
    assert "inputs 320.0 KB, results 256.0 KB" in text
    assert f"test_progress_and_explain.py:{line}  y = jnp.tanh(x @ w)" in text
    assert f"test_progress_and_explain.py:{line + 1}  y = jnp.exp(y)" in text
    assert re.search(r"[\d.]+ [mu]?s +\d+% +1 +loop of 7 steps", text)
    assert re.search(r"[\d.]+ [mu]?s +\d+% +7 ", text)
    assert re.search(r"\d+ +\d+ +[\d.]+ KB +kernel .*reduce add", text)
    assert "routine sort" in text and not x.is_deleted()


def test_explain_times_each_task_and_models_more_cores(capsys):
    def ensemble(xs):
        return sunsu.vmap(lambda x: lax.fori_loop(0, 20, lambda _, x: jnp.sin(x), x))(xs)

    measured = sunsu.explain(ensemble, jnp.ones(2**14))
    ((runs, times),) = measured.tasks
    assert runs == 1 and len(times) >= 16 and min(times) > 0
    assert re.search(r"Serial share \d+%.*model.*16 cores", capsys.readouterr().out)
    even = dataclasses.replace(measured, serial=1.0, tasks=[(0, [1.0] * 31)])
    assert (even.serial_share, even.modelled_speedup(16)) == (1 / 32, 32 / 3)


def test_explain_runs_effects_once(capsys):
    sunsu.explain(lambda x: sunsu.debug.print("value {}", x + 1), 1)
    text = capsys.readouterr().out
    assert text.count("value 2") == 1 and "call to Python: debug_callback" in text
