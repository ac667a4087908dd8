"""Fill the templates for HTML and PDF from the same elements."""

import base64
import json
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import typst

from testbed.display.blocks import Chart, Element, Findings, Formula, Table
from testbed.display.layout import MAX_HEIGHT, height_of

# A browser that darkens the page leaves pictures alone, so black type needs its own white.
FORMULA_PAGE = "#set page(width: auto, height: auto, margin: 4pt, fill: white)\n#set text(size: 12pt)\n"
PAGES = jinja2.Environment(loader=jinja2.PackageLoader("testbed.report"), autoescape=True, trim_blocks=True)


def key_of(element: Element) -> str:
    """An element keeps this key from one setting to the next. It is empty if the element has no name."""
    return f"{element.type} {name}" if (name := getattr(element, "name", "")) else ""


@dataclass(frozen=True)
class Document:
    """`pictures` has each chart's SVG, by its `id`. `others` has, by point, the elements that differ there."""

    title: str
    subtitle: str
    blocks: list[Element]
    pictures: dict[int, bytes]
    settings: dict[int, str] = field(default_factory=dict)
    others: dict[int, list[Element]] = field(default_factory=dict)
    points: int = 1

    def pdf(self) -> bytes:
        files = {f"{each.name}.svg": self.pictures[id(each)] for each in self.blocks if isinstance(each, Chart)}
        entries = [_plain(element) | {"number": number} for element, number in self._numbered()]
        files["content.json"] = json.dumps(self._head() | {"blocks": entries}).encode()
        return _typeset((resources.files("testbed.report") / "templates/report.typ").read_text("utf-8"), files, "pdf")

    def html(self, template: str = "report.html") -> str:
        entries = []
        for element, number in self._numbered():
            variants = {
                point: self._with_picture(other) | {"number": number}
                for point, differing in self.others.items()
                for other in differing
                if key_of(other) == key_of(element)
            }
            entries.append(self._with_picture(element) | {"number": number, "variants": variants})
        settings = self.settings if any(self.others.values()) else {}
        return PAGES.get_template(template).render(
            self._head() | {"blocks": entries, "settings": settings, "points": self.points}
        )

    def _head(self) -> dict[str, Any]:
        return {"title": self.title, "subtitle": self.subtitle}

    def _numbered(self) -> list[tuple[Element, str]]:
        counts = Counter[str]()
        numbered = []
        for element in self.blocks:
            if isinstance(element, Table):
                series = "Table A" if element.folded else "Table "
            else:
                series = "Figure " if isinstance(element, Chart) else ""
            counts[series] += 1
            numbered.append((element, f"{series}{counts[series]}." if series else ""))
        return numbered

    def _with_picture(self, element: Element) -> dict[str, Any]:
        if isinstance(element, Formula):
            picture = _typeset(f"{FORMULA_PAGE}$ {element.source} $", {}, "svg")
        else:
            picture = self.pictures.get(id(element), b"")
        return _plain(element) | {"data": base64.b64encode(picture).decode()}


def _plain(element: Element) -> dict[str, Any]:
    if isinstance(element, Chart):
        # Even one method's rows can pass a page, if its label is long enough.
        scale = min(1.0, MAX_HEIGHT / height_of(element))
        return {
            "type": element.type,
            "name": element.name,
            "caption": element.caption,
            "alt": element.alt,
            "scale": scale,
        }
    if isinstance(element, Table):
        shared = {
            name: getattr(element, name) for name in ("type", "header", "text_columns", "tones", "folded", "cells")
        }
        return shared | {"caption": element.full_caption}
    if isinstance(element, Findings):
        return {"type": element.type, "findings": [vars(each) | {"value": None} for each in element.findings]}
    return vars(element)


def _typeset(source: str, files: dict[str, bytes], kind: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"main.typ": source.encode()}).items():
            (Path(folder) / name).write_bytes(content)
        # System fonts matter only for users' text, which formulas never hold.
        return typst.compile(str(Path(folder) / "main.typ"), format=kind, ignore_system_fonts=kind == "svg")
