"""A test file that has every positive among its own users × its own items."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.errors import InputError
from testbed.data.logs import Pairs
from testbed.data.observed import Observed
from testbed.protocols.splits import LOG_BLOCK_CELLS, Judgements, Split
from testbed.readers.events import Events
from testbed.readers.grids import MOST_OBSERVED_CELLS

# A file that lists negatives too may lack this share of its pairs, which are then left out.
MOST_GAPS = 0.1


@dataclass(frozen=True)
class CompleteTest:
    """`users` and `items` are masks. Of the pairs that they span, those `left_out` are not ranked."""

    users: Array
    items: Array
    left_out: sparse.csr_array
    note: str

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
            return cls(users, items, left_out, f"Of its {size}, each pair that is not listed is a negative.")
        if len(test.keys) < (1 - MOST_GAPS) * cells:
            raise InputError(
                f"{events.name} cannot be complete: it lists negatives too, yet only {len(test.keys) / cells:.1%} of "
                f"its {size}. Remove `candidates`. If the other pairs are negatives, list the positives alone."
            )
        block = sparse.csr_array(users[:, None] * 1.0) @ sparse.csr_array(items[None, :] * 1.0)
        gaps = block - test.matrix(np.ones(len(test.keys), bool), observed.shape)
        note = f"Of its {size}, {cells - len(test.keys):,} pairs are not listed, and are left out."
        return cls(users, items, left_out + gaps, note)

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
