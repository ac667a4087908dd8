"""Fill the templates for HTML and PDF from the same elements."""

import base64
import json
from collections import Counter
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2

from testbed.display.blocks import Chart, Element, Formula, Table
from testbed.display.layout import COLUMN, MAX_HEIGHT, height_of, width_of
from testbed.report.typesetting import typeset

# A browser that darkens the page leaves pictures alone, so black type needs its own white.
FORMULA_PAGE = "#set page(width: auto, height: auto, margin: 4pt, fill: white)\n#set text(size: 12pt)\n"
PAGES = jinja2.Environment(loader=jinja2.PackageLoader("testbed.report"), autoescape=True, trim_blocks=True)
# In inches, the tallest column of panels that fits beside the findings.
TALLEST_BESIDE = 5.2

# An element as plain values.
Shown = dict[str, Any]


def key_of(element: Element) -> str:
    """An element keeps this key from one setting to the next. It is empty if the element has no name."""
    return f"{element.type} {name}" if (name := getattr(element, "name", "")) else ""


def shown(element: Element, links: dict[str, str], svg: bytes = b"", narrow: bytes = b"") -> Shown:
    """`links` has the paths of its files, by format. A chart has its `svg`, and the same in one column."""
    if isinstance(element, Chart):
        own = {
            "caption": element.caption,
            "alt": element.alt,
            "svg": _encoded(svg),
            "narrow": _encoded(narrow) if narrow != svg else "",
            # Even one method's rows can pass a page, if its label is long enough.
            "inches": width_of(element) * min(1.0, MAX_HEIGHT / height_of(element)),
            "fits_beside": height_of(element, COLUMN) <= TALLEST_BESIDE,
        }
    elif isinstance(element, Table):
        names = "header", "text_columns", "tones", "folded", "cells", "notes"
        own = {name: getattr(element, name) for name in names} | {"caption": element.full_caption}
    elif isinstance(element, Formula):
        own = vars(element) | {"svg": _encoded(typeset(f"{FORMULA_PAGE}$ {element.source} $", {}, "svg"))}
    else:
        own = vars(element)
    return own | {"type": element.type, "key": key_of(element), "links": links}


def _encoded(picture: bytes) -> str:
    return base64.b64encode(picture).decode()


@dataclass(frozen=True)
class Document:
    """`others` has, by point, the elements that differ there."""

    title: str
    subtitle: str
    blocks: list[Shown]
    settings: dict[int, str] = field(default_factory=dict)
    others: dict[int, list[Shown]] = field(default_factory=dict)
    points: int = 1

    def pdf(self) -> bytes:
        blocks = self._numbered()
        files = {f"{each['number']}svg": base64.b64decode(each["svg"]) for each in blocks if each["type"] == "picture"}
        entries = [{name: value for name, value in each.items() if name not in ("svg", "narrow")} for each in blocks]
        files["content.json"] = json.dumps(self._head() | {"blocks": entries}).encode()
        return typeset((resources.files("testbed.report") / "templates/report.typ").read_text("utf-8"), files, "pdf")

    def html(self, template: str = "report.html") -> str:
        blocks = self._numbered()
        for block in blocks:
            alike = ((point, each) for point, differing in self.others.items() for each in differing)
            block["variants"] = {
                point: each | {"number": block["number"]} for point, each in alike if each["key"] == block["key"]
            }
        opening = next((place for place, block in enumerate(blocks) if block["type"] == "heading"), len(blocks))
        choice = {"settings": self.settings if any(self.others.values()) else {}, "points": self.points}
        parts = {"opening": blocks[:opening], "blocks": blocks[opening:]}
        return PAGES.get_template(template).render(self._head() | choice | parts)

    def _head(self) -> dict[str, Any]:
        return {"title": self.title, "subtitle": self.subtitle}

    def _numbered(self) -> list[Shown]:
        counts = Counter[str]()
        numbered = []
        for block in self.blocks:
            series = {"picture": "Figure ", "table": "Table A" if block.get("folded") else "Table "}.get(
                block["type"], ""
            )
            counts[series] += 1
            numbered.append(block | {"number": f"{series}{counts[series]}." if series else ""})
        return numbered
