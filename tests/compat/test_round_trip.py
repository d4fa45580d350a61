"""Every primitive of ours goes up to JAX's vocabulary and down again, and gives the same values."""

import jax
import numpy as np
import pytest
from engine.primitives import rows_devices
from engine.primitives.test_table import ROWS, assert_close, draw, results

import sunsu
from sunsu.compat.dialect import core, traces
from sunsu.engine.base import settings
from sunsu.lax.primitives.vocabulary import BUILT_IN

each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


@pytest.fixture(autouse=True)
def as_the_table_runs():
    with sunsu.enable_x64(True), settings.override("jax_num_cpu_devices", rows_devices.DEVICES):
        yield


class Passing(traces.Trace):
    """Hands every primitive on, as JAX's."""

    def process_primitive(self, primitive, tracers, params):
        return primitive.bind(*tracers, **params)

    def process_custom_jvp_call(self, primitive, fun, jvp, tracers, *, symbolic_zeros):
        return primitive.bind(*tracers, subfuns=(fun, jvp), symbolic_zeros=symbolic_zeros)


def round_trips(row, dtype):
    for args in draw(row, dtype):
        expected = results(row.function, *args)
        closed = sunsu.make_jaxpr(row.function)(*args)
        core.check_jaxpr(closed)  # Which reads the equations, so they are what runs from now on.
        with traces.set_current_trace(Passing()):
            passed = results(row.function, *args)
        for found in (core.jaxpr_as_fun(closed)(*args), passed):
            assert [x.dtype for x in found] == [x.dtype for x in expected]
            assert_close(found, expected, row.slack)


@each_row
def test_up_and_down(row):
    round_trips(row, row.dtypes[0])


@pytest.mark.exhaustive
@each_row
def test_up_and_down_in_the_other_dtypes(row):
    for dtype in row.dtypes[1:]:
        round_trips(row, dtype)


def for_jax(value):
    """A parameter, with JAX's own class in place of ours."""
    theirs = getattr(jax.lax, type(value).__name__, None)
    if theirs is None or type(value) in (complex, bool):
        return value
    return theirs(*value) if isinstance(value, tuple) else theirs[value.name]


# What the installed JAX, which may be older than the one that is followed, has in another form.
NOT_IN_THE_ORACLE = {"top_k": ["is_stable"]}


@each_row
def test_jax_gives_our_equations_the_same_types(row):
    """The operands and the parameters that are shown are ones that JAX's own primitive takes."""
    for args in draw(row, row.dtypes[0]):
        for equation in sunsu.make_jaxpr(row.function)(*args).eqns:
            name = f"{equation.primitive.name.replace('-', '_')}_p"
            theirs = getattr(jax.lax, name, None)
            atoms = [*equation.invars, *equation.outvars]
            if (
                theirs is None
                or BUILT_IN.get(name) is not equation.primitive
                or any(atom.type.kind in "k0" for atom in atoms)
                or list(core.jaxprs_in_params(equation.params))
                or name == "sharding_constraint_p"
            ):
                continue
            params = {key: for_jax(value) for key, value in equation.params.items()}
            for key in NOT_IN_THE_ORACLE.get(theirs.name, ()):
                del params[key]
            with jax.enable_x64(True):
                types = [jax.core.ShapedArray(x.shape, x.dtype) for x in equation.invars]
                found = jax.tree.leaves(theirs.abstract_eval(*types, **params)[0])
            expected = [(x.shape, np.dtype(x.dtype)) for x in equation.outvars]
            assert [(x.shape, x.dtype) for x in found] == expected
