"""The summary for standard output."""

import textwrap

from testbed.core.finished import Run
from testbed.display.blocks import Table
from testbed.report.glossary import glossary
from testbed.report.outline import main_tables, score_tables
from testbed.report.overview import alerts, answers, presenters

WIDTH = 110


def summary(run: Run) -> str:
    """Problems are left out, since the command prints them last."""
    parts = [
        "\n".join(map(_filled, answers(run))),
        "\n".join(f"{each.name}: {each.note}" for each in alerts(run) if each.verdict == "warning"),
        *map(_plain_table, main_tables(run) + score_tables(run)),
        "\n".join(note for presenter in presenters(run) for note in presenter.notes()),
    ]
    return "\n\n".join(filter(None, [*parts, _filled(glossary(" ".join(parts)))]))


def _filled(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)


def _plain_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]

    def line(cells: list[str]) -> str:
        pads = [str.ljust] * table.text_columns + [str.rjust] * (len(cells) - table.text_columns)
        return "  ".join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()

    rule = ["-" * width for width in widths]
    return "\n".join(
        [_filled(table.caption), *map(line, [table.header, rule, *table.rows]), *map(_filled, table.notes)]
    )
