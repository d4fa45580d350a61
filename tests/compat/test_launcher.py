"""`sunsu run` against `python` itself, and what `import jax` gives under it."""

import textwrap
import zipfile

import pytest
from processes import python

REPORT = """
import sys, __main__
print(sys.argv, repr(sys.path[0]), __name__, globals().get("__file__"), vars(__main__) is globals())
"""


def launch(code, **environment):
    done = python("-m", "sunsu", "run", "-c", textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    "arguments",
    [
        ["sub/report.py", "-m", "--help"],
        ["-m", "sub.report", "x"],
        ["-msub.report"],
        ["-c", REPORT, "x"],
        ["-", "x"],
        [],
        ["sub", "x"],
        ["app.zip"],
        ["fails.py"],
        ["-m", "fails"],
        ["-m", "absent"],
        ["-c", "import sys; sys.exit(7)"],
        ["-c", "import sys; sys.exit('message')"],
        ["-c", "raise KeyboardInterrupt"],
        ["broken.py"],
    ],
    ids=lambda arguments: " ".join(arguments)[:24],
)
def test_it_behaves_as_python_does(tmp_path, arguments):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/report.py").write_text(REPORT)
    (tmp_path / "sub/__main__.py").write_text(REPORT)
    (tmp_path / "fails.py").write_text("def f():\n    1 / 0\nf()\n")
    (tmp_path / "broken.py").write_text("x = = 1\n")
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)
    ours = python("-m", "sunsu", "run", *arguments, cwd=tmp_path, input=REPORT)
    theirs = python(*arguments, cwd=tmp_path, input=REPORT)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    if arguments[:1] != ["-c"]:  # From 3.13, Python also quotes the line of `-c` that failed.
        assert ours.stderr == theirs.stderr
    assert ours.stderr.splitlines()[-1:] == theirs.stderr.splitlines()[-1:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.py"], "can't open file"),
        (["run", "-m"], "needs an argument"),
        (["run", "-u", "x.py"], "python -u -m sunsu run"),
        (["walk"], "usage: sunsu run"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, message):
    done = python("-m", "sunsu", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_jax_is_sunsu_and_says_what_it_lacks():
    launch("""
        import os, sys
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax, jax.numpy.linalg, jax.numpy as jnp, sunsu
        from jax import jit, random
        from jax.tree_util import tree_map
        assert jnp is sunsu.numpy and jit is sunsu.jit and random is sunsu.random
        assert jax.numpy.linalg is sunsu.numpy.linalg and jnp.__spec__.name == "sunsu.numpy"
        assert jax.__version__ == jax.version.__version__ == "0.12.2" != sunsu.__version__
        assert jnp.ones(1).dtype == "float64" and "jaxlib" not in sys.modules
        for code in (
            "jax.absent", "jnp.absent", "import jax.absent", "import jax.numpy.absent",
            "from jax import absent", "from jax.numpy import absent", "from jax.core import absent",
        ):
            try:
                exec(code)
            except (AttributeError, ImportError) as error:
                assert isinstance(error, ImportError) == ("import" in code)
                assert "absent" in str(error) and "Sunsu" in str(error), error
            else:
                sys.exit(code)
    """)


def test_optax_is_the_installed_one_unless_the_builtin_is_asked_for(tmp_path):
    (tmp_path / "optax.py").write_text("")
    code = "import optax; print(optax.__name__)"
    assert launch(code, PYTHONPATH=tmp_path) == "optax"
    code = "import optax.losses; print(optax.losses.__name__)"
    assert launch(code, PYTHONPATH=tmp_path, SUNSU_OPTAX="builtin") == "sunsu.optim.losses"


def test_children_get_sunsu_and_keep_their_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'")
    (tmp_path / "parent.py").write_text(
        textwrap.dedent("""
        import multiprocessing, sitecustomize, jax
        def who():
            return jax.config.__class__.__module__, sitecustomize.MARK
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.apply(who))
        """)
    )
    done = python("-m", "sunsu", "run", tmp_path / "parent.py", PYTHONPATH=tmp_path)
    assert (done.stdout, done.stderr) == ("sunsu.engine.base.settings mine\n", "")


def test_importing_sunsu_changes_nothing_and_loads_no_heavy_library():
    done = python("-c", "import sys, sunsu.numpy, sunsu.compat; sunsu.jit; print(*sys.modules)")
    assert done.returncode == 0, done.stderr
    assert {"jax", "llvmlite", "scipy"}.isdisjoint(done.stdout.split())


def test_install_refuses_to_follow_a_real_import():
    code = "import sys, sunsu.compat; sys.modules['jax'] = sys; sunsu.compat.install()"
    assert "imported already" in python("-c", code).stderr


@pytest.mark.parametrize(
    ("name", "value", "accepted"),
    [
        ("JAX_PLATFORMS", "cuda,cpu", True),
        ("JAX_PLATFORMS", "cuda", False),
        ("JAX_AUTO_PCAST", "0", False),
        ("JAX_RANDOM_SEED_OFFSET", "3", False),
        ("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1", True),
        ("XLA_FLAGS", "--xla_cpu_enable_fast_math=false", True),
        ("XLA_FLAGS", "--xla_cpu_enable_fast_math", False),
    ],
)
def test_only_settings_that_change_results_are_refused(name, value, accepted):
    done = python("-m", "sunsu", "run", "-c", "import jax", **{name: value})
    assert (done.returncode == 0) == accepted
    assert accepted or "Sunsu" in done.stderr.splitlines()[-1]
