"""From events to clicks: apply the threshold, merge repeated events, and say what was read."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.errors import InputError, printable
from testbed.core.kinds import validated
from testbed.data.cells import Listed
from testbed.data.impression_log import ImpressionLog
from testbed.data.observed import Observed
from testbed.data.ratings import Ratings
from testbed.data.requests import Late, gather
from testbed.readers.columns import STAR_NAMES, plain
from testbed.readers.events import Events, read_events
from testbed.readers.files import InputFile, as_input
from testbed.readers.formats import ClickFormat

STAR_THRESHOLD = 4.0
NO_CLICK = "Lower `threshold` if higher values are better, or else list those that are clicks as `clicks`."


@dataclass(frozen=True)
class Pairs:
    """Distinct user–item pairs, by sorted `user × items + item`. A pair is a click if any of its events is."""

    keys: Array
    clicked: Array
    propensities: Array | None
    note: str
    guesses: tuple[str, ...]
    # Set for ratings.
    outcomes: Array | None = None

    def ratings(self, item_count: int) -> Ratings:
        users, items = (part.astype(np.int32) for part in np.divmod(self.keys, item_count))
        return Ratings(users, items, 1.0 * self.clicked if self.outcomes is None else self.outcomes)

    def matrix(self, chosen: Array, shape: tuple[int, int]) -> sparse.csr_array:
        """Ones at the chosen pairs, which are already in CSR order."""
        keys = self.keys[chosen]
        indptr = np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1]).astype(np.int32)
        keys %= shape[1]
        return sparse.csr_array((np.ones(len(keys), np.float32), keys.astype(np.int32), indptr), shape)

    def observed(self, user_ids: pd.Index, item_ids: pd.Index) -> Observed:
        shape = len(user_ids), len(item_ids)
        clicks = self.matrix(self.clicked, shape)
        theta = None if self.propensities is None else logged(self.keys, self.propensities, shape[1])
        rated = None if self.outcomes is None else self.ratings(shape[1]).impressions(shape[0], self.propensities)
        return Observed(clicks, user_ids, item_ids, theta, impressions=rated)


def logged(keys: Array, propensities: Array, items: int) -> Listed:
    """Some models need θ for cells that the log never mentions; those get their item's average."""
    by_item = pd.Series(propensities).groupby(keys % items).mean()
    fallback = by_item.reindex(range(items), fill_value=propensities.mean() if len(keys) else 1.0).to_numpy()
    return Listed(keys, propensities, fallback)


def read_log(source: Any, threshold: float | None = None, **options: Any) -> Observed:
    """Clicks from a file, a DataFrame or a matrix.

    A table has a row per event. A matrix is users × items, with 0 for no rating. A value of at least `threshold` is
    a click. Options are `columns`, `clicks`, `where`, `separator`, `header`, `layout`, `repeats`,
    `impressions`, `propensity_of` and `candidate_count`. A guess that changes the result is a `UserWarning`, which
    names the option that settles it.

    >>> read_log(np.array([[5, 0, 2], [0, 4, 3]]), threshold=3).clicks.toarray().tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """
    form = validated(ClickFormat, threshold=threshold, **options)
    observed, guesses = read_clicks(as_input(source), form)
    for guess in guesses:
        warnings.warn(guess, stacklevel=2)
    return observed


def read_clicks(file: InputFile, form: ClickFormat) -> tuple[Observed, tuple[str, ...]]:
    """The clicks, and a warning for each guess."""
    events = read_events(file, form, clicks=form.clicks or ())
    require_values([events], form)
    if events.context:
        log, note, guesses = to_impressions(events, form, events.user_ids, events.item_ids)
        return replace(log.observed(), note=note), guesses
    pairs = to_pairs(events, form, events.user_ids, events.item_ids)
    return replace(pairs.observed(events.user_ids, events.item_ids), note=pairs.note), pairs.guesses


def is_yes_or_no(values: Array) -> bool:
    return bool(((values == 0) | (values == 1) | (values == -1)).all())


def _is_minus_one_or_zero(values: Array) -> bool:
    return bool(values.max(initial=-1) <= 0 and values.min(initial=0) == -1 and is_yes_or_no(values))


def _threshold(events: Events, given: float | None) -> tuple[float, str | None]:
    """The threshold, and a warning if it is not plain. Star ratings have a customary one."""
    if events.values is not None and (given is None or given > 0) and _is_minus_one_or_zero(events.values):
        raise InputError(
            f"{events.name}: {events.value_name or 'the feedback'} is only −1 or 0, and some programs write −1 for "
            "true. Say which is a click, as in `clicks: -1`; in a matrix, write it as 1."
        )
    if events.values is None or (given is None and is_yes_or_no(events.values)):
        return 1.0, None
    if events.rule:
        idle = f"{events.rule}, since the feedback holds no numbers for `threshold`. Remove that key."
        return 1.0, None if given is not None and 0 < given <= 1 else idle
    low, high = events.values.min(initial=np.inf), events.values.max(initial=-np.inf)
    if given is not None:
        unreached = high < events.precision(given)
        return given, f"no value reaches {given:g}, so nothing is a click. {NO_CLICK}" if unreached else None
    cure = "Set `threshold` to the least value that counts as a click, or `columns.value` to none if every row is one."
    if plain(events.value_name or "rating") in STAR_NAMES and low >= 0 and STAR_THRESHOLD <= high <= 5:
        return STAR_THRESHOLD, f"values from {low:g} to {high:g} were taken for stars, with a click from 4. {cure}"
    # A wrong guess at the header or the columns may be the real cause.
    problem = f"{events.name}: {events.value_name or 'the feedback'} runs from {low:g} to {high:g}. {cure}"
    raise InputError("\n".join([*events.guesses, problem]))


def require_values(sources: list[Events], form: ClickFormat) -> None:
    if (form.threshold is not None or form.clicks) and all(events.values is None for events in sources):
        key = "clicks" if form.clicks else "threshold"
        raise InputError(f"{sources[0].name} has no column for `{key}`. Name one with `columns.value`.")


def _note(events: Events, threshold: float, clicks: int) -> str:
    rule = "every row is a click" if events.values is None else f"a value of at least {threshold:g} is a click"
    return (
        f"{events.name}: {events.description}. {len(events.users):,} rows, {len(events.user_ids):,} users, "
        f"{len(events.item_ids):,} items, {clicks:,} clicks ({events.rule or rule})."
    )


def to_impressions(
    events: Events, form: ClickFormat, user_ids: pd.Index, item_ids: pd.Index, late: Late = None
) -> tuple[ImpressionLog, str, tuple[str, ...]]:
    """The log, a note on what was read, and a warning for each guess."""
    threshold, guess = _threshold(events, form.threshold)
    clicks = np.ones(len(events.users), bool) if events.values is None else events.values >= events.precision(threshold)
    log, note = gather(events, clicks, user_ids, item_ids, form, late)
    new_guesses = (printable(f"{events.name}: {text}") for text in (guess,) if text)
    return log, printable(f"{_note(events, threshold, clicks.sum())} {note}"), (*events.guesses, *new_guesses)


def to_pairs(events: Events, form: ClickFormat, user_ids: pd.Index, item_ids: pd.Index) -> Pairs:
    threshold, guess = _threshold(events, form.threshold)
    guesses = [guess] if guess else []
    keys = user_ids.get_indexer(events.user_ids)[events.users] * len(item_ids)
    keys += item_ids.get_indexer(events.item_ids).astype(np.int32)[events.items]
    rows = len(keys)
    propensities = None
    if events.values is None and events.propensities is None:
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        clicked = np.ones(len(keys), bool)
    else:
        order = np.argsort(keys)
        keys.sort()
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[:rows])
        passed = np.ones(rows, bool) if events.values is None else events.values >= events.precision(threshold)
        keys = keys[starts]
        clicked = np.logical_or.reduceat(passed[order], starts)
        if events.propensities is not None:
            propensities = np.maximum.reduceat(events.propensities[order], starts)
    note = _note(events, threshold, clicked.sum())
    if repeats := rows - len(keys):
        kept = "" if propensities is None else ", keeping the largest propensity"
        note += f" {repeats:,} rows repeat a pair and were merged{kept}."
        if propensities is not None and form.repeats is None:
            guesses.append(
                f"{repeats:,} rows repeat a pair and were merged{kept}, though a pair that is shown often has a "
                "higher chance to be seen. Confirm with `repeats: merge`, or name the requests as `columns.request`."
            )
    new_guesses = (printable(f"{events.name}: {guess}") for guess in guesses)
    return Pairs(keys, clicked, propensities, printable(note), (*events.guesses, *new_guesses))
