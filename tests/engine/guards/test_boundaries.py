"""Where programs begin and end: notebook cells, tests, and installed code that was launched."""

import importlib
import os
import re
from importlib.machinery import SourceFileLoader

import pytest
from processes import python

NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in [
    "from sunsu import jit, random; key = random.key(0); f = jit(lambda key: random.bits(key))",
    *["x = random.bits(key)", "x = f(key)"] * 3,
    "%timeit -q -n 20 -r 2 f(key)",
    "x = f(key)\\n%timeit -q -n 2 -r 2 random.bits(key)",
    "for _ in range(2):\\n    noise = random.bits(key)",
]:
    assert shell.run_cell(cell, store_history=True).success
"""

SUITE = """
import pytest, sunsu
KEY = sunsu.random.key(0)

@pytest.fixture(scope="session")
def weights():
    return sunsu.random.bits(KEY)

@pytest.mark.parametrize("again", range(2))
def test_shared(weights, again):
    sunsu.random.bits(KEY)

@pytest.mark.parametrize("again", range(2))
def test_reuse(again):
    with pytest.warns(sunsu.KeyReuseWarning):
        [sunsu.random.bits(KEY) for _ in range(2)]
"""

TRAINER = """
import sunsu
rate = 1.0
def main():
    global rate
    step = sunsu.jit(lambda x: x * rate)
    step(1.0)
    rate = 2.0
    step(1.0)
if __name__ == "__main__":
    main()
"""


def test_a_notebook_warns_only_of_reuse_in_one_cell_and_names_the_cell(tmp_path):
    done = python("-c", NOTEBOOK, IPYTHONDIR=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^(.*): \w+Warning", done.stderr, re.M) == ["Cell In[10]:2"]
    assert "\n  noise = random.bits(key)\n" in done.stderr
    assert "ipython-input" not in done.stderr


def test_no_test_depends_on_those_before_it(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    options = "-p", "sunsu.pytest_plugin", "-W", "error", "-q"
    done = python("-m", "pytest", *options, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert "4 passed" in done.stdout, done.stdout + done.stderr


def test_pytest_does_not_rewrite_the_package():
    assert type(importlib.import_module("sunsu.numpy").__loader__) is SourceFileLoader


def test_the_plugin_imports_nothing_of_the_engine():
    code = "import sys, sunsu.pytest_plugin as p; p.pytest_runtest_setup(); print(*sys.modules)"
    loaded = python("-c", code).stdout.split()
    assert [name for name in loaded if name.startswith(("sunsu.", "numpy"))] == [
        "sunsu.pytest_plugin"
    ]


@pytest.mark.parametrize(
    ("arguments", "is_the_program"),
    [(["-m", "trainer.run"], True), (["bin/train"], True), (["analysis.py"], False)],
)
def test_an_installed_package_is_the_users_if_it_was_launched(tmp_path, arguments, is_the_program):
    script = "import sys\nfrom trainer.run import main\nsys.exit(main())\n"
    files = {"site-packages/trainer/run.py": TRAINER, "bin/train": script, "analysis.py": script}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    path = [str(tmp_path / "site-packages"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    done = python(*arguments, cwd=tmp_path, PYTHONPATH=os.pathsep.join(filter(None, path)))
    assert done.returncode == 0, done.stderr
    assert ("run.py:6: StaleCaptureWarning" in done.stderr) == is_the_program
