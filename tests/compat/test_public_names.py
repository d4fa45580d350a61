"""JAX's smaller public names do what they say."""

import io

import numpy as np
import pytest

import sunsu
from sunsu import numpy as jnp
from sunsu.compat.adapters import monitoring
from sunsu.compat.dialect import traces
from sunsu.engine.base import settings
from sunsu.engine.core.source import author_of
from sunsu.experimental.layout import Format, Layout


def test_a_user_context_is_part_of_the_key_of_a_trace():
    scale = sunsu.make_user_context(1)
    function = sunsu.jit(lambda x: x * scale.value)
    with scale(3):
        assert function(2) == 6
    assert function(2) == 2


def test_a_breakpoint_shows_the_values_of_each_frame():
    script, screen = io.StringIO("p y + 1\nabsent\nup\np state\nc\n"), io.StringIO()

    def inner(y):
        return sunsu.debug.breakpoint(token=y, num_frames=2, stdin=script, stdout=screen)

    def outer(x):
        state = {"name": "a", "x": x}
        return inner(2 * state["x"])

    assert sunsu.jit(outer)(3) == 6
    for expected in ("Array(7", "NameError", "-> +return inner", "{'name': 'a', 'x': Array(3"):
        assert expected.replace(" +", " " * 9) in screen.getvalue()


def test_smap_maps_one_axis():
    x = np.arange(8.0).reshape(2, 4)
    with settings.override("jax_num_cpu_devices", 2), sunsu.set_mesh(sunsu.make_mesh([2], ["i"])):

        @sunsu.smap(in_axes=(1, None), out_axes=0, axis_name="i")
        def sums(block, shift):
            assert traces.unsafe_get_axis_names_DO_NOT_USE() == ["i"]
            return block.sum(1) + shift

        assert sums(x, 1.0).tolist() == [2, 10, 6, 14]
    assert not traces.nonempty_axis_env_DO_NOT_USE()


def test_formats_and_memories_place_an_array():
    with settings.override("jax_num_cpu_devices", 2):
        sharding = sunsu.sharding.make_single_device_sharding(sunsu.devices()[1])
        x = sunsu.device_put(np.eye(2, 3), Format(Layout((1, 0)), sharding))
        assert x.format == Format(Layout((0, 1), ()), sharding)
        assert sunsu.device_put(x, sunsu.memory.Space.Host).sharding == sharding
        seen = []
        sunsu.debug.inspect_array_sharding({"x": x}, callback=seen.append)
        assert seen == [sharding]


def test_live_arrays_leaves_out_the_deleted():
    kept, deleted = jnp.ones(3), jnp.ones(3)
    deleted.delete()
    live = set(map(id, sunsu.live_arrays()))
    assert id(kept) in live and id(deleted) not in live


def test_short_types():
    assert sunsu.avals.f32[2, 3] is sunsu.typeof(jnp.ones((2, 3)))
    assert [each[1].str_short(True) for each in (sunsu.avals.bf16, sunsu.avals.u8)] == [
        "bf16[1]",
        "u8[1]",
    ]


def test_a_listener_hears_events_until_it_is_removed():
    heard = []

    def listener(event, seconds, **details):
        heard.append((event, seconds, details))

    monitoring.register_event_duration_secs_listener(listener)
    monitoring.record_event_duration_secs("save", 2.0, step=1)
    monitoring.unregister_event_duration_listener(listener)
    monitoring.record_event_duration_secs("save", 3.0)
    assert heard == [("save", 2.0, {"step": 1})]


def test_a_setting_that_would_change_a_result_is_refused():
    with pytest.raises(ValueError, match="jax_auto_pcast"):
        sunsu.auto_pcast(False)


def test_code_that_a_library_generated_is_not_the_users():
    names = "<generated_flatten_Linear>", "<attrs generated init>", "<@wrapper(f)>", "<stdin>"
    assert list(map(author_of, names)) == ["library", "library", "library", "user"]
