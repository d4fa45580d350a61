"""The examples about loops reach the right answers at a small size, and save their plots."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def figures(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives the numbers that it printed."""
    matplotlib.use("agg")

    def run(name, size):
        plot = tmp_path / "plot.png"
        monkeypatch.setattr(sys, "argv", [name, "--size", str(size), "--plot", str(plot)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        sys.modules["matplotlib.pyplot"].close("all")
        assert plot.read_bytes().startswith(b"\x89PNG")
        return [float(number) for number in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]

    return run


def test_hamiltonian_monte_carlo(figures):
    acceptance, *means = figures("hamiltonian_monte_carlo", 300)
    assert acceptance > 0.8
    assert means == pytest.approx([0, 1], abs=0.15)


def test_fit_differential_equation(figures):
    loss, *rates = figures("fit_differential_equation", 600)
    assert loss < 0.012  # The noise alone gives 0.01.
    assert rates == pytest.approx([1.1, 0.4, 0.3, 0.9], rel=0.1)


def test_policy_gradient(figures):
    first, last = figures("policy_gradient", 60)
    assert first < 40 and last > 150
