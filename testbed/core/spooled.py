"""A table that grows with the sweep, kept as Parquet in a temporary file, so that one point can be read alone."""

import io
import shutil
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

IN_MEMORY_BYTES = 2**24


class SpooledTable:
    """It owns its file, so a later run into the same folder cannot change it."""

    def __init__(self, content: IO[bytes] | None = None) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 - it lives as long as the table
        weakref.finalize(self, self._file.close)
        if content:
            shutil.copyfileobj(content, self._file)

    @classmethod
    def joined(cls, parts: Iterable[pd.DataFrame]) -> "SpooledTable | None":
        """Join the parts into one table, or give None if there are none."""
        table = cls()
        writer = None
        for part in parts:
            columns = pa.Table.from_pandas(part, preserve_index=False)
            writer = writer or parquet.ParquetWriter(table._file, columns.schema, compression="zstd")
            writer.write_table(columns.cast(writer.schema))
        if writer is None:
            return None
        writer.close()
        return table

    def read(self) -> pd.DataFrame:
        return self._parquet.read(use_threads=False).to_pandas()

    def at(self, point: int) -> pd.DataFrame:
        groups = [group for group, (first, last) in enumerate(self._points) if first <= point <= last]
        rows = self._parquet.read_row_groups(groups, use_threads=False).to_pandas()
        return rows[rows.point == point]

    def points(self) -> set[int]:
        return {point for first, last in self._points for point in range(first, last + 1)}

    def batches(self) -> Iterator[pd.DataFrame]:
        for group in range(self._parquet.num_row_groups):
            yield self._parquet.read_row_group(group, use_threads=False).to_pandas()

    @cached_property
    def _parquet(self) -> parquet.ParquetFile:
        return parquet.ParquetFile(self._file, pre_buffer=False)

    @cached_property
    def _points(self) -> list[tuple[int, int]]:
        """The first and the last point in each group of rows."""
        metadata = self._parquet.metadata
        column = self._parquet.schema_arrow.get_field_index("point")
        ranges = (metadata.row_group(group).column(column).statistics for group in range(metadata.num_row_groups))
        return [(each.min, each.max) for each in ranges]

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        yield from iter(lambda: self._file.read(IN_MEMORY_BYTES), b"")

    def __reduce__(self) -> tuple[Any, ...]:
        return SpooledTable, (io.BytesIO(b"".join(self.chunks())),)
