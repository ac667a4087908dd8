"""The summary for standard output."""

import textwrap

from testbed.report import model_text
from testbed.report.blocks import Table
from testbed.report.overview import findings, headline_tables
from testbed.report.run import Run

WIDTH = 110


def summary(run: Run) -> str:
    tables = {table.name: table for table in headline_tables(run)}
    if "benchmark" in run.tables and "diagnosis" not in run.tables:
        tables |= {table.name: table for table in model_text.score_tables(run, "all")}
    notes = [note for table in ("data", "log_notes") if table in run.tables for note in run.at_focus(table).note]
    sentences = [f"{finding.subject}: {finding.text}" for finding in findings(run) if finding.subject != "Problem"]
    parts = ["\n".join(notes), *map(_plain_table, tables.values()), "\n".join(sentences)]
    return "\n\n".join(part for part in parts if part)


def _plain_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]

    def line(cells: list[str]) -> str:
        pads = [str.ljust] * table.text_columns + [str.rjust] * (len(cells) - table.text_columns)
        return "  ".join(pad(cell, width) for pad, cell, width in zip(pads, cells, widths, strict=True)).rstrip()

    rule = ["-" * width for width in widths]
    return "\n".join([textwrap.fill(table.caption, WIDTH), *map(line, [table.header, rule, *table.rows])])
