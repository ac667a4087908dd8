"""A report is a list of these elements. HTML and PDF render the same list, and treat all of its text as text."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Heading:
    text: str
    type: str = "heading"


@dataclass(frozen=True)
class Text:
    """With a `name`, it follows the setting that a reader of the HTML chooses, as tables and charts do."""

    text: str
    name: str = ""
    type: str = "text"


@dataclass(frozen=True)
class Answer:
    text: str
    type: str = "answer"


@dataclass(frozen=True)
class Aside:
    text: str
    type: str = "aside"


@dataclass(frozen=True)
class Code:
    text: str
    type: str = "code"


@dataclass(frozen=True)
class Alert:
    subject: str
    text: str
    tone: str
    type: str = "alert"


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are words; the rest are numbers. `tones` colour the second, row by row.

    `bold` and `marks` are by row and column, and `key` explains them. The terminal shows none of the three.
    `notes` stand below it, and `source` names the stored table with its numbers in full.
    A `folded` table starts closed in the HTML, and goes to the appendix of the PDF.
    """

    name: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    source: str = ""
    notes: list[str] = field(default_factory=list)
    tones: list[str] = field(default_factory=list)
    bold: set[tuple[int, int]] = field(default_factory=set)
    marks: dict[tuple[int, int], str] = field(default_factory=dict)
    key: str = ""
    folded: bool = False
    type: str = "table"

    @property
    def full_caption(self) -> str:
        return f"{self.caption} {self.key}".strip()

    @property
    def cells(self) -> list[list[tuple[str, bool]]]:
        """Each cell is its text with its mark, and whether it is bold."""
        return [
            [(f"{self.marks.get((y, x), '')} {text}".lstrip(), (y, x) in self.bold) for x, text in enumerate(row)]
            for y, row in enumerate(self.rows)
        ]


@dataclass(frozen=True)
class Panels:
    """`height` is that of a row of panels and `extra` what the figure adds, in inches. `options` go to `subplots`."""

    count: int
    columns: int
    height: float
    extra: float = 0.5
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    """`plot` draws on the axes that it is given, one for each panel. `legend` has a line's style for each name.

    `plot` may run in a forked process, so read any large table before. `source` names the stored table that it draws.
    """

    name: str
    caption: str
    alt: str
    panels: Panels
    plot: Callable[[list[Any]], None]
    source: str = ""
    legend: dict[str, dict[str, Any]] = field(default_factory=dict)
    type: str = "picture"


@dataclass(frozen=True)
class Formula:
    """`source` is Typst mathematics, always our own; `alt` says the same in plain text."""

    source: str
    alt: str
    type: str = "formula"


Element = Answer | Alert | Aside | Heading | Text | Code | Table | Chart | Formula


def folded(*tables: Table | None) -> list[Table]:
    return [replace(table, folded=True) for table in tables if table]
