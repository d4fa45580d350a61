"""What `sunsu run` spares the collector, and that a program cannot tell."""

import textwrap

import pytest
from processes import python

# Each leaves something that acts only when the interpreter frees it, in a cycle or in a library.
ENDINGS = {
    "a file": "out = open('out', 'w'); out.write('kept')",
    "a file that a library holds": "import json; json.out = open('out', 'w'); json.out.write('x')",
    "a file older than an import": "out = open('out', 'w'); out.write('kept'); import decimal",
    "a second standard output": "out = open(1, 'w', closefd=False); out.write('kept')",
    "a detached stream": "import io, sys; out = io.TextIOWrapper(sys.stdout.detach())\n"
    "sys.stdout = out; print('kept')",
    "a finaliser": """
        class Saver:
            def __del__(self): print(WORD)
        class Heir(Saver): pass
        saver, WORD = Heir(), 'kept'
        saver.itself = saver
    """,
    "a frozen finaliser": """
        import gc, sys
        class Saver:
            def __del__(self, print=print): print('kept')
        saver, sys.program = Saver(), sys.modules[__name__]
        gc.freeze()
    """,
    "a library's finaliser": """
        import sys, json
        json.Saver = type('Saver', (), {'__module__': 'json', '__del__': lambda _: print('once')})
        json.saver = json.Saver()
    """,
    "a generator": """
        def steps():
            try: yield
            finally: print('kept')
        running = steps(); next(running)
    """,
    "an exit handler": "import atexit; atexit.register(lambda: print(__import__('json').__name__))",
    "a stream that imports": """
        import sys, json
        class Tee:
            def write(self, text): pass
            def flush(self): assert __import__('json') is json
        sys.stdout = Tee()
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_as_under_python(tmp_path, ending):
    code, outcomes = f"def cycle(): pass\n{textwrap.dedent(ENDINGS[ending])}", []
    for launcher in ((), ("-m", "sunsu", "run")):
        (tmp_path / "out").write_bytes(b"")
        done = python(*launcher, "-c", code, cwd=tmp_path, PYTHONUNBUFFERED="")
        outcomes.append(
            (done.returncode, done.stdout, done.stderr, (tmp_path / "out").read_bytes())
        )
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    ("statement", "is_freed"),
    [
        ("os.open(os.devnull, os.O_RDONLY); jax.jit(abs)(1.0)", False),
        ("os.open(os.devnull, os.O_WRONLY)", True),
        ("function = type('nb_func', (), {'__module__': 'nanobind'})()", True),
    ],
)
def test_modules_are_freed_only_if_that_could_be_noticed(statement, is_freed):
    code = f"import os, jax.numpy; {statement}"
    done = python("-v", "-m", "sunsu", "run", "-c", code)
    assert done.returncode == 0
    assert ("removing sunsu.numpy" in done.stderr) == is_freed


def test_imports_are_hardly_scanned():
    code = "import gc, numpy; print(sum(each['collections'] for each in gc.get_stats()))"
    ours, theirs = python("-m", "sunsu", "run", "-c", code), python("-c", code)
    assert int(ours.stdout) < int(theirs.stdout)


def test_the_collector_stays_the_users():
    code = """
        import gc, weakref
        class Cycle:
            def __init__(self): self.itself = self
        settings = gc.get_threshold(), gc.isenabled()
        import numpy
        assert settings == (gc.get_threshold(), gc.isenabled())
        cycles = []
        for _ in range(5000):
            cycles.append(weakref.ref(Cycle()))
            try: import absent
            except ImportError: pass
        assert cycles[1]() is None
        gc.freeze()
        import decimal
        assert gc.get_freeze_count() > 10_000
    """
    done = python("-m", "sunsu", "run", "-c", textwrap.dedent(code))
    assert done.returncode == 0, done.stderr
