"""Tables for spreadsheets and for LaTeX, with users' text kept as text."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd

from testbed.display.blocks import Table

LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # Braces stop a bracket or a star from being read as an argument of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "θ": r"$\theta$",
    "γ": r"$\gamma$",
    "η": r"$\eta$",
    "\u0302": r"\llap{\^{}}",
    "×": r"$\times$",
    "Σ": r"$\Sigma$",
    "²": "$^2$",
}


def csv_chunks(parts: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """Full precision. A leading apostrophe keeps a spreadsheet from running text as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    for index, part in enumerate(parts):
        words = {name: part[name].map(inert) for name in part.select_dtypes(exclude=["number", "bool"])}
        yield part.assign(**words).drop(columns="point").to_csv(index=False, header=index == 0).encode()


def latex_bytes(table: Table) -> bytes:
    """A table environment that needs the booktabs package."""

    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", text).translate(str.maketrans(LATEX))

    def row(cells: list[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    opening = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(table.caption)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    body = [r"\toprule", row(table.header), r"\midrule", *map(row, table.rows), r"\bottomrule"]
    return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table}", ""]).encode()
