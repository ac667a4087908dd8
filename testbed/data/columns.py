"""Decide which columns of a log hold the user, the item, the feedback and the propensity."""

import re
from dataclasses import dataclass

import pyarrow.compute as pc

from testbed.data.layout import is_number
from testbed.data.tables import Table
from testbed.errors import InputError, suggest
from testbed.kinds import Options

ALIASES = {
    "user": {"user", "userid", "uid", "useridx", "customer", "customerid", "visitorid"},
    "item": {"item", "itemid", "iid", "itemidx", "movie", "movieid", "videoid", "songid", "product", "productid"},
    "value": {"rating", "click", "clicked", "isclick", "label", "watchratio", "score", "value", "prediction"},
    "propensity": {"propensity", "propensityscore", "pscore"},
}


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
    if table.header is not None or not (_starts_with_header(table, named) if header is None else header):
        if table.header is None and (damaged := [line for line, cells in table.titles if any(map(is_number, cells))]):
            raise InputError(f"{table.name}, line {damaged[0]}: a title or a damaged row? Complete or remove it.")
        return table
    if len(table) == 1:
        raise InputError(f"{table.name} has a header but no rows. Give a file with data.")
    return table.with_header()


def assign_roles(table: Table, named: Columns) -> Roles:
    width = len(table.columns)
    if width < 2:
        raise InputError(
            f"{table.name}, {table.place(0)}: only one column. A log needs a user and an item; set `separator`."
        )
    found = {role: _find(table, role, getattr(named, role)) for role in ALIASES}
    if table.header is None and width <= 4 and named.user is None and named.item is None:
        found |= {"user": 0, "item": 1}
        if named.value is None and width > 2 and found["propensity"] != 2:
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
    return Roles(user, item, found["value"], found["propensity"])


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


def _find(table: Table, role: str, given: str | None) -> int | None:
    names = [plain(name) for name in table.header or []]
    wanted = {plain(given)} if given else ALIASES[role]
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
