"""Settings, their context managers, and the package's top-level names."""

import concurrent.futures
import pathlib

import numpy as np
import pytest

import sunsu
from sunsu.engine.base import settings


def test_every_exported_name_resolves():
    assert [name for name in sunsu.__all__ if not hasattr(sunsu, name)] == []
    assert not hasattr(sunsu, "absent")


def test_an_override_is_for_one_thread_and_one_block():
    with concurrent.futures.ThreadPoolExecutor(1) as other, sunsu.enable_x64():
        assert sunsu.typeof(1.0).dtype == np.float64
        assert other.submit(sunsu.typeof, 1.0).result().dtype == np.float32
    assert not sunsu.enable_x64.value
    decorated = sunsu.enable_x64(True)(lambda: sunsu.config.jax_enable_x64)
    assert [decorated(), decorated()] == [True, True]


def test_a_harmless_setting_is_remembered_and_retraces_nothing():
    before = settings.active.settings
    with sunsu.default_matmul_precision("highest"):
        assert sunsu.config.jax_default_matmul_precision == "highest"
        assert settings.active.settings is before
    assert sunsu.config.jax_default_matmul_precision is None


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("jax_absent", 1, AttributeError),
        ("jax_enable_x64", "yes", ValueError),
        ("jax_auto_pcast", False, ValueError),
        ("jax_default_prng_impl", "mersenne", ValueError),
        ("jax_platform_name", "gpu", RuntimeError),
    ],
)
def test_bad_settings_are_refused(name, value, error):
    with pytest.raises(error, match=name):
        sunsu.config.update(name, value)


def test_every_setting_is_documented():
    page = (pathlib.Path(__file__).parents[3] / "docs/settings.md").read_text()
    names = [name for name in sunsu.config.values if not name.startswith("user_context")]
    assert [name for name in names if f"`{name}`" not in page] == []
