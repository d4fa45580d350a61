"""Static data is restored or refused, so that no leaf comes back under another name."""

import collections
import dataclasses
import enum
import pathlib

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import tree_util
from sunsu.errors import CheckpointError
from sunsu.example_libraries import optimizers

FOLDER = pathlib.Path(__file__).parent
Side = enum.Enum("Side", "LEFT RIGHT")
Names = collections.namedtuple("Names", "first second")


@dataclasses.dataclass(frozen=True)
class Label:
    text: str


class Bare:
    def __init__(self, text):
        self._text, self._identity = text, id(self)


@tree_util.register_dataclass
@dataclasses.dataclass
class Run:
    weights: object
    note: object = dataclasses.field(metadata={"static": True})


class Table(dict):
    """Its keys are static data, and its children are known only by their positions."""


class KeyedTable(dict):
    """Its keys are static data, in their own order, and also label the children."""


class OtherTable(dict):
    pass


for table in (Table, OtherTable):
    tree_util.register_pytree_node(
        table,
        lambda node: (list(node.values()), tuple(node)),
        lambda names, values, table=table: table(zip(names, values)),
    )
tree_util.register_pytree_with_keys(
    KeyedTable,
    lambda node: ([(tree_util.DictKey(name), node[name]) for name in node], tuple(node)),
    lambda names, values: KeyedTable(zip(names, values)),
)

PLAIN = [
    500, 1.0, True, None, 2**70, float("nan"), -0.0, "é", b"\0", 1j, (1, (2, 3), ()), [1, [2]],
    {"b": 1, "a": (2,)}, frozenset({4}), {5}, np.int64(7), np.float32(0.1), np.str_("s"),
]  # fmt: skip


def reloaded(folder, tree, like):
    sunsu.save(folder / "file", tree)
    return sunsu.load(folder / "file", like=like)


@pytest.mark.parametrize("note", PLAIN, ids=repr)
def test_plain_data_is_restored_with_its_type(tmp_path, note):
    loaded = reloaded(tmp_path, [Run(3, note)], [Run(0, 1)])[0]
    assert (loaded.weights, type(loaded.note), repr(loaded.note)) == (3, type(note), repr(note))


@pytest.mark.parametrize("table", [Table, KeyedTable])
def test_names_in_another_order_keep_their_leaves(tmp_path, table):
    assert reloaded(tmp_path, table(x=1, y=2, z=3), table(z=0, x=0, y=0)) == table(x=1, y=2, z=3)


@pytest.mark.parametrize(
    "names",
    [
        lambda: (Side.LEFT, Side.RIGHT),
        lambda: (Label("a"), Label("b")),
        lambda: (Bare("a"), Bare("b")),
        lambda: (Names(1, 2), Names(2, 1)),
        lambda: (np.sin, np.cos),
        lambda: (int, float),
        lambda: (np.dtype("f2"), np.dtype("f4")),
    ],
)
def test_names_that_are_not_plain_must_be_in_the_same_order(tmp_path, names):
    saved, same = Table(zip(names(), (1, 2))), Table.fromkeys(names(), 0)
    assert list(reloaded(tmp_path, saved, same).values()) == [1, 2]
    with pytest.raises(CheckpointError, match="tree is a Table with the static data"):
        reloaded(tmp_path, saved, Table.fromkeys(names()[::-1], 0))


def test_names_inside_a_static_tree_structure_must_agree(tmp_path):
    init = optimizers.sgd(0.1).init_fn
    saved = init({"a": 1.0, "b": 2.0})
    assert reloaded(tmp_path, saved, init({"a": 0.0, "b": 0.0})) == saved
    with pytest.raises(CheckpointError, match="OptimizerState"):
        reloaded(tmp_path, saved, init({"b": 0.0, "c": 0.0}))


def test_a_function_comes_from_like_and_the_data_beside_it_from_the_file(tmp_path):
    loaded = reloaded(tmp_path, Run(3, (np.sin, {"step": 9})), Run(0, (np.cos, {"step": 0})))
    assert loaded == Run(3, (np.cos, {"step": 9}))


@pytest.mark.parametrize(
    ("saved", "like"),
    [
        (Run(1, Label("a")), Run(0, Label("b"))),
        (Run(1, np.arange(2)), Run(0, np.arange(3))),
        (Run(1, None), Run(0, np.sin)),
        (Table(x=1, y=2), OtherTable(y=0, x=0)),
    ],
)
def test_what_cannot_be_restored_is_refused(tmp_path, saved, like):
    with pytest.raises(CheckpointError, match="cannot be restored"):
        reloaded(tmp_path, saved, like)


def test_plain_containers_may_stand_for_a_class_on_either_side(tmp_path):
    assert reloaded(tmp_path, Run(3, "note"), {"weights": 0}) == {"weights": 3}
    assert reloaded(tmp_path, {"weights": 3}, Run(0, "note")) == Run(3, "note")


def version_2_tree():
    """What the fixture holds. Neither may ever change."""
    notes = (*PLAIN, Side.LEFT, Label("a"), np.sin)
    return [Run(jnp.arange(2.0), notes), Table(y=1, x=2), KeyedTable(y=3, x=4)]


def test_a_version_2_file_still_loads_and_is_still_what_save_writes(tmp_path):
    fixture = FOLDER / "version_2.safetensors"
    notes = (*[0] * len(PLAIN), Side.LEFT, Label("a"), np.sin)
    like = [Run(jnp.zeros(2), notes), Table(x=0, y=0), KeyedTable(x=0, y=0)]
    assert repr(sunsu.load(fixture, like=like)) == repr(version_2_tree())
    sunsu.save(tmp_path / "file", version_2_tree())
    assert (tmp_path / "file").read_bytes() == fixture.read_bytes()


def test_a_version_1_file_of_classes_takes_its_static_data_from_like():
    like = [Run(0, "mine"), Table(x=0, y=0)]
    loaded = sunsu.load(FOLDER / "version_1_classes.safetensors", like=like)
    assert loaded == [Run(3, "mine"), Table(x=1, y=2)]
