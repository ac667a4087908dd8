"""The columns that say when and how an item was shown."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from testbed.core.arrays import Array
from testbed.readers.ids import PLACEHOLDERS, as_text
from testbed.readers.layout import is_number
from testbed.readers.tables import Sheet

LAST_POSITION = 10_000
# In seconds since 1970, this is 1979.
FIRST_EPOCH = 3e8
# Removing such rows would remove every click.
CLICK_ROWS = "If clicks are rows of their own, mark each on its impression's row instead, in a column `click`."
YEAR_FIRST = "Write dates year first, as in 2024-03-31 09:30."


@dataclass(frozen=True)
class Context:
    """Each array has an entry for each row. `requests` and `moments` are hashes of the ids of requests and of times."""

    requests: Array | None = None
    positions: Array | None = None
    is_random: Array | None = None
    moments: Array | None = None
    candidate_counts: Array | None = None
    # Whether the file calls the top position 0.
    counts_from_zero: bool = False


def read_context(table: Sheet, roles: dict[str, int]) -> Context:
    found: dict[str, Any] = {}
    if "request" in roles:
        found["requests"] = _codes(table, roles["request"])
    elif "position" not in roles and "time" in roles:
        found["moments"] = _codes(table, roles["time"])
    if (index := roles.get("position")) is not None:
        places = table.numbers(index, f"Give every row its position. {CLICK_ROWS}")
        whole = (places >= 0) & (places <= LAST_POSITION) & (places == np.floor(places))
        table.require(whole, index, f"is no position. Count them from 1, up to {LAST_POSITION:,}.")
        from_zero = bool(places.min() == 0)
        found |= {"positions": places.astype(np.int16) - 1 + from_zero, "counts_from_zero": from_zero}
    if (index := roles.get("random")) is not None:
        flags = table.numbers(index, "Mark random rows with 1 or true, and the others with 0 or false.")
        table.require((flags == 0) | (flags == 1), index, "is neither 0 nor 1. Mark random rows with 1.")
        found["is_random"] = flags == 1
    if (index := roles.get("candidate_count")) is not None:
        counts = table.numbers(index, "Give every row of a request its count, whether it is random or not.")
        whole = (counts >= 1) & (counts < 2**31) & (counts == np.floor(counts))
        table.require(whole, index, "is no count of candidates. Give a whole number from 1.")
        found["candidate_counts"] = counts.astype(np.int32)
    return Context(**found)


def holds_dates(table: Sheet, index: int) -> bool:
    kind = table.flat(index).type
    if pa.types.is_temporal(kind):
        return pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    return not is_number(table.row(0)[index])


def read_times(table: Sheet, index: int) -> Array:
    """Read a column of times as numbers that sort in the same order. Dates become seconds since 1970."""
    column = table.flat(index)
    table.require(pc.is_valid(column).to_numpy(), index, "is no time. Fill it in.")
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy() / 1e6
    if pa.types.is_temporal(column.type):
        return column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32()).to_numpy().astype(float)
    if is_number(table.row(0)[index]):
        return _in_order_of_time(table, index)
    distinct = pc.unique(column)
    parsed = pd.to_datetime(distinct.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    times = (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()[pc.index_in(column, distinct).to_numpy()]
    table.require(np.isfinite(times), index, f"is no time. {YEAR_FIRST}")
    return times


def _in_order_of_time(table: Sheet, index: int) -> Array:
    """Refuse the two kinds of number whose order is not that of their times."""
    times = table.numbers(index)
    known = times[times > 0]
    if len(known) and known.min() > FIRST_EPOCH:
        mixed = f"is hundreds of times {known.min():.0f}, as if some were milliseconds. Give all times one unit."
        table.require(times < 300 * known.min(), index, mixed)
    elif len(known) and known.min() > 1e6 and known.max() < 32e6:
        digits = pd.Series(np.unique(known)).map("{:08.0f}".format)
        for form in "%d%m%Y", "%m%d%Y":
            if pd.to_datetime(digits, format=form, errors="coerce").dt.year.between(1990, 2100).all():
                raise table.error(0, index, f"these may be dates with the year last. {YEAR_FIRST}")
    return times


def _codes(table: Sheet, index: int) -> Array:
    """A hash of each cell's text, so that neither the order of rows nor the type of file matters."""
    column = table.flat(index)
    unnamed = f"names no request. Fill it in. {CLICK_ROWS}"
    table.require(pc.invert(column.is_null(nan_is_null=True)).to_numpy(), index, unnamed)
    distinct = pc.unique(column)
    texts = as_text(distinct)
    places = pc.index_in(column, distinct).to_numpy()
    table.require(pc.not_equal(texts, "").to_numpy(zero_copy_only=False)[places], index, unnamed)
    is_placeholder = pc.is_in(pc.utf8_lower(texts), pa.array(list(PLACEHOLDERS))).to_numpy(zero_copy_only=False)
    cure = "Give each request an id of its own, or leave out all rows with this one."
    table.require(~is_placeholder[places], index, f"is a placeholder, and names no request. {cure}")
    return pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)[places]
