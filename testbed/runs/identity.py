"""What a result depends on, so that a stored one is reused only if computing it again would give the same."""

import hashlib
import json
import platform
import uuid
from functools import cache
from importlib import metadata
from pathlib import Path

import joblib

from testbed.core.kinds import Options, Part, as_written, walk
from testbed.readers.files import InputFile

COMPUTING = ("numpy", "scipy", "numba", "llvmlite", "pandas", "pyarrow", "pydantic", "optuna")
NO_TASK_RUNS = {"report", "display", "report.py", "finished.py", "titles.py", "cli.py"}
PRESENTING = ("statsmodels", "matplotlib", "typst")


@cache
def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("mnar-testbed", *COMPUTING, *PRESENTING)}
    return {"python": platform.python_version()} | packages


@cache
def environment() -> dict[str, str]:
    """The packages that compute, and our own source, which can change while the version number stays."""
    root = Path(__file__).parents[1]
    sources = sorted(path for path in root.rglob("*.py") if not NO_TASK_RUNS & set(path.relative_to(root).parts))
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
    return {name: versions()[name] for name in ("mnar-testbed", *COMPUTING)} | {"source": digest[:16]}


def input_files(value: object) -> list[InputFile]:
    return list(dict.fromkeys(entry for entry in walk(value) if isinstance(entry, InputFile)))


def plugin_digests(value: object) -> dict[str, str | None]:
    plugins = [part for part in walk(value) if isinstance(part, Part) and ":" in part.kind]
    return {part.kind: part.plugin.digest if part.plugin else None for part in plugins}


def task_key(name: str, arguments: tuple[object, ...]) -> str:
    plugins = plugin_digests(arguments)
    leaves = [leaf for leaf in walk(arguments) if not isinstance(leaf, Options | InputFile | list | tuple | dict)]
    ingredients = [
        name,
        as_written(arguments),
        [joblib.hash(leaf) for leaf in leaves if not isinstance(leaf, str | int | float | None)],
        [file.digest for file in input_files(arguments)],
        environment(),
        platform.python_version(),
        # Code without a source file, as in a notebook, cannot be recognised again.
        [digest or uuid.uuid4().hex for digest in plugins.values()],
        _installed() if plugins else None,
    ]
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _installed() -> list[str]:
    """A plug-in may use any package."""
    return sorted({f"{package.name} {package.version}" for package in metadata.distributions()})
