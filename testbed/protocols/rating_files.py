"""Read the files of `feedback: ratings`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from testbed.core.errors import InputError
from testbed.data.cells import cell_keys
from testbed.data.logs import Pairs, to_pairs
from testbed.data.ratings import Scale
from testbed.protocols.options import Data
from testbed.readers.events import Events

USUAL_SCALES = Scale(1, 5), Scale(0.5, 5), Scale(1, 10), Scale(0, 1)


def rating_scale(data: Data, train: Events, test: Events) -> Scale | None:
    """Check the ratings, and give their scale unless a rule turns them into 0 or 1."""
    is_binary = data.threshold is not None or bool(data.clicks or train.rule)
    for events in [train] if is_binary else [train, test]:
        if events.values is None:
            raise InputError(f"{events.name} has no ratings. Name them as `columns.value`, or remove `feedback`.")
    assert train.values is not None
    scale = Scale(*data.scale) if data.scale else Scale(float(train.values.min()), float(train.values.max()))
    if not scale.span:
        raise InputError(
            f"{train.name}: every rating is {scale.low:g}, so nothing shows what users dislike. In a matrix 0 means no "
            "rating; give a row for each rating, or remove `feedback`."
        )
    for events in [train, test] if data.scale or not is_binary else []:
        _require_within(events, scale, "`scale`" if data.scale else f"the range of {train.name}")
    if not is_binary and test.values is not None and test.values.max() < scale.liked:
        raise InputError(
            f"The scale runs from {scale}, but no rating of {test.name} is above {test.values.max():g}. Look for a "
            f"stray value in {train.name}, or correct `scale`."
        )
    # A stray value would stretch the scale, and a 0 may stand for no rating.
    may_mislead = scale.low <= 0 and scale.high in (5, 10) if is_binary else scale not in USUAL_SCALES
    if may_mislead and not data.scale:
        raise InputError(
            f"{train.name}: its ratings run from {scale}. Remove any rows whose value is stray or means no rating. If "
            "there are none, set `scale: [lowest, highest]`."
        )
    return None if is_binary or (scale == (0, 1) and set(train.values) <= {0, 1}) else scale


def _require_within(events: Events, scale: Scale, source: str) -> None:
    if events.values is None:
        return
    low, high = map(events.precision, scale)
    if len(outside := np.flatnonzero((events.values < low) | (events.values > high))):
        row = outside[0]
        place = f"user '{events.user_ids[events.users[row]]}', item '{events.item_ids[events.items[row]]}'"
        raise InputError(
            f"{events.name}, {place}: the rating {events.values[row]:g} is outside {source}, {scale}. Correct it, or "
            "set `scale: [lowest, highest]`."
        )


def to_ratings(events: Events, data: Data, scale: Scale | None, user_ids: pd.Index, item_ids: pd.Index) -> Pairs:
    """Without a scale an outcome is whether the pair counts as a click. With one it is its mean rating."""
    if scale is None:
        pairs = to_pairs(events, data, user_ids, item_ids)
        return replace(pairs, outcomes=1.0 * pairs.clicked)
    pairs = to_pairs(events, data.model_copy(update={"threshold": scale.liked}), user_ids, item_ids)
    users = user_ids.get_indexer(events.user_ids)[events.users]
    items = item_ids.get_indexer(events.item_ids)[events.items]
    means = pd.Series(events.values).groupby(cell_keys(users, items, len(item_ids))).mean().to_numpy()
    note = f"{pairs.note} Ratings run from {scale}."
    if len(means) < len(users):
        note += " A repeated pair has its mean rating."
    clicked = means >= events.precision(scale.liked)
    return replace(pairs, clicked=clicked, outcomes=scale.outcomes(means).clip(0, 1), note=note)
