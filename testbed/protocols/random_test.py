"""Read a `test` file. Its items are taken to be exposed at random, so its own columns must not say otherwise."""

from dataclasses import replace

from testbed.core.errors import InputError
from testbed.protocols.options import Data
from testbed.readers.columns import CONTEXT, plain
from testbed.readers.events import Events, read_events
from testbed.readers.lists import json_lists
from testbed.readers.tables import column_names

EVALUATE = "To learn what rankers would earn from a production log, use `testbed evaluate LOG SCORES…`."


def has_slates(data: Data) -> bool:
    """Whether the test file has requests or positions, as a policy's log does."""
    return _has_column(data, "request") or _has_column(data, "position")


def is_marked_random(data: Data) -> bool:
    """Whether the test is those rows of its file that a `random` column marks."""
    return data.candidates not in ("all", "complete") and _has_column(data, "random")


def read_test(data: Data) -> Events:
    assert data.test
    if is_marked_random(data):
        others = {role: "none" for role in (*CONTEXT, "time") if role != "random"}
        form = data.model_copy(update={"impressions": True, "columns": data.columns.model_copy(update=others)})
        return _random_rows(read_events(data.test, form, clicks=data.clicks or (), is_test=True))
    form = data.model_copy(update={"impressions": False})
    return read_events(data.test, form, clicks=data.clicks or (), is_test=True)


def _has_column(data: Data, role: str) -> bool:
    if not data.test or json_lists(data.test):
        return False
    given = getattr(data.columns, role)
    names = set(map(plain, column_names(data.test, data.separator)))
    return bool(names & ({plain(given)} if given else CONTEXT[role]))


def _random_rows(events: Events) -> Events:
    assert events.context
    is_random = events.context.is_random
    events = replace(events, context=None)
    if is_random is None or is_random.all():
        return events
    if not is_random.any():
        raise InputError(f"{events.name}: a test file must be exposed at random, but no row is marked so. {EVALUATE}")
    chosen = f"only its {is_random.sum():,} random rows of {len(is_random):,} are the test"
    return replace(events.only(is_random), description=f"{events.description}; {chosen}")
