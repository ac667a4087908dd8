"""Decide which columns of a log hold the user, the item, the feedback and the propensity."""

import re
from dataclasses import dataclass

import pyarrow.compute as pc

from testbed.data.layout import is_number
from testbed.data.tables import Table
from testbed.errors import InputError, suggest
from testbed.kinds import Options

STAR_NAMES = {"rating", "ratings", "stars"}
SCORE_NAMES = {"score", "scores", "prediction", "pred", "est", "estimate"}
ALIASES = {
    "user": {"user", "userid", "uid", "useridx", "customer", "customerid", "visitorid"},
    "item": {"item", "itemid", "iid", "itemidx", "movie", "movieid", "videoid", "songid", "product", "productid"},
    "value": STAR_NAMES
    | {"click", "clicks", "clicked", "isclick", "isclicked", "label", "watchratio", "score", "value"},
    "propensity": {"propensity", "propensityscore", "pscore"},
}
HEADER_ROWS = 10


class Columns(Options):
    """Columns of a log, each by name or by number from 1. Those left out are recognised by their usual names."""

    user: str | None = None
    """User ids."""
    item: str | None = None
    """Item ids."""
    value: str | None = None
    """The feedback that `threshold` applies to; `none` counts every row as a click."""
    propensity: str | None = None
    """The logged chance that the user saw the item."""


@dataclass(frozen=True)
class Roles:
    user: int
    item: int
    value: int | None
    propensity: int | None


def plain(name: str) -> str:
    """A header without case, spaces, punctuation or RecBole's `:type`."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip().lower()))


def take_header(table: Table, named: Columns, header: bool | None) -> Table:
    if not any(name and name.isdecimal() for _, name in named):
        table = table.without_margin()
    if table.header is not None:
        return table
    first_rows = range(0 if header is False else min(HEADER_ROWS, len(table)))
    at = next((row for row in first_rows if _names_user_and_item(table.row(row))), None)
    if at is None:
        has_header = _starts_with_header(table, named) if header is None else header
        for line, cells in table.titles:
            if _names_user_and_item(cells):
                raise InputError(
                    f"{table.name}, line {line}: {len(cells)} names for {len(table.columns)} columns. Name each."
                )
            if not has_header and sum(map(bool, cells)) > 1:
                raise InputError(f"{table.name}, line {line}: a title or a damaged row? Complete or remove it.")
        if not has_header:
            return table
    if len(table) == (at or 0) + 1:
        raise InputError(f"{table.name} has a header but no rows. Give a file with data.")
    return table.with_header(at or 0)


def assign_roles(table: Table, named: Columns, holds_scores: bool) -> Roles:
    width = len(table.columns)
    if width < 2:
        cure = "Call reset_index() if they are the index." if table.description == "Parquet" else "Set `separator`."
        raise InputError(f"{table.name}, {table.place(0)}: only one column, but a log needs a user and an item. {cure}")
    # Beside scores, a column of ratings is the truth and must never be taken for them.
    aliases = ALIASES | ({"value": SCORE_NAMES | (ALIASES["value"] if width == 3 else set())} if holds_scores else {})
    found = {role: _find(table, role, getattr(named, role), names) for role, names in aliases.items()}
    if table.header is None and width <= 4:
        if named.user is None and named.item is None:
            found |= {"user": 0, "item": 1}
        if named.value is None and width in ((3,) if holds_scores else (3, 4)) and 2 not in found.values():
            found["value"] = 2
    user, item = found["user"], found["item"]
    if user is None or item is None:
        choices = ", ".join(table.header) if table.header else f"1 to {width}"
        raise InputError(
            f"{table.name}, {table.place(-1 if table.header else 0)}: cannot tell the user and item columns apart "
            f"among {choices}. Name them, as in `columns: {{user: 1, item: 2}}`."
        )
    if len(used := [index for index in found.values() if index is not None]) > len(set(used)):
        raise InputError(f"{table.name}: one column was given two roles. Correct `columns`.")
    for index in range(width) if found["value"] is None and named.value is None else ():
        if index not in used and _looks_like_feedback(table, index):
            raise table.error(0, index, "is this the feedback? Name it as `columns.value`, or set that to none.")
    return Roles(user, item, found["value"], found["propensity"])


def _names_user_and_item(cells: list[str]) -> bool:
    return all(ALIASES[role] & set(map(plain, cells)) for role in ("user", "item"))


def _looks_like_feedback(table: Table, index: int) -> bool:
    """Yes-or-no or stars. Ignoring such a column would turn every row into a click."""
    cells = {str(cell).lower().replace(",", ".") for cell in table.columns[index][:10_000].to_pylist()}
    stars = all(is_number(cell) and float(cell) * 2 in range(11) for cell in cells)
    return len(cells) > 1 and (stars or cells <= {"true", "false"})


def _starts_with_header(table: Table, named: Columns) -> bool:
    first = table.row(0)
    given = {plain(name) for _, name in named if name and not name.isdigit()}
    if {plain(cell) for cell in first} & given.union(*ALIASES.values()):
        return True
    if any(map(is_number, first)) or len(table) == 1:
        return False
    if any(map(is_number, table.row(1))):
        return True
    if any(pc.any(pc.equal(column[1:], cell)).as_py() for column, cell in zip(table.columns, first, strict=True)):
        return False
    raise InputError(f"{table.name}, {table.place(0)}: is this a header or data? Set `header` to true or false.")


def _find(table: Table, role: str, given: str | None, usual: set[str]) -> int | None:
    names = [plain(name) for name in table.header or []]
    wanted = {plain(given)} if given else usual
    matches = [index for index, name in enumerate(names) if name in wanted]
    if len(matches) > 1:
        both = " and ".join(f"'{(table.header or [])[index]}'" for index in matches)
        raise InputError(
            f"{table.name}, {table.place(-1)}: {both} could each be the {role} column. Choose with `columns.{role}`."
        )
    if matches or given is None or given.lower() == "none":
        return matches[0] if matches else None
    if given.isdecimal() and 1 <= int(given) <= len(table.columns):
        return int(given) - 1
    cure = suggest(given, table.header) if table.header else f"Give a number from 1 to {len(table.columns)}."
    raise InputError(f"{table.name} has no column '{given}' for `columns.{role}`. {cure}")
