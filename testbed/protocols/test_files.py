"""Read a `test` file. Its items were exposed at random, or it has every positive among its own users × items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.errors import InputError
from testbed.data.cells import cell_keys
from testbed.data.logs import Pairs
from testbed.data.observed import Observed
from testbed.data.ratings import RandomSample, Ratings
from testbed.protocols.options import Data
from testbed.protocols.splits import LOG_BLOCK_CELLS, Judgements, Split
from testbed.readers.columns import CONTEXT, Columns, plain
from testbed.readers.events import Events, read_events
from testbed.readers.grids import MOST_OBSERVED_CELLS
from testbed.readers.lists import json_lists
from testbed.readers.tables import column_names

EVALUATE = "To learn what rankers would earn from a production log, use `testbed evaluate LOG SCORES…`."
# A file that lists negatives too may lack this share of its pairs, which are then left out.
MOST_GAPS = 0.1
USUAL_NAMES = {"user": "user", "item": "item", "value": "click"}


def has_slates(data: Data) -> bool:
    """Whether the test file has requests or positions, as a policy's log does."""
    return _has_column(data, "request") or _has_column(data, "position")


def is_marked_random(data: Data) -> bool:
    """Whether the test is those rows of its file that a `random` column marks."""
    return data.candidates not in ("all", "complete") and _has_column(data, "random")


def read_test(data: Data) -> Events:
    data = _by_usual_names(data).model_copy(update={"keep_requests": False})
    assert data.test
    if is_marked_random(data):
        others = {role: "none" for role in (*CONTEXT, "time") if role != "random"}
        form = data.model_copy(update={"impressions": True, "columns": data.columns.model_copy(update=others)})
        return _random_rows(read_events(data.test, form, clicks=data.clicks or (), is_test=True))
    form = data.model_copy(update={"impressions": False})
    return read_events(data.test, form, clicks=data.clicks or (), is_test=True)


def _by_usual_names(data: Data) -> Data:
    """A test of `user`, `item` and `click` needs no keys, so those that describe another kind of log are left out."""
    assert data.test
    if data.columns == Columns() and not data.clicks:
        return data
    test, train = (
        set() if json_lists(file) else set(map(plain, column_names(file, data.separator)))
        for file in (data.test, data.train)
    )
    usual = set(USUAL_NAMES.values())
    if not usual <= test or usual <= train:
        return data
    named = {role: name for role, name in data.columns if name and not name.isdecimal() and plain(name) in test}
    columns = data.columns.model_copy(update=USUAL_NAMES | named)
    return data.model_copy(update={"columns": columns, "clicks": data.clicks if "value" in named else None})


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


@dataclass(frozen=True)
class CompleteTest:
    """`users` and `items` are masks. Of the pairs that they span, those `left_out` are not ranked."""

    users: Array
    items: Array
    left_out: sparse.csr_array
    note: str
    listed: Pairs

    @classmethod
    def of(cls, events: Events, test: Pairs, train: Pairs, observed: Observed, keep_repeated: bool) -> Self:
        users, items = observed.user_ids.isin(events.user_ids), observed.item_ids.isin(events.item_ids)
        cells = int(users.sum()) * int(items.sum())
        size = f"{users.sum():,} users × {items.sum():,} items"
        if cells > MOST_OBSERVED_CELLS:
            raise InputError(
                f"{events.name} spans {size}, and `candidates: complete` takes at most {MOST_OBSERVED_CELLS:,} pairs. "
                "If every pair was indeed judged, keep a sample of its users. If not, remove `candidates`."
            )
        inside = users[train.keys // len(items)] & items[train.keys % len(items)]
        left_out = train.matrix(inside & (not keep_repeated), observed.shape)
        if test.clicked.all():
            if observed.rating_scale:
                raise InputError(
                    f"{events.name} lists only high ratings, so the ratings of the other pairs of its {size} are "
                    "unknown. List those too, or set `threshold` to predict only whether a rating reaches it."
                )
            _require_every_positive(events, test, train.keys[inside & train.clicked], observed)
            if len(test.keys) == cells:
                raise InputError(
                    f"{events.name} lists all of its {size} as positives. Name its feedback as `columns.value`."
                )
            return cls(users, items, left_out, f"Of its {size}, each pair that is not listed is a negative.", test)
        if len(test.keys) < (1 - MOST_GAPS) * cells:
            raise InputError(
                f"{events.name} cannot be complete: it lists negatives too, yet only {len(test.keys) / cells:.1%} of "
                f"its {size}. Remove `candidates`. If the other pairs are negatives, list the positives alone."
            )
        block = sparse.csr_array(users[:, None] * 1.0) @ sparse.csr_array(items[None, :] * 1.0)
        gaps = block - test.matrix(np.ones(len(test.keys), bool), observed.shape)
        note = f"Of its {size}, {cells - len(test.keys):,} pairs are not listed, and are left out."
        return cls(users, items, left_out + gaps, note, test)

    def sample(self, share: float, generator: np.random.Generator) -> RandomSample:
        """Draw this share of the pairs whose outcome is known."""

        def places(count: int) -> Array:
            return generator.choice(count, max(round(share * count), 1), replace=False)

        width = len(self.items)
        if not self.listed.clicked.all():
            return RandomSample(self.listed.ratings(width).only(places(len(self.listed.keys))), share)
        users, items = np.flatnonzero(self.users), np.flatnonzero(self.items)
        rows, columns = np.divmod(places(len(users) * len(items)), len(items))
        is_positive = np.isin(cell_keys(users[rows], items[columns], width), self.listed.keys)
        return RandomSample(Ratings(users[rows], items[columns], 1.0 * is_positive), share)

    def split(self, observed: Observed, relevant: sparse.csr_array) -> Split:
        items = np.flatnonzero(self.items)

        def judgements(rows: slice) -> Judgements:
            candidates = self.users[rows, None] & (self.left_out[rows][:, items].toarray() == 0)
            return Judgements(items, relevant[rows][:, items].toarray(), candidates)

        return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), judgements, catalogue=self.items)


def _require_every_positive(events: Events, test: Pairs, clicks: Array, observed: Observed) -> None:
    """A held-out share of a log lacks the training clicks among its users and items, though they are positives."""
    missing = clicks[~np.isin(clicks, test.keys)]
    if len(missing) > len(clicks) / 2:
        user, item = divmod(missing[0], observed.shape[1])
        raise InputError(
            f"{events.name} cannot be complete: it lacks {len(missing):,} of the {len(clicks):,} training clicks among "
            f"its own users and items, such as user '{observed.user_ids[user]}', item '{observed.item_ids[item]}'. If "
            "it is a held-out part of a log, use `candidates: all`. If it lacks only those, add them."
        )
