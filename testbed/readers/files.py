"""An input file, known by its content so that results are never reused for a changed file."""

import bz2
import glob
import gzip
import hashlib
import io
import lzma
import re
import zlib
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import PlainValidator, ValidationInfo
from scipy import sparse

from testbed.core.errors import InputError
from testbed.readers.parquet_folders import as_one_file, parts_of

# On a cluster's worker: the content of each input, by digest, with one map for each run.
shipped: ChainMap[str, bytes] = ChainMap()

DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
DRAW = "{draw}"
WHERE_TO_OBTAIN = {
    ("coat", ".ascii"): "Coat is at https://www.cs.cornell.edu/~schnabts/mnar/",
    ("kuairec",): "KuaiRec is at https://kuairec.com, and docs/real-data.md names its files",
    ("ml-", "movielens", "u.data"): "MovieLens is at https://grouplens.org/datasets/movielens/",
    ("yahoo", "ydata-ymusic"): "Yahoo! R3 needs a signed agreement with Yahoo's Webscope programme",
}


@dataclass(frozen=True)
class InputFile:
    name: str
    digest: str
    path: Path | None = field(default=None, compare=False)
    content: bytes | None = field(default=None, compare=False, repr=False)
    # The files of a Parquet folder, which travels as one Parquet file.
    parts: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    # A DataFrame's own index is not stored, which matters only where it names the rows of a matrix.
    lost_index: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        name = Path(self.name.lower())
        if self.parts:
            return ".parquet"
        return Path(name.stem).suffix if name.suffix in DECOMPRESS else name.suffix

    @property
    def size(self) -> int:
        return sum(part.stat().st_size for part in self.parts or [self.path]) if self.path else len(self.content or b"")

    def stored_bytes(self) -> bytes:
        if self.digest in shipped:
            return shipped[self.digest]
        if self.path is None:
            return self.content or b""
        content = as_one_file(self.path) if self.parts else self.path.read_bytes()
        digest = _locate(str(self.path), Path()).digest if self.parts else hashlib.sha256(content).hexdigest()
        if digest != self.digest:
            raise InputError(f"{self.name} changed during the run. Run again.")
        return content

    def read_bytes(self) -> bytes:
        content = self.stored_bytes()
        packing = Path(self.name.lower()).suffix
        try:
            return DECOMPRESS[packing](content) if packing in DECOMPRESS else content
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self} is not a whole {packing} file ({error}). Copy or compress it again.") from None


def decode(content: bytes, name: str) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{name}, line {line}: a zero byte, so this is not UTF-8 text. Save the file as UTF-8.")
    return text


def as_input(source: Any, folder: Path | None = None) -> InputFile:
    """A path, or from Python an array, a SciPy matrix or a DataFrame, which then passes as the file it would make."""
    if isinstance(source, InputFile):
        return source
    if isinstance(source, str | Path):
        return _locate(str(source), folder or Path.cwd())
    buffer = io.BytesIO()
    if isinstance(source, pd.DataFrame):
        name = "DataFrame.parquet"
        try:
            uuids = {
                name: "string"
                for name, column in source.items()
                if any(isinstance(cell, UUID) for cell in column.iloc[:1])
            }
            (source.astype(uuids) if uuids else source).rename(columns=str).to_parquet(buffer, index=False)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"The DataFrame needs distinct column names and one type a column: {error}") from None
    elif sparse.issparse(source):
        name = "matrix.npz"
        # CSR would add up a cell that is listed twice.
        sparse.save_npz(buffer, sparse.coo_array(source), compressed=False)
    elif isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
        name = "array.npy"
        np.save(buffer, source, allow_pickle=False)
    else:
        raise InputError(
            f"Expected the path of a file (or, from Python, numbers or a DataFrame), but got {source!r:.60}."
        )
    content = buffer.getvalue()
    lost_index = isinstance(source, pd.DataFrame) and not source.index.equals(pd.RangeIndex(len(source)))
    return InputFile(name, hashlib.sha256(content).hexdigest(), content=content, lost_index=lost_index)


def _locate(name: str, folder: Path) -> InputFile:
    try:
        path = (folder / Path(name).expanduser()).absolute()
        if path.is_dir():
            parts = parts_of(path)
            listing = [(part.relative_to(path).as_posix(), _locate(str(part), path).digest) for part in parts]
            return InputFile(name, hashlib.sha256(repr(listing).encode()).hexdigest(), path, parts=parts)
        with path.open("rb") as stream:
            return InputFile(name, hashlib.file_digest(stream, "sha256").hexdigest(), path)
    except InputError:
        raise
    except FileNotFoundError:
        hints = [f" {hint}" for words, hint in WHERE_TO_OBTAIN.items() if any(word in name.lower() for word in words)]
        cure = "Correct the path; a scenario's paths start at --data-dir, or else at its own folder."
        raise InputError(f"There is no file {path}. {cure}{''.join(hints[:1])}") from None
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot read '{name}': {getattr(error, 'strerror', None) or error}. "
            "Name a readable file or a Parquet folder."
        ) from None


def _validate(source: Any, info: ValidationInfo) -> InputFile:
    context = info.context or {}
    if not isinstance(source, str):
        file = as_input(source, context.get("data_folder"))
        is_unnamed = file.path is None and file is not source and info.field_name not in (None, "path")
        return replace(file, name=f"{info.field_name} {file.name}") if is_unnamed else file
    # Each point of a sweep names the same files; hash them once.
    located = context.setdefault("located", {})
    if source not in located:
        located[source] = as_input(source, context.get("data_folder"))
    return located[source]


File = Annotated[InputFile, PlainValidator(_validate, json_schema_input_type=str)]


def _validate_by_draw(source: Any, info: ValidationInfo) -> InputFile | dict[str, InputFile]:
    if not isinstance(source, str | Path) or DRAW not in str(source):
        return _validate(source, info)
    folder = (info.context or {}).get("data_folder") or Path.cwd()
    before, _, after = str(source).partition(DRAW)
    pattern = (
        f"{glob.escape(str(folder / Path(before + DRAW).expanduser())).removesuffix(DRAW)}draw-*{glob.escape(after)}"
    )
    names = [re.findall(r"draw-\d+-\w{10}", path)[-1:] for path in sorted(glob.glob(pattern))]  # noqa: PTH207
    return {name: _validate(before + name + after, info) for found in names for name in found}


# With {draw} in its path, a file for each exported draw, by the draw's name.
FileByDraw = Annotated[Any, PlainValidator(_validate_by_draw, json_schema_input_type=str)]
