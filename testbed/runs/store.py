"""Tasks' outputs: in memory while they are few, and otherwise read from disk when they are needed."""

import hashlib
import io
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from testbed.studies.base import Incomplete, Output

HELD_BYTES = 50e6
DIGEST_BYTES = hashlib.sha256().digest_size


class StoredOutput(Mapping[str, Any]):
    """A digest, then a zip archive of Parquet and .npy files. Zip's own checksums leave its directory unguarded."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, output: Output) -> None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, value in output.items():
                if isinstance(value, pd.DataFrame):
                    archive.writestr(f"{name}.parquet", value.to_parquet(index=False))
                else:
                    with archive.open(f"{quote(name, safe='')}.npy", "w", force_zip64=True) as stream:
                        np.save(stream, value, allow_pickle=False)
        write_through(self.path.with_name("partial"), [hashlib.sha256(buffer.getvalue()).digest(), buffer.getvalue()])
        self.path.with_name("partial").replace(self.path)

    def is_whole(self) -> bool:
        content = self.path.read_bytes() if self.path.is_file() else b""
        return hashlib.sha256(content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]

    @cached_property
    def _files(self) -> dict[str, str]:
        with zipfile.ZipFile(self.path) as archive:
            return {unquote(file.rpartition(".")[0]): file for file in archive.namelist()}

    def __getitem__(self, name: str) -> Any:
        with zipfile.ZipFile(self.path) as archive:
            read = np.load if self._files[name].endswith(".npy") else pd.read_parquet
            return read(io.BytesIO(archive.read(self._files[name])))

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


class TaskStore:
    """Without a folder nothing outlives the store. A missing or damaged result is simply computed again."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._room = HELD_BYTES
        self._outcomes: dict[str, Any] = {}

    def recover(self, key: str) -> bool:
        if self.folder and (stored := StoredOutput(self.folder / f"{key}.zip")).is_whole():
            self._outcomes[key] = stored
        return key in self._outcomes

    def add(self, key: str, outcome: Output | Incomplete) -> None:
        output = outcome.output if isinstance(outcome, Incomplete) else outcome
        # A small table costs more than its cells.
        self._room -= sum(10_000 + 8 * value.size for value in output.values())
        kept: Any = output
        if self.folder and not isinstance(outcome, Incomplete):
            (kept := StoredOutput(self.folder / f"{key}.zip")).write(output)
        elif self._room < 0:
            (kept := StoredOutput(Path(self._scratch.name) / f"{key}.zip")).write(output)
        kept = output if self._room >= 0 else kept
        self._outcomes[key] = Incomplete(kept, outcome.failures) if isinstance(outcome, Incomplete) else kept

    def outcome(self, key: str) -> Output | Incomplete:
        return self._outcomes[key]

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="testbed-tasks-")


def write_through(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.writelines(chunks)
        stream.flush()
        os.fsync(stream.fileno())
