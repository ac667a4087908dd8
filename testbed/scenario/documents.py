"""YAML text to plain values, with the line of each, within limits that no real scenario comes near."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from testbed.core.errors import InputError

MAX_BYTES = 200_000
MAX_DEPTH = 30
MAX_VALUES = 100_000
TAG = "tag:yaml.org,2002:"

Place = tuple[str | int, ...]


@dataclass
class Document:
    name: str
    content: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    problems: list[tuple[int, str]] = field(default_factory=list)
    digest: str | None = None

    def line_of(self, place: Place) -> int:
        """The line of the deepest part of the place that the file spells out; 0 if none."""
        found: Place = ()
        for step in place:
            # A single value where a list is allowed has no index.
            if (*found, step) in self.lines:
                found = (*found, step)
            elif not isinstance(step, int):
                break
        return self.lines.get(found, 0) if found else 0


def parse(text: str, name: str) -> Document:
    document = Document(name)
    try:
        with warnings.catch_warnings(action="ignore"):
            _refuse_deep_nesting(text, name)
            yaml = YAML(typ="safe", pure=True)
            root = yaml.compose(text)
            document.content = None if root is None else _Builder(document, yaml).build(root, ())
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except (YAMLError, AssertionError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError(f"{name}, line {line}: {str(error).splitlines()[0]}. Remove it.") from None
    return document


def _refuse_deep_nesting(text: str, name: str) -> None:
    """Composing recurses, so look at the flat stream of events first."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{name}, line {event.start_mark.line + 1}: nested over {MAX_DEPTH} deep. Flatten it.")


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> InputError:
    line = (error.problem_mark or error.context_mark).line + 1
    tabs = [number for number, content in enumerate(text.split("\n"), 1) if "\t" in content.partition("#")[0]]
    if line in tabs:
        return InputError(
            f"{name}, line {line}: a tab. Use spaces (tabs are on line {', '.join(map(str, tabs[:20]))})."
        )
    if "escape" in str(error.problem):
        return InputError(f"{name}, line {line}: a backslash inside double quotes. Use single quotes around a path.")
    since = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return InputError(f"{name}, line {line}: {error.problem}{since}. Check the indentation, brackets and quotes.")


class _Builder:
    def __init__(self, document: Document, yaml: YAML) -> None:
        self.document = document
        self.yaml = yaml
        self.values = 0

    def build(self, node: nodes.Node, place: Place, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, f"aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels. Use fewer.")
        self.document.lines.setdefault(place, node.start_mark.line + 1)
        if str(node.tag).removeprefix(TAG) not in (
            "map",
            "seq",
            "str",
            "int",
            "float",
            "bool",
            "null",
            "timestamp",
            "value",
        ):
            raise self._error(node, f"the tag {node.tag} is not allowed. Remove it, or put the text in quotes.")
        if isinstance(node, nodes.MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, nodes.SequenceNode):
            return [self.build(entry, (*place, index), depth + 1) for index, entry in enumerate(node.value)]
        # A label such as 007 or 1e3 stays as it was typed.
        typed = str(node.tag).removeprefix(TAG) in ("int", "float", "bool", "null")
        if not typed or (place[-1:] in (("name",), ("label",)) and node.value):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            return node.value

    def _mapping(self, node: nodes.Node, place: Place, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        inherited: list[nodes.Node] = []
        for key, value in node.value:
            if not isinstance(key, nodes.ScalarNode):
                raise self._error(key, "a key must be plain text. Look for a stray bracket or brace.")
            if key.tag == TAG + "merge":
                inherited += value.value if isinstance(value, nodes.SequenceNode) else [value]
            elif key.value in entries:
                first = self.document.lines[(*place, key.value)]
                message = f"'{key.value}' is already given on line {first}. Keep one."
                self.document.problems.append((key.start_mark.line + 1, message))
            else:
                self.document.lines.setdefault((*place, key.value), key.start_mark.line + 1)
                entries[key.value] = self.build(value, (*place, key.value), depth + 1)
        for parent in inherited:
            if not isinstance(parent, nodes.MappingNode):
                raise self._error(parent, "'<<' can merge only 'key: value' entries. Point it at some.")
            entries = self.build(parent, place, depth + 1) | entries
        return entries

    def _error(self, node: nodes.Node, message: str) -> InputError:
        return InputError(f"{self.document.name}, line {node.start_mark.line + 1}: {message}")
