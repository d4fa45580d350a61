"""The rows for products with a sparse matrix. References are plain loops."""

import numpy as np
from engine.primitives.rows import Operand, Row

from sunsu.experimental.sparse.primitives import sampled_product, sparse_product

HEIGHT, LENGTH, COUNT = 4, 5, 11
DTYPES = "float32", "float64", "complex128", "int32"


def elements(rows, columns, pointers):
    """The number, the row and the column of each element that is not padding."""
    coordinates = {"rows": rows, "columns": columns}
    numbers = range(COUNT)
    if pointers:
        starts = coordinates[pointers]
        numbers = range(starts[0], starts[-1])
        coordinates[pointers] = np.searchsorted(starts, np.arange(COUNT), "right") - 1
    for number in numbers:
        row, column = (each[number] for each in coordinates.values())
        if -HEIGHT <= row < HEIGHT and -LENGTH <= column < LENGTH:
            yield number, row, column


def indices(pointers):
    return [
        Operand((size + 1,), 0, COUNT, "int32", np.sort)
        if pointers == role
        else Operand((COUNT,), -size - 1, size, "int32")
        for role, size in (("rows", HEIGHT), ("columns", LENGTH))
    ]


def product(pointers):
    def reference(data, rows, columns, x):
        result = np.zeros((HEIGHT, x.shape[1]), x.dtype)
        for number, row, column in elements(rows, columns, pointers):
            result[row] += data[number] * x[column]
        return result

    return Row(
        f"sparse_product {pointers}",
        lambda *operands: sparse_product(*operands, size=HEIGHT, pointers=pointers),
        reference,
        [[Operand((COUNT,)), *indices(pointers), Operand((LENGTH, 3))]],
        DTYPES,
        slack=16,
    )


def sampled(pointers):
    def reference(left, right, rows, columns):
        result = np.zeros(COUNT, left.dtype)
        for number, row, column in elements(rows, columns, pointers):
            result[number] = left[row] @ right[column]
        return result

    return Row(
        f"sampled_product {pointers}",
        lambda *operands: sampled_product(*operands, is_compressed=bool(pointers)),
        reference,
        [[Operand((HEIGHT, 3)), Operand((LENGTH, 3)), *indices(pointers)]],
        DTYPES,
        slack=16,
    )


ROWS = [*map(product, (None, "rows", "columns")), *map(sampled, (None, "rows"))]
