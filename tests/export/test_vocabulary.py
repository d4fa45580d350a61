"""Every primitive survives a file or is refused by name, and stored files keep their meaning.

`python tests/export/test_vocabulary.py FILE`, with `tests` on the path, writes a file to store.
Add one when the vocabulary grows, and never replace one.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest
from engine.primitives import rows_arrays, rows_control, rows_elementwise, rows_linalg, rows_random
from engine.primitives.rows import FLOATS, Row, together

import sunsu
from sunsu import export
from sunsu.export.vocabulary import OPERATIONS, mentioned

MODULES = rows_elementwise, rows_arrays, rows_linalg, rows_random, rows_control
CALLBACKS = "pure_callback", "io_callback", "debug_callback"
EVERY_ROW = [row for module in MODULES for row in module.ROWS]
ROWS = [row for row in EVERY_ROW if row.name.split()[0] not in CALLBACKS]
ROWS.append(
    Row(
        "dynamic_update_slice",
        lambda x, y: sunsu.lax.dynamic_update_slice(x, y, [1]),
        None,
        together([(5,), (2,)]),
        FLOATS,
    )
)
STORED = sorted(Path(__file__).parent.glob("vocabulary_*.gz"))


@pytest.fixture(autouse=True)
def double_precision():
    with sunsu.enable_x64(True):
        yield


def draw(row, operands):
    generator = np.random.default_rng(0)
    return [operand.draw(row.dtypes[0], generator) for operand in operands]


def assert_same(found, expected, name=""):
    for got, wanted in zip(*map(sunsu.tree.leaves, (found, expected)), strict=True):
        assert got.type.matches(wanted.type), name
        if got.type.kind in "fc":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(got.buffer, wanted.buffer, name)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_loaded_primitive_gives_the_same_values(row):
    args = draw(row, row.operands[-1])
    has_vjp = row.wrt is None and rows_control.ONLY_MODE.get(row.name) != "forward"
    blob = export.export(sunsu.jit(row.function))(*args).serialize(vjp_order=int(has_vjp))
    with sunsu.disable_jit():
        assert_same(export.deserialize(blob).call(*args), row.function(*args))


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_is_refused(name):
    row = next(row for row in EVERY_ROW if row.name == name)
    with pytest.raises(NotImplementedError, match=f"'{name}' cannot be exported"):
        export.export(sunsu.jit(row.function))(*draw(row, row.operands[-1]))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_stored_file_gives_the_values_of_its_day(path):
    with sunsu.disable_jit():
        results = export.deserialize(gzip.decompress(path.read_bytes())).call()
    for name, (found, recorded) in results.items():
        assert_same(found, recorded, name)


def test_the_stored_files_use_every_word():
    loaded = [export.deserialize(gzip.decompress(path.read_bytes())) for path in STORED]
    assert mentioned([each._graph for each in loaded], "primitive") == OPERATIONS.keys()


def file_to_store():
    """A function without arguments, which gives each row's results beside those of today."""

    def size(operands):
        sizes = [np.prod(each.shape) for each in operands]
        return not all(sizes) or max(sizes, default=0) < 2, sum(sizes)

    calls = [(row, draw(row, min(row.operands, key=size))) for row in ROWS]
    recorded = [row.function(*args) for row, args in calls]

    def every_row():
        return {
            f"{position} {row.name}": (row.function(*args), recorded[position])
            for position, (row, args) in enumerate(calls)
        }

    return gzip.compress(export.export(sunsu.jit(every_row))().serialize(), mtime=0)


if __name__ == "__main__":
    with sunsu.enable_x64(True):
        Path(sys.argv[1]).write_bytes(file_to_store())
