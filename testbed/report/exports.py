"""Tables for spreadsheets, with users' text kept as text."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd

from testbed.core.finished import INTERNAL_COLUMNS


def csv_chunks(parts: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """Numbers keep full precision. A leading apostrophe keeps a spreadsheet from running text as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    for index, part in enumerate(parts):
        part = part.drop(columns=INTERNAL_COLUMNS, errors="ignore")
        words = {name: part[name].map(inert) for name in part.select_dtypes(exclude=["number", "bool"])}
        yield part.assign(**words).to_csv(index=False, header=index == 0).encode()
