"""Two ways to run a traced function, so that a fault is known to be a rule's or the compiler's."""

import pytest

import sunsu
from sunsu.engine.core import prune
from sunsu.engine.transforms.functions import flatten_arguments, stage_function


def interpreted(function):
    """Stage and prune `function` as jit would, then run its program on NumPy."""

    def run(*args):
        arrays, tree = flatten_arguments(function, args, {}, "test")
        traced = stage_function(function, tree, [x.type for x in arrays], "test")
        program, _ = prune(traced.program, (True,) * len(traced.program.outputs))
        program.verify()
        with sunsu.disable_jit():
            return traced.out_tree.unflatten(program(*traced.captured, *arrays))

    return run


@pytest.fixture(params=["interpreted", "compiled"])
def run(request):
    return interpreted if request.param == "interpreted" else sunsu.jit


@pytest.fixture
def x64():
    with sunsu.enable_x64(True):
        yield
