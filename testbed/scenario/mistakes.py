"""A scenario's mistakes, each traced to the line or the `--set` that caused it."""

from testbed.core.errors import InputError
from testbed.scenario.documents import Document, Place


class Mistakes:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.found = {(line, f"{document.name}, line {line}: {text}") for line, text in document.problems}
        self.overridden: dict[Place, str] = {}

    def comes_from(self, mistake: Place, assigned: Place) -> bool:
        """Whether a mistake lies in an assigned value, or on a part of the way to it that the file does not have."""
        on_the_way = assigned[: len(mistake)] == mistake and mistake not in self.document.lines and bool(mistake)
        return mistake[: len(assigned)] == assigned or on_the_way

    def note(self, place: Place, text: str, shown: Place | None = None) -> None:
        line = self.document.line_of(place)
        where = f"{self.document.name}, line {line}" if line else self.document.name
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in shown or place).lstrip(".")
        if override := next((key for at, key in self.overridden.items() if self.comes_from(place, at)), None):
            line = 0
            where = f"--set {override}"
            key = "" if key == override else key
        self.found.add((line, f"{where}: {key}: {text}" if key else f"{where}: {text}"))

    def raise_all(self) -> None:
        if self.found:
            raise InputError("\n".join(text for _, text in sorted(self.found)))
