"""Read a text or Parquet table into columns, keeping the way back from a row to its line."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from testbed.arrays import Array
from testbed.data.files import InputFile, decode
from testbed.data.layout import NUMBER, SEPARATORS, Layout, find_layout, rows, with_one_character
from testbed.errors import InputError

PADDING = " \t\xa0"


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[pa.ChunkedArray]
    header: list[str] | None
    description: str
    place: Callable[[int], str]
    titles: list[tuple[int, list[str]]]

    def __len__(self) -> int:
        return len(self.columns[0])

    def row(self, index: int) -> list[str]:
        return [str(column[index].as_py()) for column in self.columns]

    def with_header(self, at: int = 0) -> "Table":
        """The same table, with one row taken as the column names and any above it as titles."""
        below, titles = [column[at + 1 :] for column in self.columns], [(0, self.row(row)) for row in range(at)]
        return Table(
            self.name, below, self.row(at), self.description, lambda row: self.place(row + at + 1), self.titles + titles
        )

    def without_margin(self) -> "Table":
        """Without empty columns on the left, as where a spreadsheet's table starts at column B."""
        if self.header is None and pc.all(pc.equal(self.columns[0], "")).as_py():
            return replace(self, columns=self.columns[1:]).without_margin()
        return self

    def error(self, row: int, column: int, message: str) -> InputError:
        title = f"'{self.header[column]}'" if self.header else column + 1
        return InputError(f"{self.name}, {self.place(row)}, column {title}: {message}")

    def require(self, good: Array, column: int, problem: str) -> None:
        if not good.all():
            row = int(np.argmin(good))
            value = self.columns[column][row].as_py()
            shown = "an empty cell" if value in ("", None) else f"'{value!s:.40}'"
            raise self.error(row, column, f"{shown} {problem}")

    def numbers(self, index: int) -> Array:
        column = self.columns[index]
        if _is_text(column) and pc.any(pc.match_substring(column, ",")).as_py():
            column = self._without_decimal_commas(index)
        try:
            values = column.cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowException:
            if not _is_text(column) and not pa.types.is_dictionary(column.type):
                raise self.error(0, index, f"holds {column.type}, not numbers. Convert it.") from None
            values = self._words_as_numbers(column.cast(pa.string()))
        self.require(np.isfinite(values), index, "is not a number. Correct it, or remove the row.")
        return values

    def _without_decimal_commas(self, index: int) -> pa.ChunkedArray:
        column = self.columns[index]
        has_comma, has_point = (pc.match_substring(column, mark).to_numpy() for mark in ",.")
        grouped = pc.match_substring_regex(column, r"^[+-]?[1-9]\d{0,2},\d{3}$").to_numpy()
        if has_point.any() or (grouped == has_comma).all():
            self.require(~has_comma, index, "may have a decimal comma or a thousands comma. Use decimal points only.")
        return pc.replace_substring(column, ",", ".")

    def _words_as_numbers(self, column: pa.ChunkedArray) -> Array:
        """Spreadsheets write a yes-or-no column as TRUE and FALSE. Anything else becomes NaN."""
        lowered = pc.utf8_lower(column)
        if pc.all(pc.is_in(lowered, pa.array(["true", "false"]))).as_py():
            return pc.equal(lowered, "true").to_numpy().astype(float)
        readable = pc.match_substring_regex(column, f"^(?:{NUMBER.pattern})$")
        return pc.if_else(readable, column, "nan").cast(pa.float64()).to_numpy()


def read_table(file: InputFile, separator: str | None = None) -> Table:
    """Text tables come back with every cell as text and no header taken."""
    if file.suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise InputError(f"{file} is not a text table. Save or unpack it as CSV.")
    return _read_parquet(file) if file.suffix in (".parquet", ".pq") else _read_text(file, separator)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _read_parquet(file: InputFile) -> Table:
    try:
        table = parquet.read_table(pa.BufferReader(file.read_bytes()))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a whole Parquet file ({error}). Export it again.") from None
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{file} is empty. Give a file with at least one row of data.")
    return Table(file.name, table.columns, table.column_names, "Parquet", lambda row: f"row {row + 1}", [])


def _read_text(file: InputFile, separator: str | None) -> Table:
    text = decode(file.read_bytes(), file.name)
    layout = find_layout(text, file.name, separator)
    text, delimiter = with_one_character(text, layout.separator)
    if quoted := '"' in text:
        # Arrow takes a quotation mark after a space for text.
        text = re.sub(f'(?<={re.escape(delimiter)}) +"', '"', text)
    # Logs can be huge, so each copy is dropped as soon as the next exists.
    text += "\n"
    content = text.encode()
    del text
    names = [str(index) for index in range(layout.width)]
    try:
        parsed = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                column_names=names, skip_rows=layout.sample[0][0] - 1, block_size=2**23, use_threads=False
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f'{PADDING}"{delimiter}') else "skip",
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException:
        raise _ragged_row(file, layout) from None
    del content
    columns = parsed.columns
    del parsed
    for index in range(len(columns)):
        columns[index] = pc.utf8_trim(columns[index], PADDING)
    filled = [pc.not_equal(column, "") for column in columns]
    width = max((index + 1 for index, mask in enumerate(filled) if pc.any(mask).as_py()), default=0)
    if not width:
        raise InputError(f"{file} is empty. Give a file with at least one row of data.")
    kept, columns = reduce(pc.or_, filled), columns[:width]
    if not pc.all(kept).as_py():
        columns = [column.filter(kept) for column in columns]
    description = f"text separated by {SEPARATORS.get(layout.separator, repr(layout.separator))}"
    if quoted and (spanning := sum(pc.sum(pc.match_substring_regex(each, "[\r\n]")).as_py() for each in columns)):
        # A stray quotation mark swallows the rows after it; a strict second reading finds it.
        deque(rows(decode(file.read_bytes(), file.name), layout.separator, file.name, strict=True), maxlen=0)
        description += f"; {spanning:,} quoted cell(s) span several lines"
    return Table(file.name, columns, None, description, lambda row: _line_of(file, layout, row), layout.titles)


def _line_of(file: InputFile, layout: Layout, row: int) -> str:
    everything = rows(decode(file.read_bytes(), file.name), layout.separator, file.name)
    return next((f"line {line}" for line, _ in islice(everything, len(layout.titles) + row, None)), "last line")


def _ragged_row(file: InputFile, layout: Layout) -> InputError:
    everything = rows(decode(file.read_bytes(), file.name), layout.separator, file.name)
    for line, cells in islice(everything, len(layout.titles), None):
        if len(cells) != layout.width:
            return InputError(
                f"{file}, line {line}: {len(cells)} cells, where other rows have {layout.width}. "
                "Complete or remove the row, and quote any cell that holds the separator."
            )
    return InputError(f"{file}: the rows cannot be split. Look for a quotation mark that is never closed.")
