"""Read any user–item file as events: who, what, and optionally a value and a logged propensity."""

import io
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field
from scipy import sparse

from testbed.arrays import Array
from testbed.data.columns import Columns, assign_roles, take_header
from testbed.data.files import InputFile
from testbed.data.layout import is_number
from testbed.data.matrices import read_npy
from testbed.data.tables import Table, read_table
from testbed.errors import InputError
from testbed.kinds import Options

LARGEST_RATING = 10
Separator = Annotated[
    str, Field(pattern=r"^[\t !#-~]{1,3}$"), BeforeValidator(lambda text: "\t" if text in ("tab", "\\t") else text)
]


class LogFormat(Options):
    """How to read a file, where the guess is not enough."""

    columns: Columns = Columns()
    """Which columns hold what."""
    separator: Separator | None = None
    """The text between cells."""
    header: bool | None = None
    """Whether the first row names the columns."""
    layout: Literal["log", "matrix"] | None = None
    """A row per event, or a row per user with 0 for no rating."""

    def log_format(self) -> "LogFormat":
        """These options alone, for a class that has others too."""
        return LogFormat(**{name: getattr(self, name) for name in LogFormat.model_fields})


@dataclass(frozen=True)
class Events:
    name: str
    description: str
    user_ids: pd.Index
    item_ids: pd.Index
    users: Array
    items: Array
    values: Array | None
    value_name: str | None = None
    propensities: Array | None = None
    is_matrix: bool = False


def read_events(file: InputFile, form: LogFormat, holds_scores: bool = False) -> Events:
    events = _read_events(file, form, holds_scores)
    # Arrow's allocator would otherwise keep several times the file's size.
    pa.default_memory_pool().release_unused()
    return events


def _read_events(file: InputFile, form: LogFormat, holds_scores: bool) -> Events:
    if file.suffix in (".npy", ".npz") and (form.layout == "log" or form.columns != Columns()):
        raise InputError(f"{file} is read as a users × items matrix. Give a log as a DataFrame or a CSV file.")
    if file.suffix == ".npy":
        return _from_matrix(file, sparse.coo_array(read_npy(file)), "NumPy array")
    if file.suffix == ".npz":
        return _from_matrix(file, _read_sparse(file), "SciPy sparse matrix")
    table = read_table(file, form.separator)
    if form.layout == "matrix" or (form.layout is None and _looks_like_matrix(table, form, file)):
        numbered = table.row(0) == [str(index) for index in range(len(table.columns))]
        if numbered and table.header is None and form.header is None:
            raise InputError(f"{file}, {table.place(0)}: column numbers or ratings? Set `header` to true or false.")
        table = table.with_header() if form.header and table.header is None else table
        matrix = np.column_stack([table.numbers(index) for index in range(len(table.columns))])
        if form.layout is None and matrix.max(initial=0) > LARGEST_RATING:
            raise InputError(
                f"{file}, {table.place(0)}: {matrix.shape[1]} columns of numbers and no header. Is it a matrix or a "
                "log? Set `layout: matrix`, or name the columns, as in `columns: {user: 1, item: 2}`."
            )
        return _from_matrix(file, sparse.coo_array(matrix), table.description)
    return _from_log(take_header(table, form.columns, form.header), form.columns, holds_scores)


def sorted_ids(ids: pd.Index) -> pd.Index:
    """Shortest first, then by text: whole numbers fall in numerical order, and the order of rows never matters."""
    return pd.Index(sorted(ids, key=lambda text: (len(text), text)), dtype=object)


@lru_cache(maxsize=4)
def numbered_ids(count: int) -> pd.Index:
    return pd.Index(map(str, range(count)), dtype=object)


def _looks_like_matrix(table: Table, form: LogFormat, file: InputFile) -> bool:
    wide = len(table.columns) > 4 or file.suffix == ".ascii"
    return wide and table.header is None and form.columns == Columns() and all(map(is_number, table.row(0)))


def _read_sparse(file: InputFile) -> sparse.coo_array:
    try:
        matrix = sparse.coo_array(sparse.load_npz(io.BytesIO(file.read_bytes())))
    except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{file} is not a sparse matrix. Write it with scipy.sparse.save_npz.") from None
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{file} holds NaN or infinity. Remove those entries.")
    matrix.eliminate_zeros()
    return matrix


def _from_matrix(file: InputFile, matrix: sparse.coo_array, source: str) -> Events:
    description = f"{source}; a matrix with a row per user, ids counted from 0, and 0 for no rating"
    ids = numbered_ids(matrix.shape[0]), numbered_ids(matrix.shape[1])
    return Events(file.name, description, *ids, matrix.row, matrix.col, matrix.data.astype(float), is_matrix=True)


def _from_log(table: Table, named: Columns, holds_scores: bool) -> Events:
    roles = assign_roles(table, named, holds_scores)
    (user_ids, users), (item_ids, items) = _read_ids(table, roles.user), _read_ids(table, roles.item)
    propensities = None
    if roles.propensity is not None:
        propensities = table.numbers(roles.propensity)
        table.require((propensities > 0) & (propensities <= 1), roles.propensity, "must be above 0 and at most 1.")
    names = [f"'{name}'" for name in table.header or []] or [f"column {n + 1}" for n in range(len(table.columns))]
    used = {index: role for role, index in vars(roles).items() if index is not None}
    parts = [table.description, ", ".join(f"{role} = {names[index]}" for index, role in used.items())]
    if unused := [name for index, name in enumerate(names) if index not in used]:
        parts.append(f"not used: {', '.join(unused)}")
    if table.titles:
        parts.append(f"{len(table.titles)} title line(s) skipped")
    values = None if roles.value is None else table.numbers(roles.value)
    value_name = table.header[roles.value] if table.header and roles.value is not None else None
    return Events(table.name, "; ".join(parts), user_ids, item_ids, users, items, values, value_name, propensities)


def _read_ids(table: Table, index: int) -> tuple[pd.Index, Array]:
    """Ids stay text, so 007 is not 7 and NA is not missing."""
    try:
        text = table.columns[index].cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise table.error(0, index, "ids must be text or numbers. Convert the column.") from None
    table.require(pc.not_equal(text, "").to_numpy(), index, "is no id. Fill it in, or remove the row.")
    if table.header and table.description != "Parquet":
        table.require(pc.not_equal(text, table.header[index]).to_numpy(), index, "repeats the header. Remove the row.")
    ids = sorted_ids(pc.unique(text).to_pylist())
    return ids, pc.index_in(text, pa.array(ids, pa.string())).to_numpy().copy()
