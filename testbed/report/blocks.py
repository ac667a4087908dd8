"""A report is a list of these blocks. HTML and PDF render the same list, and treat all of its text as text."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Heading:
    text: str
    type: str = "heading"


@dataclass(frozen=True)
class Text:
    text: str
    type: str = "text"


@dataclass(frozen=True)
class Code:
    text: str
    type: str = "code"


@dataclass(frozen=True)
class Finding:
    """`tone` is a verdict, `problem`, or empty."""

    subject: str
    text: str
    tone: str = ""


@dataclass(frozen=True)
class Findings:
    findings: list[Finding]
    type: str = "findings"


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are words; the rest are numbers."""

    name: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    tones: list[list[str]] = field(default_factory=list)
    type: str = "table"

    def __post_init__(self) -> None:
        verdicts = ("unbiased", "biased", "inconclusive")
        for row in self.rows:
            # The first column holds the user's labels, which must not pick a colour.
            words = ["", *(cell.split(" ")[0] if "†" not in cell else "inconclusive" for cell in row[1:])]
            self.tones.append([word if word in verdicts else "" for word in words])


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    alt: str
    files: dict[str, bytes]
    type: str = "picture"


@dataclass(frozen=True)
class Formula:
    """`source` is Typst mathematics, always our own; `alt` says the same in plain text."""

    source: str
    alt: str
    type: str = "formula"


Block = Heading | Text | Code | Findings | Table | Picture | Formula
