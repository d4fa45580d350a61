"""`save` and `load`: round trips, other tools' files, damage, mismatches and atomicity."""

import collections
import dataclasses
import enum
import hashlib
import json
import os
import pathlib
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import PRELUDE, output_of, python

import sunsu
import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base import dtypes
from sunsu.errors import CheckpointError

FIXTURE = pathlib.Path(__file__).with_name("version_1.safetensors")
NUMERIC = [dtype for dtype, kind in dtypes.KINDS.items() if kind not in "k0"]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED GREEN")


@sunsu.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


def version_1_tree():
    """What the fixture holds. Neither may ever change."""
    return {
        "params": [{"w": jnp.arange(6.0).reshape(2, 3), "b": jnp.array([1, -2], jnp.bfloat16)}],
        "keys": (random.split(random.key(7)), random.key(1, impl="philox4x32")),
        "complex": jnp.array([1 + 2j]),
        "weak": jnp.asarray(0.5),
        "numbers": [True, -3, 2**80, 0.1, 1j, "naïve"],
        "numpy": (np.arange(3), np.float16(2)),
        "empty": [None, {}, [], (), jnp.zeros((0, 2), int), np.zeros(2, dtypes.float0)],
        "odd": {"a.b": 1, "a": {"b": 2}, "c": {(1, b"x"): 3}, "d": {4: 5}},
    }


def fingerprint(tree):
    def of(leaf):
        if isinstance(leaf, sunsu.Array):
            return leaf.type, leaf.buffer.tobytes()
        if isinstance(leaf, np.ndarray | np.generic):
            return type(leaf), leaf.dtype, leaf.shape, leaf.tobytes()
        return type(leaf), repr(leaf)

    leaves, structure = sunsu.tree.flatten(tree)
    return structure, list(map(of, leaves))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints") / "state.safetensors"


def assert_round_trip(path, tree):
    sunsu.save(path, tree)
    assert fingerprint(sunsu.load(path)) == fingerprint(tree)
    assert fingerprint(sunsu.load(path, like=tree)) == fingerprint(tree)


def test_a_version_1_file_still_loads_and_is_still_what_save_writes(path):
    assert fingerprint(sunsu.load(FIXTURE)) == fingerprint(version_1_tree())
    assert_round_trip(path, version_1_tree())
    assert path.read_bytes() == FIXTURE.read_bytes()


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype_keeps_its_bits(path, dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 6 * dtype.itemsize)
    values = raw.astype(np.uint8).view(dtype).reshape(2, 3)
    with sunsu.enable_x64(True):
        host = [values, values.T, values[:, ::2], values[:0], values[0, 0], values[0, 0, ...]]
        assert_round_trip(path, [host, list(map(jnp.asarray, host))])


@pytest.mark.parametrize("tree", [None, {}, (), 3, -0.0, float("nan"), -(2**63) - 1, "", [[[]]]])
def test_a_bare_value(path, tree):
    assert_round_trip(path, tree)


names = st.text(st.characters() | st.sampled_from("./#\0\ud800"), max_size=3)
names |= st.sampled_from(["__metadata__", "leaf", "0", "0#2", "0.0"])
keys = names | st.integers(0, 2) | st.none() | st.binary(max_size=2) | st.tuples(names, names)
trees = st.recursive(
    st.none() | st.integers() | st.floats() | st.booleans() | names,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=12,
)


@seeded
@given(trees)
def test_any_keys_stay_distinct(path, tree):
    assert_round_trip(path, tree)


def test_classes_come_from_like_and_are_plain_without_it(path):
    odd = {Colour.RED: 1, "Colour.RED": 2, frozenset("ab"): 3}
    tree = [Layer(jnp.ones(2), "a"), Pair(1, None), collections.OrderedDict(z=1, a=2), odd]
    sunsu.save(path, tree)
    assert fingerprint(sunsu.load(path, like=tree)) == fingerprint(tree)
    plain = [{"weight": jnp.ones(2)}, {"first": 1, "second": None}, {"z": 1, "a": 2}]
    plain.append({"Colour.RED#2": 1, "Colour.RED": 2, "{'a', 'b'}": 3})
    assert fingerprint(sunsu.load(path)) == fingerprint(plain)
    tree[2] = collections.OrderedDict(a=0, z=0)
    assert list(sunsu.load(path, like=tree)[2].items()) == [("a", 2), ("z", 1)]


def test_like_may_be_abstract_or_hold_python_numbers(path):
    tree = {"key": random.key(0), "step": jnp.int32(5), "w": jnp.ones(3)}
    sunsu.save(path, tree)
    for like in (sunsu.eval_shape(lambda: tree), tree | {"step": 0}):
        assert fingerprint(sunsu.load(path, like=like)) == fingerprint(tree)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"a": [np.ones(3, "f4")], "b": None}, r"\['a'\]\[0\] is float32\[3\] .* float32\[2\]"),
        ({"a": [np.ones(2, "i4")], "b": None}, r"\['a'\]\[0\] is int32\[2\]"),
        ({"a": [1.0], "b": None}, r"\['a'\]\[0\] is a Python float"),
        ({"a": [np.ones(2, "f4")], "b": 1}, r"\['b'\] is a Python int in `like`, and None"),
        ({"a": [np.ones(2, "f4")]}, r"\['b'\] is missing from `like`"),
        ({"a": {"0": np.ones(2, "f4")}, "b": None}, r"\['a'\]\['0'\] .* missing from the file"),
    ],
)
def test_a_mismatch_names_the_file_and_the_leaf(path, like, message):
    sunsu.save(path, {"a": [jnp.ones(2)], "b": None})
    with pytest.raises(CheckpointError, match=f"(?s){path.name}.*{message}"):
        sunsu.load(path, like=like)


def test_wide_arrays_are_never_narrowed(path):
    with sunsu.enable_x64(True):
        sunsu.save(path, {"w": jnp.ones(2)})
    with pytest.raises(CheckpointError, match=r"\['w'\] is float64\[2\].*jax_enable_x64"):
        sunsu.load(path)


def test_what_cannot_be_saved_is_named_and_spoils_nothing(path):
    sunsu.save(path, 1)
    deleted, cycle = jnp.ones(2), []
    deleted.delete()
    cycle.append(cycle)
    for leaf in (print, np.array([None]), np.ma.ones(2), deleted):
        with pytest.raises((TypeError, RuntimeError), match=r"tree\['bad'\]"):
            sunsu.save(path, {"bad": leaf})
    with pytest.raises(TypeError, match="is traced"):
        sunsu.jit(lambda x: sunsu.save(path, [x]))(1)
    with pytest.raises(RecursionError, match="contains itself"):
        sunsu.save(path, cycle)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        sunsu.save(path.parent / "nowhere" / "file", 2)
    assert sunsu.load(path) == 1


def test_other_tools_read_ours_and_we_read_theirs(path):
    sunsu.save(path, {"layers": [{"w": jnp.ones(2)}]})
    assert safetensors.numpy.load_file(path)["layers.0.w"].tolist() == [1, 1]
    theirs = {"a.w": np.ones((2, 1), dtypes.BF16), "count": np.array(2**40)}
    safetensors.numpy.save_file(theirs, path, metadata={"format": "pt"})
    ours = {"a.w": jnp.asarray(theirs["a.w"]), "count": theirs["count"]}
    assert fingerprint(sunsu.load(path)) == fingerprint(ours)
    nested = {"a": {"w": ours["a.w"]}, "count": ours["count"]}
    assert fingerprint(sunsu.load(path, like=nested)) == fingerprint(nested)


def rewritten(change):
    """The fixture with a changed header."""
    data = FIXTURE.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    change(header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def with_metadata(**fields):
    changes = {f"sunsu.{name}": value for name, value in fields.items()}
    return rewritten(lambda header: header["__metadata__"].update(changes))


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:100], "truncated, inside its header"),
        (lambda data: data[:-1], "truncated at the leaf 'numbers.5'"),
        (lambda data: data[:-1] + b"?", r"tree\['numbers'\]\[5\] has been altered"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: b"step,loss\n1,0.5\n", "no safetensors file"),
        (lambda data: with_metadata(version="3"), "newer Sunsu"),
        (lambda data: with_metadata(tree="[]"), "fails its checksum"),
        (lambda data: rewritten(lambda h: h["weak"].update(dtype="I32")), r"\['weak'\] has been"),
        (lambda data: rewritten(lambda h: h.update(x=h.pop("weak"))), r"\['weak'\] is missing"),
        (lambda data: rewritten(lambda h: h["numbers.5"].update(dtype="F8_E8M0")), "Sunsu lacks"),
    ],
)
def test_damage_is_named(path, damaged, message):
    path.write_bytes(damaged(FIXTURE.read_bytes()))
    with pytest.raises(CheckpointError, match=f"{path.name}: .*{message}"):
        sunsu.load(path)


edits = st.tuples(st.floats(0, 1), st.integers(0, 2), st.binary(max_size=2))


@settings(seeded, max_examples=400)
@given(st.lists(edits, min_size=1, max_size=2), st.randoms(use_true_random=True))
def test_a_mutated_file_is_refused_or_gives_the_same_tree(path, changes, generator):
    data = bytearray(FIXTURE.read_bytes())
    for fraction, removed, inserted in changes:
        start = int(fraction * generator.randrange(len(data)))
        start = generator.choice([start, len(data) - 1 - start])
        data[start : start + generator.choice([removed, len(inserted)])] = inserted
    path.write_bytes(data)
    try:
        tree = sunsu.load(path)
    except CheckpointError as error:
        assert str(path) in str(error)
    else:
        assert fingerprint(tree) == fingerprint(version_1_tree())


junk = st.sampled_from([None, -1, 2**70, 1.5, "list", "dict", "text", "numpy", [], [[{}]], [2], {}])
fields = st.sampled_from(["kind", "keys", "length", "dtype", "shape", "tensor"])


@settings(seeded, max_examples=250)
@given(st.integers(0, 1000), fields, junk)
def test_a_mutated_outline_with_a_right_checksum_raises_no_other_error(path, number, field, value):
    with safetensors.safe_open(FIXTURE, "numpy") as file:
        records = json.loads(file.metadata()["sunsu.tree"])
    records[number % len(records)][field] = value
    text = json.dumps(records)
    path.write_bytes(with_metadata(tree=text, sha256=hashlib.sha256(text.encode()).hexdigest()))
    try:
        assert sunsu.tree.leaves(sunsu.load(path))
    except CheckpointError as error:
        assert str(path) in str(error)


@pytest.mark.skipif(sys.platform == "win32", reason="uses resource limits")
def test_a_full_disk_or_a_kill_leaves_the_earlier_file_whole(tmp_path):
    path = tmp_path / "state"
    sunsu.save(path, [1])
    limited = "import resource, signal; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))\n"
    saving = f"sunsu.save({str(path)!r}, [jnp.ones(10**6)])"
    assert "File too large" in output_of(f"{limited}try: {saving}\nexcept OSError as e: print(e)")
    assert (sunsu.load(path), os.listdir(tmp_path)) == ([1], ["state"])
    killed = "signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))\n"
    assert python("-c", PRELUDE + limited + killed + saving).returncode == -9
    assert sunsu.load(path) == [1]
    (partial,) = set(tmp_path.iterdir()) - {path}
    os.utime(partial, (0, 0))
    sunsu.save(path, [2])
    assert os.listdir(tmp_path) == ["state"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses links and modes")
def test_a_link_and_a_mode_are_kept_and_readers_see_whole_files(tmp_path):
    path, link = tmp_path / "state", tmp_path / "latest"
    sunsu.save(path, np.zeros(1))
    path.chmod(0o640)
    link.symlink_to(path)

    def write():
        for size in range(1, 40):
            sunsu.save(link, np.full(1000 * size, size))

    writers = [threading.Thread(target=write) for _ in range(2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert len(set(sunsu.load(path))) == 1
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
