"""Load the user's own code, named as `my_module:my_name`."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from modulefinder import ModuleFinder
from pathlib import Path

import cloudpickle

from testbed.errors import InputError, suggest

# Top-level module -> digest of the source that is in memory.
_loaded: dict[str, str] = {}


def load(reference: str, folder: Path) -> tuple[object, str | None]:
    """The named object and a digest of its source, if any. A module in `folder` comes before an installed one."""
    module_name, _, attribute = reference.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise InputError(f"'{reference}' should read my_module:MyClass, with no folder and no '.py'.")
    top = module_name.partition(".")[0]
    beside = (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()
    if not beside and top not in sys.modules and importlib.util.find_spec(top) is None:
        raise InputError(f"There is no module '{top}'. Put {top}.py in {folder}, or install it.")
    # Python judges cached bytecode by the second, which would miss a quick edit.
    saved = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [str(folder)] * beside + sys.path, True
    try:
        sources = _local_sources(module_name, folder) if beside else _installed_sources(top)
        digest = hashlib.sha256(b"\0".join(path.read_bytes() for _, path in sorted(sources.items()))).hexdigest()
        _forget_stale(top, sources, digest, beside)
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"Importing '{module_name}' failed:\n{_own_traceback(error)}") from error
    finally:
        sys.path, sys.dont_write_bytecode = saved
    _loaded[top] = digest
    # Workers get the code with each task, so they need no copy of the file and cannot hold an old one.
    for name in sources.keys() & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[name])
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"Module '{module_name}' has no '{attribute}'. {suggest(attribute, classes)}")
    return getattr(module, attribute), digest if sources else None


def _local_sources(module_name: str, folder: Path) -> dict[str, Path]:
    """The module and whatever it imports from the same folder."""
    finder = ModuleFinder(path=[str(folder)])
    finder.import_hook(module_name)
    files = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    return {name: Path(file) for name, file in files.items() if file}


def _installed_sources(top: str) -> dict[str, Path]:
    """Every source file of an importable package. A notebook's `__main__` has none."""
    spec = None if top in ("__main__", "testbed") else importlib.util.find_spec(top)
    if spec is None:
        return {}
    if not spec.submodule_search_locations:
        return {top: Path(spec.origin)} if spec.has_location and spec.origin else {}
    return {
        ".".join([top, *path.relative_to(root).with_suffix("").parts]).removesuffix(".__init__"): path
        for root in spec.submodule_search_locations
        for path in Path(root).rglob("*.py")
    }


def _forget_stale(top: str, sources: dict[str, Path], digest: str, beside: bool) -> None:
    if _loaded.get(top, None if beside else digest) == digest:
        return
    if beside and (taken := sources.keys() & (sys.stdlib_module_names | {"testbed"})):
        raise InputError(f"{min(taken)}.py would hide the module of that name. Rename the file.")
    for name in sources:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


def _own_traceback(error: Exception) -> str:
    trace = traceback.TracebackException.from_exception(error)
    plumbing = ("importlib", "modulefinder", __file__)
    trace.stack[:] = [frame for frame in trace.stack if not any(word in frame.filename for word in plumbing)]
    return "".join(trace.format()).rstrip()
