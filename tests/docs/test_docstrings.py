"""What `help` shows for the functions that people look up has an example, and the example holds."""

import doctest
import inspect
import operator

import pytest

import sunsu

NAMES = """
    jit grad value_and_grad vjp jvp linearize linear_transpose jacfwd jacrev hessian vmap pmap
    shard_map checkpoint custom_jvp custom_vjp eval_shape
    lax.scan lax.while_loop lax.fori_loop lax.map lax.cond lax.switch lax.associative_scan
    random.key random.PRNGKey random.split random.fold_in random.clone
    guards.mode save load explain progress
"""


@pytest.mark.filterwarnings("error::sunsu.PurityWarning")
@pytest.mark.parametrize("name", NAMES.split())
def test_the_example_prints_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(operator.attrgetter(name)(sunsu))
    names = {"sunsu": sunsu, "jnp": sunsu.numpy, "lax": sunsu.lax, "random": sunsu.random}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)
