"""The runner of other libraries' suites counts correctly, and survives a test that crashes."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))

from conformance import report, running, suites  # noqa: E402

TESTS = """
import os, pytest

def test_a_passes(): pass
def test_b_fails(): raise ValueError("no")
def test_c_dies(): os._exit(1)
def test_d_skips(): pytest.skip("later")
def test_e_has_no_xla():
    with pytest.raises(ImportError):
        import jaxlib.xla_extension
"""


def test_every_test_gets_an_outcome(tmp_path, monkeypatch):
    for module in (suites, running):
        monkeypatch.setattr(module, "WORK", tmp_path)
    suite = suites.Suite("mock", "Mock", "mock", "1")
    suite.folder.mkdir()
    (suite.folder / "test_some.py").write_text(TESTS)
    (suite.folder / "test_broken.py").write_text("import jax.absent")
    names = [line[4:].partition("(")[0] for line in TESTS.splitlines() if line.startswith("def ")]
    tests = [f"test_some.py::{name}" for name in names] + ["test_broken.py::test_any"]
    found = running.run(suite, "sunsu", tests, timeout=200)
    outcomes = [found[test]["outcome"] for test in tests]
    assert outcomes == ["passed", "failed", "failed", "skipped", "passed", "failed"]
    assert found[tests[1]]["reason"] == "ValueError: no"
    assert "jax.absent" in found[tests[-1]]["reason"]


@pytest.mark.parametrize(
    ("under_sunsu", "under_jax", "counted", "passed"),
    [
        ("passed", None, 1, 1),
        ("passed", "passed", 1, 1),
        ("passed", "failed", 0, 0),
        ("failed", "passed", 1, 0),
        ("skipped", "passed", 1, 0),
        ("failed", "failed", 0, 0),
        ("skipped", "skipped", 0, 0),
    ],
)
def test_only_what_jax_does_not_fail_is_counted(under_sunsu, under_jax, counted, passed):
    sunsu = {"test": {"outcome": under_sunsu, "reason": "ValueError: no"}}
    summary = report.summarise(
        ["test"], sunsu, {"test": {"outcome": under_jax}} if under_jax else {}
    )
    assert (summary["counted"], summary["passed"]) == (counted, passed)
    assert sum(summary["causes"].values()) == counted - passed
