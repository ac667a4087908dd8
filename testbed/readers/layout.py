"""Find the separator of a text table and the line on which it starts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from testbed.core.errors import InputError

# In order of preference: a semicolon file may hold decimal commas, but not the reverse.
SEPARATORS = {"::": "'::'", "\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
SAMPLE_ROWS = 100
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    titles: list[Row]
    sample: list[Row]


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def with_one_character(text: str, separator: str) -> tuple[str, str]:
    """CSV parsers take a separator of one character, so turn runs of spaces and the like into tabs."""
    if separator == " ":
        return re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)), " "
    return (text.replace(separator, "\t"), "\t") if len(separator) > 1 else (text, separator)


def rows(text: str, separator: str, name: str, strict: bool = False) -> Iterator[Row]:
    """Each row that is not blank, with the line on which it starts."""
    text, delimiter = with_one_character(text, separator)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{name}, line {line}: a quotation mark is never closed. Close or remove it.") from None


def find_layout(text: str, name: str, separator: str | None) -> Layout:
    lines = re.finditer(r"[^\r\n]*(?:\r\n|\r|\n|$)", text)
    head = "".join(match.group() for match in islice(lines, 3 * SAMPLE_ROWS))
    if len(head) < len(text) and not head.strip(" \t\r\n,;"):
        head = text
    if separator and separator not in head.replace("\t", " \t"):
        raise InputError(f"{name} does not contain the separator {separator!r}. Correct `separator`, or remove it.")
    present = [separator] if separator else [mark for mark in SEPARATORS if mark in head] or [","]
    samples = {mark: _sample(head, mark, name) for mark in present}
    chosen = max(present, key=lambda mark: _fit(samples[mark], mark))
    sample = samples[chosen] or list(islice(rows(head, chosen, name), SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{name} is empty. Give a file with at least one row of data.")
    width = _usual_width(sample)
    start = next((index for index, (_, cells) in enumerate(sample) if not _is_title(cells, width)), 0)
    return Layout(chosen, len(sample[start][1]) if len(sample) - start < 3 else width, sample[:start], sample[start:])


def _sample(head: str, separator: str, name: str) -> list[Row]:
    try:
        return list(islice(rows(head, separator, name), SAMPLE_ROWS))
    except InputError:
        return []


def _usual_width(sample: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _fit(sample: list[Row], separator: str) -> tuple[bool, bool, int]:
    """How well a separator splits the rows. Spaces come last, because they also pad other separators."""
    if not sample or (width := _usual_width(sample)) < 2:
        return False, False, 0
    return True, separator != " ", sum(len(cells) == width for _, cells in sample)


def _is_title(cells: list[str], width: int) -> bool:
    """Text above the table. A row that starts with a number or has no word may be damaged data."""
    filled = [cell for cell in cells if cell]
    if is_number(filled[0]) or not re.search(r"[^\W\d_eE]", "".join(filled)):
        return False
    return len(cells) != width or (len(filled) == 1 and width > 1)
