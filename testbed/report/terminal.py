"""The summary for standard output."""

import textwrap

from testbed.core.finished import Run
from testbed.display.blocks import Table
from testbed.report.glossary import glossary
from testbed.report.overview import answer, findings, headline_tables, presenters

WIDTH = 110


def summary(run: Run) -> str:
    notes = [note for presenter in presenters(run) for note in presenter.notes()]
    sentences = [
        f"{finding.subject}: {finding.text}" for finding in findings(run, with_problems=False) if not finding.background
    ]
    parts = [textwrap.fill(answer(run), WIDTH, break_long_words=False, break_on_hyphens=False), "\n".join(notes)]
    parts += [*map(_plain_table, headline_tables(run)), "\n".join(sentences)]
    parts.insert(1, textwrap.fill(glossary(" ".join(parts)), WIDTH))
    return "\n\n".join(part for part in parts if part)


def _plain_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]

    def line(cells: list[str]) -> str:
        pads = [str.ljust] * table.text_columns + [str.rjust] * (len(cells) - table.text_columns)
        return "  ".join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()

    rule = ["-" * width for width in widths]
    return "\n".join([textwrap.fill(table.caption, WIDTH), *map(line, [table.header, rule, *table.rows])])
