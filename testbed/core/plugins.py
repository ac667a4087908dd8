"""Load the user's own code, named as `my_module:my_name`, here and in workers."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import read_only
from testbed.core.errors import InputError, suggest

MAX_COPIED_CELLS = 2**22
# Module name -> digest of the source that is in memory.
_loaded: dict[str, str] = {}
_importing = threading.Lock()


@dataclass(frozen=True)
class Plugin:
    """A module with the source files it depends on, by path below `root`. It travels with each task that needs it.

    cloudpickle alone would lose the modules that its functions import when they run. Resuming needs the digest too.
    """

    module: str
    root: Path
    sources: dict[Path, bytes]
    installed: bool

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(content for _, content in sorted(self.sources.items()))).hexdigest()

    def activate(self) -> ModuleType:
        """Import exactly these sources: not an older version in memory, and from a copy if the files are not here."""
        with _importing:
            # An installed package that the user imported themselves is taken as it is.
            if _loaded.get(self.module, self.digest if self.installed else None) != self.digest:
                # A folder without `__init__.py` has no source, but it keeps its modules as attributes.
                for path in {each for source in self.sources for each in (source.with_suffix(""), *source.parents)}:
                    sys.modules.pop(".".join(path.parts), None)
            root = str(self._find_or_copy())
            # Python judges cached bytecode by the second, which would miss a quick edit.
            path_before = sys.path
            bytecode_before = sys.dont_write_bytecode
            sys.path = [root, *sys.path]
            sys.dont_write_bytecode = True
            importlib.invalidate_caches()
            try:
                module = importlib.import_module(self.module)
            finally:
                # Left at the end, for imports inside the plug-in's functions.
                sys.path = list(dict.fromkeys([*path_before, root]))
                sys.dont_write_bytecode = bytecode_before
            _loaded[self.module] = self.digest
            return module

    def _find_or_copy(self) -> Path:
        if all(
            (self.root / path).is_file() and (self.root / path).read_bytes() == text
            for path, text in self.sources.items()
        ):
            return self.root
        root = Path(_scratch().name) / self.digest
        for path, text in self.sources.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(text)
        return root


@dataclass(frozen=True)
class UserCode:
    """A function or class of the user's that is no part of ours. It is written as its `reference`."""

    reference: str
    target: Any
    plugin: Plugin | None = None

    @classmethod
    def given(cls, target: object) -> "UserCode":
        named: Any = target if hasattr(target, "__name__") else getattr(target, "func", type(target))
        return cls(getattr(named, "__name__", type(named).__name__), target)

    def __str__(self) -> str:
        return self.reference


def load(reference: str, folder: Path) -> tuple[object, Plugin | None]:
    """The named object, and its source if it has any. A module in `folder` comes before an installed one."""
    name, _, attribute = reference.partition(":")
    if name.endswith(".py") or not all(part.isidentifier() for part in [*name.split("."), attribute]):
        raise InputError(f"'{reference}' should read my_module:MyClass, with no folder and no '.py'.")
    top = name.partition(".")[0]
    beside = bool(_source_of([top], folder) or _source_of(name.split("."), folder))
    if beside and top in sys.stdlib_module_names | {"testbed"}:
        raise InputError(f"{top}.py would hide the module of that name. Rename the file.")
    if not beside and top not in sys.modules and importlib.util.find_spec(top) is None:
        raise InputError(f"There is no module '{top}'. Put {top}.py in {folder}, or install it.")
    try:
        root, files = (folder, _local_files(name, folder)) if beside else _installed_files(top)
        sources = {path.relative_to(root): path.read_bytes() for path in files}
        plugin = Plugin(name, root, sources, installed=not beside) if files else None
        module = plugin.activate() if plugin else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing '{name}' failed:\n{_own_traceback(error)}") from error
    if not hasattr(module, attribute):
        defined = [key for key, value in vars(module).items() if isinstance(value, type | FunctionType)]
        raise InputError(f"Module '{name}' has no '{attribute}'. {suggest(attribute, defined)}")
    return getattr(module, attribute), plugin


def copy_for_plugin(value: Any) -> Any:
    """Copy every array in the value. Unlike `deepcopy`, give a read-only view of a large one, to spare the memory.

    Sparse matrices are always copied: `setdiag` and the like replace their arrays, which no flag prevents.
    """
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= MAX_COPIED_CELLS else read_only(value)
    if sparse.issparse(value):
        return value.copy()
    if isinstance(value, pd.Index):
        return value.copy(deep=True)
    if is_dataclass(value) and not isinstance(value, type):
        names = [part.name for part in fields(value) if part.init]
        return replace(value, **{name: copy_for_plugin(vars(value)[name]) for name in names})
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(copy_for_plugin, value))
    return value


def _local_files(name: str, folder: Path) -> list[Path]:
    """The module and whatever it imports from the same folder. Python's `modulefinder` needs every `__init__.py`."""
    files: list[Path] = []
    waiting = [name.split(".")]
    while waiting:
        parts = waiting.pop()
        if not parts or parts[0] in sys.stdlib_module_names | {"testbed"}:
            continue
        waiting.append(parts[:-1])
        if (file := _source_of(parts, folder)) and file not in files:
            files.append(file)
            waiting += _imports_of(file, file.parent.relative_to(folder).parts)
    return files


def _source_of(parts: list[str], folder: Path) -> Path | None:
    place = folder.joinpath(*parts)
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)


def _imports_of(file: Path, package: tuple[str, ...]) -> Iterator[list[str]]:
    """Every name that may be a module, split at its dots."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def _installed_files(top: str) -> tuple[Path, list[Path]]:
    """Every source file of an importable package. A notebook's `__main__` has none."""
    spec = None if top in ("__main__", "testbed") else importlib.util.find_spec(top)
    if spec and spec.submodule_search_locations:
        package = Path(next(iter(spec.submodule_search_locations)))
        return package.parent, list(package.rglob("*.py"))
    if spec and spec.has_location and spec.origin:
        return Path(spec.origin).parent, [Path(spec.origin)]
    return Path(), []


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="testbed-plugins-")


def _own_traceback(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    plumbing = ("importlib", ast.__file__, __file__)
    trace.stack[:] = [frame for frame in trace.stack if not any(word in frame.filename for word in plumbing)]
    return "".join(trace.format()).rstrip()
