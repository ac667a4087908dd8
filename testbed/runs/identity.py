"""What a result depends on, so that a stored one is reused only if computing it again would give the same."""

import hashlib
import json
import platform
import uuid
from collections import Counter
from functools import cache
from importlib import metadata
from pathlib import Path

import joblib

from testbed.core.kinds import Options, as_written, plugins_in, walk
from testbed.core.plugins import UserCode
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


def input_digests(value: object) -> dict[str, str]:
    """By name. Arrays and DataFrames may share one, and are then numbered."""
    digests = {}
    times = Counter[str]()
    for file in input_files(value):
        times[file.name] += 1
        digests[file.name if times[file.name] == 1 else f"{file.name} ({times[file.name]})"] = file.digest
    return digests


def plugin_digests(value: object) -> dict[str, str | None]:
    return {reference: plugin.digest if plugin else None for reference, plugin in plugins_in(value).items()}


def optional_versions(value: object) -> dict[str, str]:
    """Those of the optional packages that these options compute with."""
    names = {name for entry in walk(value) if isinstance(entry, Options) for name in entry._packages}
    return {name: installed_version(name) for name in sorted(names)}


@cache
def installed_version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "")


def task_key(name: str, arguments: tuple[object, ...]) -> str:
    plugins = plugin_digests(arguments)
    known = Options | InputFile | UserCode | list | tuple | dict
    leaves = [leaf for leaf in walk(arguments) if not isinstance(leaf, known)]
    ingredients = [
        name,
        as_written(arguments),
        [joblib.hash(leaf) for leaf in leaves if not isinstance(leaf, str | int | float | None)],
        [file.digest for file in input_files(arguments)],
        environment() | optional_versions(arguments),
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
