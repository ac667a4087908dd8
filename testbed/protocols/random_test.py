"""Read a `test` file. Its items are taken to be exposed at random, so its own columns must not say otherwise."""

from dataclasses import replace

from testbed.core.errors import InputError
from testbed.protocols.options import Data
from testbed.readers.columns import CONTEXT, plain
from testbed.readers.events import Events, read_events
from testbed.readers.lists import json_lists
from testbed.readers.tables import column_names

EVALUATE = "To learn what rankers would earn from a production log, use `testbed evaluate LOG SCORES…`."


def read_test(data: Data) -> Events:
    assert data.test
    names = set() if json_lists(data.test) else set(map(plain, column_names(data.test, data.separator)))

    def has(role: str) -> bool:
        given = getattr(data.columns, role)
        return bool(names & ({plain(given)} if given else CONTEXT[role]))

    if has("random") and data.candidates not in ("all", "complete"):
        others = {role: "none" for role in (*CONTEXT, "time") if role != "random"}
        form = data.model_copy(update={"impressions": True, "columns": data.columns.model_copy(update=others)})
        return _random_rows(read_events(data.test, form, clicks=data.clicks or (), is_test=True))
    events = read_events(
        data.test, data.model_copy(update={"impressions": False}), clicks=data.clicks or (), is_test=True
    )
    if data.candidates is None and events.values is not None and (has("request") or has("position")):
        guess = (
            f"{events.name}: its rows were taken for randomly exposed, but it has requests or positions, as a policy's "
            f"log does. If a policy chose them, the scores favour models that are like it. {EVALUATE} If they are "
            "random, confirm with `candidates: test`."
        )
        return replace(events, guesses=(*events.guesses, guess))
    return events


def _random_rows(events: Events) -> Events:
    assert events.context
    is_random = events.context.is_random
    events = replace(events, context=None)
    if is_random is None or is_random.all():
        return events
    if not is_random.any():
        raise InputError(f"{events.name}: a test file must be exposed at random, but no row is marked so. {EVALUATE}")
    guess = f"{events.name}: only its {is_random.sum():,} random rows of {len(is_random):,} are the test. {EVALUATE}"
    return replace(events.only(is_random), guesses=(*events.guesses, guess))
