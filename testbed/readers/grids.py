"""Tell the ratings of a matrix from the ids and the totals around them."""

import numpy as np

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.readers.columns import ALIASES, plain
from testbed.readers.matrices import has_row_names
from testbed.readers.tables import Sheet

LARGEST_RATING = 10
# The most pairs that a fully observed file may span. A file of few rows can span billions.
MOST_OBSERVED_CELLS = 10**8
# Fewer ratings than this may rise, or add up, by chance.
TELLING_LENGTH = 6
TOTALS = {"all", "total", "totals", "grandtotal", "sum", "mean", "average"}
GAPS = "Write 0 for no rating, and set `header: true` if the first row names the items."


def id_columns(table: Sheet) -> list[int]:
    """The columns that hold no ratings. The last of them has the users' ids."""
    if not table.header:
        return []
    first = [0] if has_row_names(table) else []
    named = [index for index, name in enumerate(table.header) if plain(name) in ALIASES["user"]]
    return [*first, *table.pandas_index, *named]


def refuse_totals(table: Sheet, matrix: Array, last_names: tuple[str, str]) -> None:
    for axis, lines, name in zip(("row", "column"), (matrix, matrix.T), last_names, strict=True):
        adds_up = min(lines.shape) >= TELLING_LENGTH and lines[-1].any() and np.allclose(lines[:-1].sum(0), lines[-1])
        if adds_up or plain(name) in TOTALS:
            raise InputError(f"{table.name}: the last {axis} holds totals, which would be read as ratings. Remove it.")


def refuse_unnamed_ids(table: Sheet, matrix: Array, may_have_header: bool, may_have_ids: bool) -> None:
    if may_have_header and _look_like_ids(matrix):
        raise InputError(f"{table.name}, {table.place(0)}: item ids or ratings? Set `header` to true or false.")
    if may_have_ids and _look_like_ids(matrix.T):
        raise table.error(
            0,
            0,
            "user ids or ratings? If ids, name the column `user` in a header, and set `header: true`. If ratings, "
            "save the matrix as .npy.",
        )


def _look_like_ids(lines: Array) -> bool:
    """Whether the first line has distinct whole numbers, which rise or are the only ones too large for ratings."""
    first = lines[0]
    if len(first) < TELLING_LENGTH or len(np.unique(first)) < len(first) or (first % 1).any():
        return False
    return bool((np.diff(first) > 0).all() or first.max() > LARGEST_RATING >= lines[1:, 1:].max(initial=0))
