"""Pytrees flatten, print and compare as JAX's do."""

import collections
import dataclasses
import functools
import operator
import pickle
import time

import jax
import numpy as np
import pytest
import scipy.stats

from sunsu import jit, tree, tree_util

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Layer:
    weight: object
    name: str = tree.static(default="layer")


@dataclasses.dataclass
class Pair:
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str


for library in (tree_util, jax.tree_util):
    library.register_dataclass(Layer)
    library.register_static(Mode)
    library.register_pytree_node(
        Pair, lambda pair: ((pair.first, pair.second), None), lambda _, both: Pair(*both)
    )


def reordered():
    mapping = collections.OrderedDict(a=1, b=2, c=3)
    mapping.move_to_end("a")
    mapping.move_to_end("c", last=False)
    return mapping


TREES = [
    reordered(),
    [time.gmtime(0)],
    scipy.stats.spearmanr([1.0, 2.0, 3.0], [1.0, 3.0, 2.0]),
    1,
    None,
    (1,),
    [None, {}, ()],
    {"b": 1, "a": {"z": 2, "y": [3, None]}},
    Point(1, (2, 3)),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, b=1, a=2),
    [collections.deque([1, 2])],
    Layer({"w": 1}, "first"),
    Pair(1, [2, Mode("train")]),
]


@pytest.mark.parametrize("value", TREES, ids=str)
def test_agrees_with_jax(value):
    def observe(util):
        leaves, structure = util.tree_flatten(value)
        pairs, same = util.tree_flatten_with_path(value)
        assert same == structure and hash(same) == hash(structure)
        rebuilt = structure.unflatten(leaves)
        paths = [(repr(path), util.keystr(path, simple=True)) for path, _ in pairs]
        children = list(map(str, structure.children()))
        return leaves, str(structure), repr(rebuilt), paths, structure.node_data(), children

    assert observe(tree_util) == observe(jax.tree_util)


@pytest.mark.parametrize("value", TREES, ids=str)
def test_a_structure_can_be_taken_apart_and_rebuilt(value):
    structure = tree.structure(value)
    rebuilt = tree_util.PyTreeDef.from_node_data_and_children(
        tree_util.default_registry, structure.node_data(), structure.children()
    )
    assert rebuilt == structure and hash(rebuilt) == hash(structure)


def test_structures_pickle_and_ignore_insertion_order():
    one, other = tree.structure({"b": 1, "a": [2]}), tree.structure({"a": [0], "b": 0})
    assert pickle.loads(pickle.dumps(one)) == other and hash(one) == hash(other)
    assert list(pickle.loads(pickle.dumps(one)).unflatten([1, 2])) == ["a", "b"]
    assert tree.structure(Layer(1, "a")) != tree.structure(Layer(1, "b"))


OPERATIONS = [
    lambda t: t.map(lambda a, b: (a, b), {"b": 1, "a": 2}, {"a": [3], "b": None}),
    lambda t: t.map(lambda x: x is None, [None, 1], is_leaf=lambda x: x is None),
    lambda t: t.reduce(operator.sub, [1, (2, 3)], 10),
    lambda t: t.reduce_associative(lambda a, b: (a, b), [1, 2, 3, 4, 5]),
    lambda t: t.transpose(t.structure([0, 0]), None, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
    lambda t: t.broadcast((1, 2), ({"a": 0, "b": 0}, [0, None])),
    lambda t: t.map_with_path(
        lambda path, x: (len(path), x),
        [[1, [2]], 3],
        is_leaf=lambda path, _: len(path) == 2,
        is_leaf_takes_path=True,
    ),
    lambda t: t.structure([1, (2, 3)]).from_iterable_tree((4, [5, 6])),
    lambda t: str(t.structure([1, 2]).compose(t.structure({"a": 1}))),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations_agree_with_jax(operation):
    assert repr(operation(tree)) == repr(operation(jax.tree))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": (1, 2)}, r"at \['a'\], expected a value of type list but found .* tuple"),
        ({"a": [1]}, "2 children but found 1"),
        ({"b": [1, 2]}, r"keys \['a'\] but found \['b'\]"),
    ],
)
def test_a_mismatch_names_the_place(other, message):
    with pytest.raises(ValueError, match=message):
        tree.map(operator.add, {"a": [1, 2]}, other)


def test_partial_exposes_only_its_own_arguments():
    function = tree_util.Partial(functools.partial(pow, 2), 3)
    assert tree.leaves(function) == [3]
    assert tree.map(lambda x: x + 1, function)() == 16
    assert tree.structure(tree.map(abs, function)) == tree.structure(function)


@pytest.mark.parametrize("flatten", [tree.flatten, tree.flatten_with_path])
def test_cycles_and_deep_nests_raise(flatten):
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(100_000):
        deep = [deep]
    for value in (cycle, deep):
        with pytest.raises(RecursionError, match="contains itself"):
            flatten(value)


def test_bad_registrations():
    with pytest.raises(ValueError, match="Duplicate"):
        tree_util.register_static(Mode)
    with pytest.raises(ValueError, match=r"Missing: \['b'\]"):
        tree_util.register_dataclass(dataclasses.make_dataclass("Both", "ab"), ["a"], [])


@pytest.mark.parametrize("leaves", [[], [1], [1, 2, 3]])
def test_unflatten_counts_its_leaves(leaves):
    with pytest.raises(ValueError, match="leaves"):
        tree.unflatten(tree.structure({"b": 0, "a": 0}), leaves)


def test_a_registered_subclass_of_deque_is_a_container():
    class Queue(collections.deque):
        pass

    tree_util.register_pytree_node(Queue, lambda node: (node, None), lambda _, items: Queue(items))
    plain = collections.deque([3])
    assert tree.leaves([Queue([1, 2]), plain]) == [1, 2, plain]
    assert tree.leaves([Queue([1, 2]), plain], is_leaf=callable) == [1, 2, plain]


def test_every_call_of_a_jitted_function_keeps_values_with_their_keys():
    doubled = jit(lambda mapping: tree.map(lambda x: 2 * x, mapping))
    for _ in range(5):
        assert list(doubled(reordered()).items()) == [("c", 6), ("b", 4), ("a", 2)]


def test_mappings_match_by_key_and_keys_may_have_mixed_types():
    pairs = tree.map(lambda *pair: pair, {"a": 1, "b": 2, "c": 3}, reordered())
    assert pairs == {"a": (1, 1), "b": (2, 2), "c": (3, 3)}
    assert tree.leaves({"b": 1, 2: 2, "a": 3, 1: 4}) == [4, 2, 3, 1]


@pytest.mark.parametrize("flatten", [tree.flatten, tree.flatten_with_path])
@pytest.mark.parametrize("answer", [[[1], None], (1, None), ([1],), None])
def test_a_malformed_flatten_rule_is_named(flatten, answer):
    kind = type("Malformed", (), {})
    tree_util.register_pytree_node(kind, lambda node: answer, lambda *_: None)
    with pytest.raises(ValueError, match="flattens a Malformed"):
        flatten([kind()])


def test_an_array_as_static_data_is_named():
    one, other = (tree.structure(Layer(0, np.arange(2))) for _ in range(2))
    with pytest.raises(ValueError, match="an array must be a child"):
        operator.eq(one, other)


def test_one_level_of_a_named_tuple_is_a_list_as_in_jax():
    assert tree_util.flatten_one_level(Point(1, [2])) == jax.tree_util.flatten_one_level(
        Point(1, [2])
    )


def test_a_class_that_was_a_leaf_becomes_a_container_when_it_is_registered():
    class Box:
        def __init__(self, content):
            self.content = content

    box = Box(1)
    assert tree_util.tree_leaves({"a": box}) == tree_util.tree_flatten([box])[0] == [box]
    tree_util.register_dataclass(Box, ["content"], [])
    assert tree_util.tree_leaves({"a": box}) == tree_util.tree_flatten([box])[0] == [1]
