"""Read a dense users × items matrix from text or .npy."""

import io
import tokenize
from functools import lru_cache

import numpy as np

from testbed.arrays import Array
from testbed.data.files import InputFile
from testbed.data.layout import is_number
from testbed.data.tables import Table, read_table
from testbed.errors import InputError

NOT_A_PROBABILITY = "is not a probability. Every cell must lie between 0 and 1."


def read_npy(file: InputFile) -> Array:
    try:
        matrix = np.lib.format.read_array(io.BytesIO(file.read_bytes()), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError):
        raise InputError(f"{file} is not a .npy file of numbers. Write it with numpy.save.") from None
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise InputError(f"{file} holds {matrix.dtype} of shape {matrix.shape}. Save numbers as users × items.")
    _require(file, matrix, np.isfinite(matrix), "is not a number. Correct it.")
    return matrix.astype(float)


@lru_cache(maxsize=4)
def read_probabilities(file: InputFile) -> Array:
    """A matrix of probabilities. Text that names its rows or columns is skipped."""
    if file.suffix == ".npy":
        matrix = read_npy(file)
        _require(file, matrix, (matrix >= 0) & (matrix <= 1), NOT_A_PROBABILITY)
    else:
        matrix = _from_table(read_table(file))
    matrix.flags.writeable = False
    return matrix


def require_shape(file: InputFile, matrix: Array, shape: tuple[int, ...], other: str) -> None:
    if matrix.shape != shape:
        raise InputError(
            f"{file} is {matrix.shape[0]} × {matrix.shape[1]}, but {other} is {shape[0]} × {shape[1]}. "
            "Give both a row per user and a column per item."
        )


def _require(file: InputFile, matrix: Array, good: Array, problem: str) -> None:
    if not good.all():
        row, column = np.argwhere(~good)[0]
        raise InputError(f"{file}, row {row + 1}, column {column + 1}: {matrix[row, column]} {problem}")


def _is_name(cell: str) -> bool:
    missing = cell.lower().lstrip("+-#") in ("", "nan", "na", "n/a", "null", "none", "inf")
    return not missing and not is_number(cell.rstrip("% "))


def _from_table(table: Table) -> Array:
    first = table.row(0)
    if table.header is None and len(table) > 1:
        numbered = [str(index) for index in range(len(first))]
        if first == numbered == ["0", "1"]:
            raise table.error(0, 0, "'0,1' may be column numbers or data. Remove the row, or write 0.0 and 1.0.")
        # pandas writes 0, 1, 2, ... above unnamed columns, after an empty corner if it writes the index too.
        by_pandas = len(first) > 2 and first in (numbered, ["", *numbered[:-1]])
        if by_pandas or all(map(_is_name, first[1:] or first)):
            table = table.with_header()
    named_rows = table.header is not None and len(first) > 1 and (first[0] == "" or _is_name(table.row(0)[0]))
    columns = []
    for index in range(named_rows, len(table.columns)):
        columns.append(table.numbers(index))
        table.require((columns[-1] >= 0) & (columns[-1] <= 1), index, NOT_A_PROBABILITY)
    return np.column_stack(columns)
