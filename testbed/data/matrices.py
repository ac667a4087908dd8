"""Read a dense users × items matrix from text or .npy."""

import io
import tokenize
from functools import lru_cache

import numpy as np

from testbed.arrays import Array
from testbed.data.columns import ALIASES, plain
from testbed.data.files import InputFile
from testbed.data.layout import is_number
from testbed.data.tables import Table, read_table
from testbed.errors import InputError

NOT_A_PROBABILITY = "is not a probability. Every cell must lie between 0 and 1; remove any ids."


def read_npy(file: InputFile) -> Array:
    try:
        matrix = np.lib.format.read_array(io.BytesIO(file.read_bytes()), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError):
        raise InputError(f"{file} is not a .npy file of numbers. Write it with numpy.save.") from None
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise InputError(f"{file} holds {matrix.dtype} of shape {matrix.shape}. Save numbers as users × items.")
    _require(file, matrix, np.isfinite(matrix), "is not a number. Correct it.")
    return matrix.astype(float)


def read_probabilities(file: InputFile) -> Array:
    """A matrix of probabilities. Names of its rows or columns are skipped."""
    return _read(file)[0]


def require_same_names(first: InputFile, second: InputFile) -> None:
    """Cells are matched by position, so two files that name their rows or columns must agree."""
    for axis, left, right in zip(("row", "column"), _read(first)[1:], _read(second)[1:], strict=True):
        if left and right and left != right:
            place = next(index for index, pair in enumerate(zip(left, right, strict=True)) if pair[0] != pair[1])
            names = f"'{left[place]}' in {first} but '{right[place]}' in {second}"
            raise InputError(f"{axis.title()} {place + 1} is {names}. Use one order.")


@lru_cache(maxsize=4)
def _read(file: InputFile) -> tuple[Array, list[str], list[str]]:
    if file.suffix == ".npy":
        named: tuple[Array, list[str], list[str]] = read_npy(file), [], []
        _require(file, named[0], (named[0] >= 0) & (named[0] <= 1), NOT_A_PROBABILITY)
    else:
        named = _from_table(read_table(file).without_margin())
    named[0].flags.writeable = False
    return named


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
    missing = cell.lower().lstrip("+-") in ("nan", "na", "n/a", "null", "none", "inf") or cell.startswith("#")
    return not missing and not is_number(cell.rstrip("% ")) and any(map(str.isalpha, cell))


def _from_table(table: Table) -> tuple[Array, list[str], list[str]]:
    """The matrix, and its row and column names if it has any."""
    first = table.row(0)
    if table.header is None and len(table) > 1:
        if first == ["0", "1"]:
            raise table.error(0, 0, "'0,1' may be column numbers or data. Remove the row, or write 0.0 and 1.0.")
        # pandas writes 0, 1, 2, ... above unnamed columns, and ids after a corner cell if it writes the index too.
        numbered = len(first) > 2 and first == [str(index) for index in range(len(first))]
        ids = not is_number(first[0]) and all(map(str.isdecimal, first[1:])) and any(float(n) > 1 for n in first[1:])
        if numbered or ids or (not is_number(first[0]) and all(map(_is_name, first[1:] or first))):
            table = table.with_header()
    corner = table.header is not None and plain(table.header[0]) in {"", *ALIASES["user"]}
    named_rows = len(first) > 1 and (corner or all(_is_name(str(cell)) for cell in table.columns[0].to_pylist()))
    columns = []
    for index in range(named_rows, len(table.columns)):
        columns.append(table.numbers(index))
        table.require((columns[-1] >= 0) & (columns[-1] <= 1), index, NOT_A_PROBABILITY)
    return np.column_stack(columns), table.columns[0].to_pylist() * named_rows, (table.header or [])[named_rows:]
