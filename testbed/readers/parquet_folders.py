"""A folder of Parquet files, as Spark and pandas write one."""

import io
import json
from itertools import groupby, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet

from testbed.core.errors import InputError


def parts_of(folder: Path) -> tuple[Path, ...]:
    """Arrow skips hidden folders. Delta Lake, Hudi and Spark's streams say in one which of the files still count."""
    partitions = takewhile(lambda each: "=" in each.name, [folder, *folder.parents])
    for table in folder, *(each.parent for each in partitions):
        if log := next((each for each in (*table.glob("_*"), table / ".hoodie") if each.is_dir()), None):
            raise InputError(
                f"{table} holds {log.name}, so some of its files may be superseded or unfinished. Read the table with "
                "the library that wrote it, and save that as one Parquet file."
            )
    if not (parts := tuple(sorted(map(Path, parquet.ParquetDataset(folder).files)))):
        raise ValueError("the folder holds no Parquet file")
    for inner, files in groupby(parts, lambda part: part.parent):
        _require_committed(inner, {file.name for file in files})
    return parts


def _require_committed(folder: Path, names: set[str]) -> None:
    """Databricks leaves the parts of aborted and overwritten jobs in place, and lists the right ones in markers."""
    markers = list(folder.glob("_committed_*"))
    if not markers and not any(folder.glob("_started_*")):
        return
    cure = "Read the table in Databricks, and save that as one Parquet file."
    added: set[str] = set()
    removed: set[str] = set()
    for marker in markers:
        try:
            commit = json.loads(marker.read_bytes())
            added.update(commit["added"])
            removed.update(commit.get("removed", []))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{marker} does not list the files that its job wrote. {cure}") from None
    if stray := sorted(names - (added - removed)):
        raise InputError(
            f"{folder}: by its `_committed_` files, {len(stray):,} part(s) are unfinished or superseded, such as "
            f"{stray[0]}. {cure}"
        )


def as_one_file(folder: Path) -> bytes:
    """Values in the names of partitions stay text, as ids must."""
    from pyarrow import dataset

    buffer = io.BytesIO()
    try:
        found = dataset.dataset(folder, format="parquet", partitioning="hive")
        schemas = {Path(part.path): part.physical_schema for part in found.get_fragments()}
        _require_same_columns(folder, schemas)
        stored = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
        keys = pa.schema([(name, pa.string()) for name in found.schema.names if name not in stored.names])
        partitioning = dataset.partitioning(keys, flavor="hive")
        whole = dataset.dataset(folder, pa.schema([*stored, *keys]), "parquet", partitioning=partitioning)
        parquet.write_table(whole.to_table(), buffer)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{folder} is not a folder of like Parquet files ({error}). Export it again.") from None
    return buffer.getvalue()


def _require_same_columns(folder: Path, schemas: dict[Path, pa.Schema]) -> None:
    """A part without a column is refused, since no value can stand in for it. pandas' own index is no column."""
    holders = {
        name: part for part, schema in schemas.items() for name in schema.names if not name.startswith("__index")
    }
    for part, schema in schemas.items():
        if lacking := [name for name in holders if name not in schema.names]:
            raise InputError(
                f"{folder}: {holders[lacking[0]].relative_to(folder)} has the column '{lacking[0]}', but "
                f"{part.relative_to(folder)} does not. Give all files the same columns, or move some out."
            )
