"""A scenario with its overrides applied and its sweep expanded, or else all of its mistakes at once."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from testbed.core.errors import InputError
from testbed.core.finished import MANIFEST
from testbed.core.kinds import Part, as_written, explain
from testbed.readers.files import decode
from testbed.scenario.documents import MAX_BYTES, Document, Place, parse
from testbed.scenario.keys import assign
from testbed.scenario.objects import with_world_as_keys
from testbed.scenario.schema import Scenario, schema
from testbed.studies.registry import sections

MAX_POINTS = 5000
MAX_FAILING_POINTS = 30


@dataclass(frozen=True)
class Point:
    values: dict[str, float | str]
    scenario: Scenario


@dataclass(frozen=True)
class Sweep:
    """`data_folder` is where relative paths start, and `digest` that of the scenario's file, if there is one."""

    name: str
    points: list[Point]
    written: dict[str, Any]
    data_folder: Path
    digest: str | None


def load(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    data_dir: str | Path | None = None,
) -> Sweep:
    if isinstance(source, Mapping):
        document = Document("scenario", dict(source))
        folder = data_folder = Path.cwd()
    else:
        path = Path(source).expanduser()
        document = _read(path)
        folder = data_folder = path.absolute().parent
        if isinstance(started_in := document.content.get("started_in"), str) and (folder / MANIFEST).exists():
            data_folder = folder / started_in
        document.content = {"name": path.stem} | document.content
    document.content = with_world_as_keys(document.content)
    context = {"folder": folder, "data_folder": Path(data_dir).expanduser() if data_dir else data_folder}
    return _Expansion(document, context).run(with_world_as_keys(overrides or {}))


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set world.users=500.")
        is_text = key.rpartition(".")[2] in ("name", "label")
        document = Document(key, text) if is_text else parse(text, f"--set {key}")
        if document.problems:
            raise InputError(f"--set {key}: {document.problems[0][1]}")
        if document.content is None and key.strip() in sections():
            raise InputError(f"--set {assignment}: write {key}=false to turn the section off.")
        overrides[key.strip()] = document.content
    return overrides


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. `testbed init` writes a starter scenario.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a scenario. Keep data in their own files.")
    document = parse(decode(content, str(path)), str(path))
    document.digest = hashlib.sha256(content).hexdigest()
    if not document.content or not isinstance(document.content, dict):
        problem = "has no 'key: value' entries" if document.content else "is empty"
        raise InputError(f"{path} {problem}. `testbed init` writes a starter scenario.")
    return document


class _Expansion:
    def __init__(self, document: Document, context: dict[str, Any]) -> None:
        self.document = document
        self.context = context
        self.mistakes = Mistakes(document)

    def run(self, overrides: Mapping[str, Any]) -> Sweep:
        content = self._override(self.document.content, overrides)
        sweep = self._reconcile(content, self._sweep(content), overrides)
        content = {key: value for key, value in content.items() if key != "sweep"}
        names = {key: _names(values) for key, values in sweep.items()}
        points = []
        failing = 0
        for choice in product(*(enumerate(values) for values in sweep.values())):
            chosen = dict(zip(sweep, choice, strict=True))
            scenario = self._validate(content, chosen)
            if scenario:
                points.append(Point({key: names[key][index] for key, (index, _) in chosen.items()}, scenario))
            elif (failing := failing + 1) >= MAX_FAILING_POINTS:
                break
        self.mistakes.raise_all()
        labels = {
            label: None for each in points for study in each.scenario.studies.values() for label in study.compared()
        }
        for place, text in report.mistakes(list(labels)) if (report := points[0].scenario.report) else ():
            self.mistakes.note(place, text)
        self.mistakes.raise_all()
        content.pop("started_in", None)
        written = _plain(content | ({"sweep": sweep} if sweep else {}))
        return Sweep(points[0].scenario.name, points, written, self.context["data_folder"], self.document.digest)

    def _override(self, content: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        for key, value in overrides.items():
            try:
                content, place = assign(content, key, value)
                self.mistakes.overridden[place] = key
            except InputError as error:
                self.mistakes.found.add((0, f"--set {key}: {error}"))
        return content

    def _reconcile(
        self, content: dict[str, Any], sweep: dict[str, list[Any]], overrides: Mapping[str, Any]
    ) -> dict[str, list[Any]]:
        """An override always holds: it pins a key that is swept, and reaches into each value of a swept part."""
        for key in list(sweep):
            try:
                place = assign(content, key, None)[1]
                for at, name in self.mistakes.overridden.items():
                    if at == place:
                        sweep.pop(key, None)
                    elif at[: len(place)] == place and key in sweep:
                        changed = (
                            assign(assign(content, key, value)[0], name, overrides[name])[0] for value in sweep[key]
                        )
                        sweep[key] = [_value_at(each, place) for each in changed]
            except InputError:
                continue  # Reported when the points are made.
        return sweep

    def _sweep(self, content: dict[str, Any]) -> dict[str, list[Any]]:
        written = content.get("sweep") or {}
        sweep = {}
        if not isinstance(written, Mapping):
            self.mistakes.note(("sweep",), "Give keys with their values, as in `world.exposure.power: [0, 0.5, 1]`.")
            return {}
        for key, given in written.items():
            values = given.tolist() if isinstance(given, np.ndarray) else given
            values = list(values) if isinstance(values, list | tuple | range) else [values]
            if isinstance(given, Mapping):
                self.mistakes.note(
                    ("sweep", key), "Write the whole key with dots, as in world.users, and its values as a list."
                )
            elif problem := _sweep_problem(content, str(key), values):
                self.mistakes.note(("sweep", key), problem)
            else:
                sweep[key] = values
        if (count := math.prod(map(len, sweep.values()))) > MAX_POINTS:
            self.mistakes.note(
                ("sweep",), f"This makes {float(min(count, 10**99)):.6g} points; the limit is {MAX_POINTS:,}. Split it."
            )
            return {}
        return sweep

    def _validate(self, content: dict[str, Any], chosen: dict[str, tuple[int, Any]]) -> Scenario | None:
        swept: dict[Place, Place] = {}
        # A whole part is set before any of its options.
        for key, (index, value) in sorted(chosen.items(), key=lambda entry: entry[0].count(".")):
            try:
                content, place = assign(content, key, value)
            except InputError as error:
                self.mistakes.note(("sweep", key), str(error))
                return None
            if place in swept:
                self.mistakes.note(("sweep", key), f"This is the same option as {swept[place][1]}. Keep one.")
            swept[place] = ("sweep", key, index)
        try:
            return schema().model_validate(content, context=self.context)
        except ValidationError as error:
            for found in error.errors():
                origin = next(
                    (swept[place] for place in reversed(swept) if self.mistakes.comes_from(found["loc"], place)), None
                )
                self.mistakes.note(origin or found["loc"], explain(found), origin[:2] if origin else None)
        return None


def _value_at(content: Any, place: Place) -> Any:
    return _value_at(content[place[0]], place[1:]) if place else content


def _sweep_problem(content: dict[str, Any], key: str, values: list[Any]) -> str | None:
    section = key.partition(".")[0]
    if section in ("name", "started_in", "sweep", "report"):
        return "This key cannot be swept. Remove it."
    if section in (*sections(), "data") and section not in content and section != key:
        return f"The scenario has no `{section}` section. Add it, or remove this key."
    if not values:
        return "List at least one value."
    if len(values) <= MAX_POINTS and len(set(_names(values))) < len(values):
        return "A value is listed twice. Remove one, or give each its own `label`."
    return None


def _names(values: list[Any]) -> list[float | str]:
    """What a swept key's column holds: the numbers themselves, or else short text."""
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return values

    def text(value: Any) -> str:
        if isinstance(value, dict) and "label" in value:
            return str(value["label"])
        if isinstance(value, dict):
            return ", ".join(text(entry) if key == "kind" else f"{key} {text(entry)}" for key, entry in value.items())
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [value.name if isinstance(value, Part) else text(_plain(value)) for value in values]


def _plain(value: Any) -> Any:
    """Replace objects given from Python with their description, for the manifest."""
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return f"<{type(value).__name__}>" if getattr(value, "ndim", 0) else as_written(value, to_share=True)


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
