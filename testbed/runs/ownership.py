"""A file may be replaced or deleted only if we wrote it, it is unchanged, and it is not an input."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from testbed.core.errors import InputError

CURE = "Move or rename what is in the way, or choose another --out."


@dataclass(frozen=True)
class Ownership:
    """`written` has the digest of each file as we wrote it. `inputs` are digests too, which no link can disguise."""

    folder: Path
    written: Mapping[str, str]
    inputs: Collection[str]

    def is_unchanged(self, name: str) -> bool:
        path = self.folder / name
        return name in self.written and path.is_file() and digest(path) == self.written[name]

    def is_input(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and digest(path) in self.inputs

    def may_replace(self, name: str) -> bool:
        return not self._objection(name)

    def require_replaceable(self, names: Iterable[str], cure: str = CURE) -> None:
        """Name every file in the way, so that the cure works at the first try."""
        objections = dict.fromkeys(filter(None, map(self._objection, dict.fromkeys(names))))
        if objections:
            raise InputError("\n".join([*objections, cure]))

    def _objection(self, name: str) -> str:
        path = self.folder / name
        if os.path.lexists(path.parent) and not path.parent.is_dir():
            return f"{path.parent} is a file, where a folder is needed."
        if not os.path.lexists(path):
            return ""
        content = digest(path) if path.is_file() else None
        if content in self.inputs:
            return f"{path} is an input, and would be replaced."
        if name not in self.written:
            return f"{path} is not ours, and would be replaced."
        return "" if content == self.written[name] else f"{path} was changed after we wrote it, and would be replaced."


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
