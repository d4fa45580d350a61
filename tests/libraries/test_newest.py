"""Programs for the newest releases of the libraries give JAX's numbers, with the guards quiet.

They need Python 3.13 and `newest/requirements.txt`, so they run only when this is asked for:

    NEWEST_LIBRARIES=1 pytest tests/libraries/test_newest.py

JAX takes several times longer than Sunsu, so its numbers are kept beside each program.
`NEWEST_LIBRARIES=record` runs JAX too, and writes them again.
"""

import json
import os
import re
from pathlib import Path

import pytest
from processes import python

MODE = os.environ.get("NEWEST_LIBRARIES")
FOLDER = Path(__file__).with_name("newest")
EXAMPLES = Path(__file__).parents[2] / "examples"
SUNSU, JAX = ("-m", "sunsu", "run"), ()

pytestmark = pytest.mark.skipif(not MODE, reason="NEWEST_LIBRARIES is not set")


def output(system, *arguments, **environment):
    done = python(*system, *arguments, JAX_NUM_CPU_DEVICES=2, **environment)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"(KeyReuse|StaleCapture|SideEffect)Warning", done.stderr), done.stderr
    return done.stdout


def numbers(system, *arguments, **environment):
    return json.loads(output(system, *arguments, **environment).splitlines()[-1])


def assert_same(found, expected):
    assert list(found) == list(expected)
    for case, values in expected.items():
        assert values and found[case] == pytest.approx(values, rel=2e-3, abs=1e-4), case


@pytest.mark.parametrize("program", sorted(FOLDER.glob("*_program.py")), ids=lambda path: path.stem)
def test_prints_what_it_does_under_jax(program, tmp_path):
    recorded = program.with_suffix(".json")
    if MODE == "record":
        found = numbers(JAX, program)
        rounded = {case: [float(f"{x:.7g}") for x in values] for case, values in found.items()}
        recorded.write_text(json.dumps(rounded) + "\n")
    (tmp_path / "jaxlib.py").write_text("raise SystemExit('jaxlib was imported')")
    assert_same(numbers(SUNSU, program, PYTHONPATH=tmp_path), json.loads(recorded.read_text()))


@pytest.mark.parametrize("systems", [(JAX, SUNSU), (SUNSU, JAX)], ids=["from JAX", "to JAX"])
def test_an_orbax_checkpoint_passes_between_the_systems(systems, tmp_path):
    case = FOLDER / "orbax_program.py", "a_checkpoint_is_restored_onto_other_shardings"
    written, read = (numbers(system, *case, ORBAX_FOLDER=tmp_path) for system in systems)
    assert_same(read, written)
    assert (tmp_path / "state").exists()


def test_the_diffrax_example_recovers_the_rates():
    pairs = re.findall(
        r"([\d.]+) a day \(true: ([\d.]+)", output(SUNSU, EXAMPLES / "diffrax_fit.py")
    )
    assert len(pairs) == 2 and all(abs(float(found) - float(true)) < 0.01 for found, true in pairs)


def test_the_mjx_example_balances_the_pole():
    printed = output(SUNSU, EXAMPLES / "mjx_rollout.py")
    assert float(re.search(r"best: ([\d.]+)", printed)[1]) < 0.03
