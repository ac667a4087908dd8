"""Tables that fit an article, in one column or two, with no package but booktabs.

pandas writes the float. It neither fits a table to a width nor spells out θ for pdflatex, so that is done here.
"""

import math
import re
from dataclasses import dataclass
from functools import partial

import pandas as pd

from testbed.display.blocks import Table
from testbed.report.latex_text import as_latex

# In points, for the article class at 10 pt: a column of two, and the page of one, less a little for rounding.
COLUMN, PAGE = 226, 340
# For each size of type, the width of an em.
SIZES = {"small": 9.25, "footnotesize": 8.5, "scriptsize": 7.97, "tiny": 6.8}
PADDING = 8
LINES_PER_PAGE = 36
# In ems, rounded up from Computer Modern's. The rest of ASCII takes a half.
WIDTHS = dict.fromkeys("ijl.,:;'![]|", 0.28) | dict.fromkeys(" f-", 0.34) | dict.fromkeys("rst()I", 0.4)
WIDTHS |= dict.fromkeys("bdhknpquvxy", 0.56) | dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZ&@+=<>w", 0.78)
WIDTHS |= dict.fromkeys("m%#", 0.84) | dict.fromkeys("MW", 1.03)
BOLD = 1.16
SUBSCRIPT = 0.86
WITH_MARGIN = re.compile(r"([△▽ +−\d.,e%]+) ± ([−\d.,e%]+)")
LONG_WORD = re.compile(r"\S{14,}")


@dataclass(frozen=True)
class Layout:
    """`widths` are in ems. A cell that is wider than its column's is set as a paragraph, in a share of the line."""

    environment: str
    points: int
    size: str
    widths: list[float]


def latex_bytes(table: Table, run_name: str) -> bytes:
    """Set the table as one float, or as several if one would be taller than a page."""
    header = [(text, False) for text in table.header]
    rows = table.cells
    layout = _layout(list(zip(header, *rows, strict=True)), table.text_columns)

    def set_cells(cells: list[tuple[str, bool]]) -> list[str]:
        sides = ["right"] * table.text_columns + ["left"] * (len(cells) - table.text_columns)
        return list(map(partial(_cell, layout), cells, layout.widths, sides))

    pages = [list[list[str]]()]
    used = 0
    for row in rows:
        lines = max(_lines(_width(*cell), width) for cell, width in zip(row, layout.widths, strict=True))
        if pages[-1] and used + lines > LINES_PER_PAGE:
            pages = [*pages, []]
            used = 0
        pages[-1].append(set_cells(row))
        used += lines
    label = f"tab:{re.sub('[^a-z0-9]+', '-', run_name.lower()).strip('-')}:{table.name}"
    columns = "l" * table.text_columns + "r" * (len(header) - table.text_columns)
    commands = [
        {"selector": "smallskip", "props": rf":\{layout.size}"},
        {"selector": "setlength", "props": rf":{{\tabcolsep}}{{{PADDING // 2}pt}}"},
    ]
    floats = []
    for number, body in enumerate(pages):
        styled = pd.DataFrame(body, columns=set_cells(header)).style.hide()
        floats.append(
            styled.set_table_styles(commands).to_latex(
                environment=layout.environment,
                position_float="centering",
                caption="Continued." if number else _breakable(" ".join([table.full_caption, *table.notes])),
                label=None if number else label,
                column_format=f"@{{}}{columns}@{{}}",
                hrules=True,
            )
        )
    return "".join(floats).encode()


def _layout(columns: list[tuple[tuple[str, bool], ...]], text_columns: int) -> Layout:
    """Return the first layout that fits. Numbers are broken only as a last resort, but their headings at once."""
    natural = [max(_width(*cell) for cell in column) for column in columns]
    by_words = [
        max(_width(word[:13], bold) for text, bold in column for word in [*text.split(), ""]) for column in columns
    ]
    whole = [
        max([word, *(_width(*cell) for cell in column[1:])]) for word, column in zip(by_words, columns, strict=True)
    ]
    roomy = [max(word, min(width, 10)) for word, width in zip(by_words, whole, strict=True)]
    roomy[text_columns:] = whole[text_columns:]
    choices = [("table", COLUMN, "small", whole), ("table", COLUMN, "footnotesize", whole)]
    choices += [("table*", PAGE, size, roomy) for size in ("small", "footnotesize", "scriptsize")]
    choices += [("table*", PAGE, size, by_words) for size in ("footnotesize", "scriptsize", "tiny")]
    for environment, points, size, least in choices:
        room = (points - PADDING * (len(columns) - 1)) / SIZES[size]
        if sum(least) <= room or size == "tiny":
            spare = min(1.0, max(room - sum(least), 0) / (sum(natural) - sum(least) + 1e-9))
            return Layout(
                environment, points, size, [low + spare * (top - low) for low, top in zip(least, natural, strict=True)]
            )
    raise AssertionError("The last choice is always taken.")


def _width(text: str, bold: bool) -> float:
    def of(sign: str) -> float:
        if sign.isascii():
            return WIDTHS.get(sign, 0.5)
        return 4.8 if "U+" in as_latex(sign) else 0.78

    if found := WITH_MARGIN.fullmatch(text):
        return _width(found[1], bold) + SUBSCRIPT * _width(f"±{found[2]}", bold)
    return sum(map(of, text)) * (BOLD if bold else 1)


def _lines(width: float, room: float) -> int:
    return 1 if width <= room + 1e-6 else math.ceil(1.25 * width / room)


def _cell(layout: Layout, cell: tuple[str, bool], room: float, ragged: str) -> str:
    text, bold = cell
    fits = _lines(_width(*cell), room) == 1
    latex = as_latex(text) if fits else _breakable(text)
    if found := WITH_MARGIN.fullmatch(text):
        latex = rf"{as_latex(found[1])}\allowbreak\textsubscript{{{as_latex('±' + found[2])}}}"
    latex = rf"\textbf{{\boldmath {latex}}}" if bold else latex
    share = room * SIZES[layout.size] / layout.points
    return latex if fits else rf"\parbox[t]{{{share:.3f}\linewidth}}{{\ragged{ragged} {latex}\strut}}"


def _breakable(text: str) -> str:
    """A long word may break after every few letters."""
    pieces = LONG_WORD.sub(lambda word: "\0".join(re.findall(r".{1,6}[\u0300-\u036f]*", word[0])), text).split("\0")
    return r"\allowbreak{}".join(map(as_latex, pieces))
