"""Files that list each user's items."""

import json
import re

from testbed.core.errors import InputError
from testbed.readers.files import InputFile, decode
from testbed.readers.formats import LogFormat

# Each user's id, with the ids of their items.
Lists = list[tuple[str, list[str]]]


def json_lists(file: InputFile) -> Lists | None:
    """Read `{user: [items]}`. Give None for any other file."""
    if file.suffix != ".json":
        return None
    try:
        found = json.loads(
            decode(file.read_bytes(), file.name), object_pairs_hook=tuple, parse_int=str, parse_float=str
        )
    except (ValueError, RecursionError):
        return None
    if not (isinstance(found, tuple) and all(isinstance(items, list) for _, items in found)):
        return None
    for user, items in found:
        if not (user.strip() and all(isinstance(item, str) and item.strip() for item in items)):
            raise InputError(f"{file}, user '{user:.40}': an id is empty, or is no text or number. Correct it.")
    if {user.lower() for user, _ in found} & {"user", "user_id", "userid"}:
        raise InputError(f"{file} has a list for each column. Save it as CSV, or as a list for each user.")
    return list(found)


def text_lists(file: InputFile, form: LogFormat) -> Lists:
    lines = decode(file.read_bytes(), file.name).rstrip().splitlines()
    lists = []
    for number, line in enumerate(lines[1:] if form.header else lines):
        first, *items = _cells(line, form.separator) or [""]
        place = f"{file}, line {number + (2 if form.header else 1)}"
        if mark := re.search(r"[][]" if form.separator else r"[][,;|]", line):
            raise InputError(
                f"{place}: '{mark[0]}' would become part of an id. Set `separator` to what parts the items, or to a "
                "space if the ids do hold such marks, and remove any brackets."
            )
        if form.layout == "counted_lists" and first != str(len(items)):
            raise InputError(
                f"{place}: the count is '{first:.40}', but {len(items)} items follow. Correct it or `layout`."
            )
        if first:
            lists.append((first if form.layout == "lists" else str(number), items))
    return lists


def _cells(line: str, separator: str | None) -> list[str]:
    """Beside a separator, a space is part of an item's id. A space or a tab may still end the user's."""
    if separator is None or separator == " ":
        return line.split()
    first, *others = line.split(separator)
    return [*first.split(maxsplit=1), *filter(None, map(str.strip, others))]
