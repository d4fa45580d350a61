"""Pickles of arrays, keys and optimizer states open in later releases."""

import collections
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import optim, random, tree
from sunsu.example_libraries import optimizers

STORED = Path(__file__).with_name("release_0.1.pickle")


def contents():
    """What the stored file was made of."""
    params = {"w": jnp.arange(6.0).reshape(2, 3), "b": [jnp.ones(2, jnp.bfloat16), None]}
    chained = optim.chain(optim.clip_by_global_norm(1.0), optim.rmsprop(0.1))
    rules = {
        "adamw": optim.adamw(0.1),
        "sgd": optim.sgd(optim.linear_schedule(0.1, 0.0, 5), 0.9),
        "steps": optim.MultiSteps(chained, 2),
        "injected": optim.inject_hyperparams(optim.adam)(0.1),
    }
    init, update, _ = optimizers.adam(0.1)
    nested = collections.OrderedDict(
        z=params["w"],
        a=sunsu.tree_util.Partial(max, jnp.ones(2)),
        d=collections.defaultdict(list, k=(jnp.ones(1), None)),
    )
    return {
        "params": params,
        "weak": jnp.asarray(2.5),
        "complex": jnp.array([1 + 2j]),
        "key": random.split(random.key(7)),
        "philox": random.key(7, impl="philox4x32"),
        "raw": random.PRNGKey(7),
        "states": {k: v.update(params, v.init(params), params)[1] for k, v in rules.items()},
        "packed": update(0, nested, init(nested)),
        "path": tree.leaves_with_path(params)[0][0],
    }


def described(leaf):
    values = random.key_data(leaf) if leaf.type.kind == "k" else leaf
    return str(leaf.dtype), leaf.shape, leaf.weak_type, values.tobytes()


def test_a_pickle_of_the_first_release_opens():
    found, wanted = pickle.loads(STORED.read_bytes()), contents()
    assert found.pop("path") == wanted.pop("path")
    # That release also stored what `described` gave for each leaf.
    descriptions = found.pop("described")
    assert list(map(described, tree.leaves(found))) == descriptions
    assert tree.structure(found) == tree.structure(wanted)


def test_training_goes_on_from_its_states():
    found = pickle.loads(STORED.read_bytes())
    params, rule = found["params"], optim.adamw(0.1)
    states = found["states"]["adamw"], contents()["states"]["adamw"]
    old, new = (rule.update(params, state, params)[0]["w"] for state in states)
    np.testing.assert_allclose(old, new, rtol=1e-6)
    assert optimizers.adam(0.1)[2](found["packed"])["z"].shape == (2, 3)


def test_it_opens_in_a_process_that_has_imported_nothing():
    code = f"import pickle; print(pickle.load(open({str(STORED)!r}, 'rb'))['raw'])"
    assert output_of(code).strip() == "[0 7]"


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_new_pickles_name_nothing_of_the_engine(protocol):
    value = contents()
    data = pickle.dumps(value, protocol)
    assert not [text for _, text, _ in pickletools.genops(data) if "sunsu.engine" in str(text)]
    found = pickle.loads(data)
    assert found.pop("path") == value.pop("path")
    assert tree.structure(found) == tree.structure(value)
    assert list(map(described, tree.leaves(found))) == list(map(described, tree.leaves(value)))


def test_an_array_does_not_share_an_out_of_band_buffer():
    sent = []
    message = pickle.dumps(jnp.array([3, 5]), protocol=5, buffer_callback=sent.append)
    (received,) = (bytearray(each.raw()) for each in sent)
    array = pickle.loads(message, buffers=[received])
    received[:] = bytes(len(received))
    assert array.tolist() == [3, 5]
