"""A run's folder: one writer at a time, results stored as they finish, and reports replaced as a whole."""

import hashlib
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from testbed.errors import InputError
from testbed.finished import Tables
from testbed.studies.registry import sections
from testbed.studies.tasks import Output

RUN_FORMAT = 1
MANIFEST = "manifest.json"


@contextmanager
def open_folder(path: Path) -> Iterator["RunFolder"]:
    folder = RunFolder(path)
    # Checked first, so that a stranger's folder is left exactly as it was.
    if not folder.ready.exists():
        folder.refuse_foreign(["report.html", "report.pdf", *(f"{name}.csv" for name in sections())])
    try:
        folder.tasks.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.private / "lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another --out.") from None
    with lock:
        folder.finish_publishing()
        yield folder


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.private = path, path / ".testbed"
        self.tasks, self.ready = self.private / "tasks", self.private / "ready"

    def load(self, key: str) -> Output | None:
        """A missing or damaged result is simply computed again."""
        try:
            with zipfile.ZipFile(self.tasks / f"{key}.zip") as archive:
                return {name.rpartition(".")[0]: _unpacked(name, archive.read(name)) for name in archive.namelist()}
        except (OSError, ValueError, zipfile.BadZipFile):
            return None

    def store(self, key: str, output: Output) -> None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, value in output.items():
                if isinstance(value, pd.DataFrame):
                    archive.writestr(f"{name}.parquet", value.to_parquet(index=False))
                else:
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                        np.save(stream, value, allow_pickle=False)
        _write_through(self.private / "partial", buffer.getvalue())
        (self.private / "partial").replace(self.tasks / f"{key}.zip")

    def manifest(self) -> dict[str, Any] | None:
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            ours = manifest["tool"] == "mnar-testbed" and isinstance(manifest["files"], dict)
            newer = ours and manifest["format"] > RUN_FORMAT
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError):
            ours = False
        if not ours:
            raise InputError(f"{self.path / MANIFEST} is damaged or is not ours. Move it, or choose another folder.")
        if newer:
            raise InputError(f"{self.path} was written by a newer mnar-testbed. Upgrade to open it.")
        return manifest

    def read_results(self, manifest: dict[str, Any]) -> Tables:
        tables = {}
        for name in manifest["files"]:
            if name.startswith("results/"):
                if not self._is_unchanged(name, manifest):
                    raise InputError(f"{self.path / name} is missing or was changed. Run the scenario again.")
                tables[Path(name).stem] = pd.read_parquet(self.path / name)
        return tables

    def refuse_foreign(self, names: Iterable[str]) -> None:
        ours = (self.manifest() or {"files": {}})["files"]
        if foreign := [name for name in names if name not in ours and (self.path / name).exists()]:
            raise InputError(
                f"{self.path / foreign[0]} is not ours and would be replaced. Move it, or choose another --out."
            )

    def publish(self, files: dict[str, bytes], manifest: dict[str, Any]) -> None:
        """Everything is written aside first. One rename then commits it, and only renames remain."""
        self.refuse_foreign(files)
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        listing = {"tool": "mnar-testbed", "format": RUN_FORMAT} | manifest | {"files": digests}
        staging = self.private / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            for name, content in (
                files | {MANIFEST: json.dumps(listing, indent=1, ensure_ascii=False).encode()}
            ).items():
                _write_through(staging / name, content)
                (self.path / name).parent.mkdir(exist_ok=True)
            staging.replace(self.ready)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        try:
            self.finish_publishing()
        finally:
            # After Ctrl-C, complete the change. After kill -9, the next command does.
            self.finish_publishing()

    def finish_publishing(self) -> None:
        if (self.ready / MANIFEST).exists():
            new, old = json.loads((self.ready / MANIFEST).read_bytes()), self.manifest()
            for name in old["files"].keys() - new["files"].keys() if old else ():
                if old and self._is_unchanged(name, old):
                    (self.path / name).unlink()
            for staged in [path for path in self.ready.rglob("*") if path.is_file() and path.name != MANIFEST]:
                staged.replace(self.path / staged.relative_to(self.ready))
            (self.ready / MANIFEST).replace(self.path / MANIFEST)
        shutil.rmtree(self.ready, ignore_errors=True)

    def _is_unchanged(self, name: str, manifest: dict[str, Any]) -> bool:
        path = self.path / name
        inside = path.resolve().is_relative_to(self.path.resolve()) and path.is_file()
        return inside and hashlib.sha256(path.read_bytes()).hexdigest() == manifest["files"][name]


def _unpacked(name: str, content: bytes) -> Any:
    return (np.load if name.endswith(".npy") else pd.read_parquet)(io.BytesIO(content))


def _write_through(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
