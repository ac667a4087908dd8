"""A run's folder: one writer at a time, and reports replaced as a whole."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, SoftFileLock, Timeout

from testbed.core.errors import InputError
from testbed.core.finished import Run
from testbed.core.spooled import SpooledTable
from testbed.runs.store import write_through
from testbed.studies.registry import large_tables, sections

RUN_FORMAT = 1
MANIFEST = "manifest.json"


def require_run(path: Path) -> None:
    if RunFolder(path).manifest() is None and not RunFolder(path).ready.exists():
        raise InputError(f"{path} holds no finished run (no manifest.json). Give the folder that `testbed run` wrote.")


def read_run(path: Path) -> Run:
    """It writes nothing, unless a killed run left its reports half moved."""
    require_run(path)
    with open_folder(path) if RunFolder(path).ready.exists() else nullcontext(RunFolder(path)) as folder:
        return folder.read_run()


@contextmanager
def open_folder(path: Path) -> Iterator["RunFolder"]:
    folder = RunFolder(path)
    # Checked first, so that a stranger's folder is left exactly as it was.
    if not folder.ready.exists():
        folder.refuse_foreign(["report.html", "report.pdf", *(f"{name}.csv" for name in sections())])
    try:
        folder.tasks.mkdir(parents=True, exist_ok=True)
        lock = _lock(folder.private / "lock")
    except Timeout as held:
        cure = f"Wait for it, or choose another --out. If there is no such run, delete {held.lock_file}."
        raise InputError(f"Another run is writing to {path}. {cure}") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another --out.") from None
    with lock:
        folder.finish_publishing()
        yield folder


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.private = path / ".testbed"
        self.tasks = self.private / "tasks"
        self.ready = self.private / "ready"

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
            raise self._damaged()
        if newer:
            raise InputError(f"{self.path} was written by a newer mnar-testbed. Upgrade to open it.")
        return manifest

    def read_run(self) -> Run:
        manifest = self.manifest() or {}
        tables = {}
        large = {}
        if not {"name", "scenario", "points", "versions", "inputs", "plugins"} <= manifest.keys():
            raise self._damaged()
        for file in manifest["files"]:
            if file.startswith("results/"):
                if not self._is_unchanged(file, manifest):
                    raise InputError(f"{self.path / file} is missing or was changed. Run the scenario again.")
                with (self.path / file).open("rb") as stream:
                    if (name := Path(file).stem) in large_tables():
                        large[name] = SpooledTable(stream)
                    else:
                        tables[name] = pd.read_parquet(stream)
        return Run(tables, manifest, large)

    def _damaged(self) -> InputError:
        if not self.tasks.is_dir():
            return InputError(f"{self.path / MANIFEST} is damaged or is not ours. Choose another folder.")
        return InputError(
            f"{self.path / MANIFEST} is damaged. Move everything but .testbed out of that folder and run the scenario "
            "again: finished tasks will not be repeated."
        )

    def refuse_foreign(self, names: Iterable[str]) -> None:
        ours = (self.manifest() or {"files": {}})["files"]
        if foreign := [name for name in names if name not in ours and (self.path / name).exists()]:
            raise InputError(
                f"{self.path / foreign[0]} is not ours and would be replaced. Move it, or choose another --out."
            )

    def publish(self, files: Mapping[str, bytes | Iterable[bytes]], manifest: dict[str, Any]) -> None:
        """Everything is written aside first. One rename then commits it, and only renames remain."""
        self.refuse_foreign(files)
        staging = self.private / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            for name, content in files.items():
                write_through(staging / name, [content] if isinstance(content, bytes) else content)
                (self.path / name).parent.mkdir(exist_ok=True)
            listing = {"tool": "mnar-testbed", "format": RUN_FORMAT} | manifest
            listing["files"] = {name: _digest(staging / name) for name in files}
            write_through(staging / MANIFEST, [json.dumps(listing, indent=1, ensure_ascii=False).encode()])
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
            new = json.loads((self.ready / MANIFEST).read_bytes())
            old = self.manifest()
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
        return inside and _digest(path) == manifest["files"][name]


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _lock(path: Path) -> Any:
    try:
        return FileLock(path, timeout=0).acquire()
    except NotImplementedError:
        # The file system has no flock, so the lock is the file itself.
        return SoftFileLock(path.with_suffix(".soft"), timeout=0).acquire()
