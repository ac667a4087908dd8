"""Read a dense users × items matrix from text or .npy."""

import io
import tokenize
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.readers.columns import ALIASES, NO_NAME, Columns, first_row, is_numbering, plain
from testbed.readers.files import InputFile, as_input
from testbed.readers.layout import is_number
from testbed.readers.tables import YES_NO, Sheet, read_table

# The names of a matrix's rows and of its columns; empty where it has none.
Names = tuple[list[str], list[str]]
NOT_A_PROBABILITY = "is not a probability. Every cell must lie between 0 and 1; remove any ids."
NO_GAPS = "Correct it: a matrix can have no gaps, so fill them in or drop their rows."


def read_npy(file: InputFile) -> Array:
    try:
        matrix = np.lib.format.read_array(io.BytesIO(file.read_bytes()), allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError):
        raise InputError(f"{file} is not a .npy file of numbers. Write it with numpy.save.") from None
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise InputError(f"{file} holds {matrix.dtype} of shape {matrix.shape}. Save numbers as users × items.")
    _require(file, matrix, np.isfinite(matrix), f"is not a number. {NO_GAPS}")
    return matrix


def read_probabilities(file: InputFile) -> Array:
    """Read a users × items matrix of probabilities. Names of its rows or columns are skipped."""
    return _read(file)[0]


def in_order_of(file: InputFile, *references: InputFile) -> InputFile:
    """The matrix with its rows and columns matched by name to the first reference that names them, else by position."""
    matrix = read_probabilities(file)
    names = [list(axis_names) for axis_names in names_of(file)]
    for axis, given in enumerate(names):
        wanted = next((found for other in references if (found := names_of(other)[axis])), given)
        if given and sorted(given) == sorted(wanted) and len(set(given)) == len(given):
            if given != wanted:
                matrix = matrix.take(pd.Index(given).get_indexer(wanted), axis)
            names[axis] = []
    for other in references:
        require_same_names(file, (names[0], names[1]), other, names_of(other))
    return file if matrix is _read(file)[0] else replace(as_input(matrix), name=f"{file}, reordered.npy")


def names_of(file: InputFile) -> Names:
    return _read(file)[1:]


def require_same_names(first: object, first_names: Names, second: object, second_names: Names) -> None:
    """Cells are matched by position, so two files that name their rows or columns must agree."""
    for axis, left, right in zip(("Row", "Column"), first_names, second_names, strict=True):
        only_numbered = (is_numbering(left) or is_numbering(right)) and set(left) != set(right)
        for place, (one, other) in enumerate(zip(left, right, strict=False), 1):
            if one != other and not only_numbered:
                raise InputError(
                    f"{axis} {place} is '{one}' in {first} but '{other}' in {second}. Use the same names, in one order."
                )


@lru_cache(maxsize=4)
def _read(file: InputFile) -> tuple[Array, list[str], list[str]]:
    if file.suffix == ".npy":
        named: tuple[Array, list[str], list[str]] = read_npy(file).astype(float), [], []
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


def has_row_names(table: Sheet) -> bool:
    """Whether the first column names the rows: its header is empty or says `user`, or all its cells are words."""
    corner = table.header is not None and plain(table.header[0]) in {"", *ALIASES["user"]}
    cells = (str(cell) for cell in table.columns[0].to_pylist())
    words = (
        any(map(str.isalpha, cell)) and not (is_number(cell) or NO_NAME.fullmatch(cell) or cell.lower() in YES_NO)
        for cell in cells
    )
    return len(table.columns) > 1 and (corner or all(words))


def _from_table(table: Sheet) -> tuple[Array, list[str], list[str]]:
    """The matrix, and its row and column names if it has any."""
    first = table.row(0)
    if table.header is None and len(table) > 1:
        if first == ["0", "1"]:
            raise table.error(0, 0, "'0,1' may be column numbers or data. Remove the row, or write 0.0 and 1.0.")
        # Whole numbers above 1 are no probabilities, so after a corner cell they are ids.
        ids = not is_number(first[0]) and all(map(str.isdecimal, first[1:])) and any(float(n) > 1 for n in first[1:])
        if ids or ((len(first) > 1 or not is_number(first[0])) and first_row(table, Columns()) != "data"):
            table = table.with_header()
    named_rows = has_row_names(table)
    columns = []
    for index in range(named_rows, len(table.columns)):
        columns.append(table.numbers(index, NO_GAPS))
        table.require((columns[-1] >= 0) & (columns[-1] <= 1), index, NOT_A_PROBABILITY)
    row_names = [str(name).strip() for name in table.columns[0].to_pylist()] if named_rows else []
    return np.column_stack(columns), row_names, (table.header or [])[named_rows:]
