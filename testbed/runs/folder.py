"""A run's folder: one writer at a time, and reports replaced as a whole."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, SoftFileLock, Timeout

from testbed.core.errors import InputError
from testbed.core.finished import MANIFEST, Run
from testbed.core.spooled import SpooledTable
from testbed.runs.migration import from_format_1
from testbed.runs.ownership import CURE, Ownership, digest
from testbed.runs.store import write_through
from testbed.studies.registry import large_tables

RUN_FORMAT = 2


def require_run(path: Path) -> None:
    if RunFolder(path).manifest() is None and not RunFolder(path).ready.exists():
        raise InputError(f"{path} holds no finished run (no manifest.json). Give the folder that `testbed run` wrote.")


def read_run(path: Path) -> Run:
    """It writes nothing, unless a killed run left its reports half moved."""
    require_run(path)
    with open_folder(path) if RunFolder(path).ready.exists() else nullcontext(RunFolder(path)) as folder:
        return folder.read_run()


def inputs_of(manifest: Mapping[str, Any]) -> set[str]:
    """The digests of the files that a run read, its scenario among them."""
    return {*manifest.get("inputs", {}).values(), manifest.get("scenario_file") or ""}


@contextmanager
def open_folder(path: Path, tables: Collection[str] = (), inputs: Collection[str] = ()) -> Iterator["RunFolder"]:
    """Given the `tables` that will be written, refuse at once if a file is in their way. `inputs` are digests."""
    folder = RunFolder(path, inputs)
    is_half_moved = folder.ready.exists()
    # Checked first, so that a stranger's folder is left exactly as it was.
    if not is_half_moved:
        folder.require_room(tables)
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
        if is_half_moved:
            folder.require_room(tables)
        yield folder


class RunFolder:
    def __init__(self, path: Path, inputs: Collection[str] = ()) -> None:
        self.path = path
        self.inputs = inputs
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
        ownership = self.ownership()
        for file in manifest["files"]:
            if file.startswith("results/"):
                if not (self._is_inside(file) and ownership.is_unchanged(file)):
                    raise InputError(
                        f"{self.path / file} is missing or was changed. Move it away if it is there, and run the "
                        "scenario again."
                    )
                with (self.path / file).open("rb") as stream:
                    if (name := Path(file).stem) in large_tables():
                        large[name] = SpooledTable(stream)
                    else:
                        tables[name] = pd.read_parquet(stream)
        run = Run(tables, manifest, large)
        return from_format_1(run) if manifest["format"] == 1 else run

    def _damaged(self) -> InputError:
        if not self.tasks.is_dir():
            return InputError(f"{self.path / MANIFEST} is damaged or is not ours. Choose another folder.")
        return InputError(
            f"{self.path / MANIFEST} is damaged. Move everything but .testbed out of that folder and run the scenario "
            "again: finished tasks will not be repeated."
        )

    def ownership(self, inputs: Collection[str] = ()) -> Ownership:
        return Ownership(self.path, (self.manifest() or {"files": {}})["files"], {*self.inputs, *inputs})

    def require_room(self, tables: Collection[str]) -> None:
        """Figures and LaTeX tables are named as they are made, so those of the last run stand in for them."""
        if tables:
            ownership = self.ownership()
            names = ["report.html", "report.pdf", *(name for name in ownership.written if "/" in name)]
            names += [name for table in tables for name in (f"{table}.csv", f"results/{table}.parquet")]
            ownership.require_replaceable(names)

    def publish(
        self, files: Mapping[str, bytes | Iterable[bytes]], manifest: dict[str, Any], kept: Collection[str] = ()
    ) -> None:
        """Everything is written aside first. One rename then commits it, and only renames remain.

        Those of `kept` that are ours stay as they are, and stay ours.
        """
        ownership = self.ownership(inputs_of(manifest))
        ownership.require_replaceable(files, f"{CURE} In this folder, finished tasks will not be repeated.")
        staging = self.private / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            for name, content in files.items():
                write_through(staging / name, [content] if isinstance(content, bytes) else content)
                (self.path / name).parent.mkdir(exist_ok=True)
            digests = {name: digest(staging / name) for name in files}
            digests |= {name: ownership.written[name] for name in kept if name in ownership.written}
            listing = {"tool": "mnar-testbed", "format": RUN_FORMAT} | manifest | {"files": digests}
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
        """After a kill, the user may have changed a file that was still to be replaced. That one stays."""
        if (self.ready / MANIFEST).exists():
            new = json.loads((self.ready / MANIFEST).read_bytes())
            ownership = self.ownership(inputs_of(new))
            for name in ownership.written.keys() - new["files"].keys():
                if self._is_inside(name) and ownership.may_replace(name):
                    (self.path / name).unlink(missing_ok=True)
            for name in new["files"]:
                if (self.ready / name).exists() and ownership.may_replace(name):
                    (self.path / name).parent.mkdir(exist_ok=True)
                    (self.ready / name).replace(self.path / name)
            (self.ready / MANIFEST).replace(self.path / MANIFEST)
        shutil.rmtree(self.ready, ignore_errors=True)

    def _is_inside(self, name: str) -> bool:
        return (self.path / name).resolve().is_relative_to(self.path.resolve())


def _lock(path: Path) -> Any:
    try:
        return FileLock(path, timeout=0).acquire()
    except NotImplementedError:
        # The file system has no flock, so the lock is the file itself.
        return SoftFileLock(path.with_suffix(".soft"), timeout=0).acquire()
