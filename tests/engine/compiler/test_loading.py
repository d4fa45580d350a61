"""The compiler loads only the parts that a program needs, and can find each of them."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

from sunsu.engine import compiler
from sunsu.engine.compiler.cpu import routines

PROGRAM = """
import sys
import sunsu.numpy as jnp
from sunsu.engine.base.dtypes import F32
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import ArrayType, stage

program = stage(lambda x: [(x * jnp.exp(x)).sum(1)], [ArrayType((300, 200), F32)]).program
generate(program, Target("x86_64-unknown-linux-gnu", "x86-64", frozenset()))
print(*sys.modules)
"""


def test_a_plain_program_loads_little_and_every_rule_can_be_found():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    loaded, root = done.stdout.split(), Path(compiler.__file__).parent
    assert f"{compiler.__name__}.cpu.maths.exponentials" in loaded, done.stderr
    unused = r"compiler\..*(blocks|passes.products|tiles|scatter|control|trigonometry|linalg)"
    assert not list(filter(re.compile(unused).search, loaded))

    # A rule that the table leaves out would work only after another program had loaded it.
    for path in root.rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        module = ".".join([compiler.__name__, *parts]).removesuffix(".__init__")
        for name in re.findall(r'lowers\("(\w+)"', path.read_text()) * (module not in loaded):
            assert importlib.util.resolve_name(routines._MODULES[name], routines.__name__) == module
