"""One replication: what the models may see, and what they are then judged on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, indices, row_blocks
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Listed, Stored, cell_keys
from testbed.data.logs import logged
from testbed.data.observed import Observed, click_matrix
from testbed.readers.events import numbered_ids
from testbed.worlds.world import World

Gain = Literal["fresh", "realised"]
LOG_BLOCK_CELLS = 2**20


class Judgements(NamedTuple):
    """`gains` and `candidates` are a block's users × these `items`."""

    items: Array
    gains: Array
    candidates: Array


@dataclass(frozen=True)
class HeldOutClicks:
    """A `share` of a log's clicks. A separate test file is a fresh draw, of which the share is 1."""

    clicks: sparse.csr_array
    theta: CellValues
    share: float
    counted_users: Array
    ranks_training_clicks: bool = False

    def weights(self, rows: slice) -> Array:
        """Return these users × items: each held-out click's weight, and 0 elsewhere."""
        clicks = self.clicks[rows].tocoo().astype(float)
        clicks.data = click_weight(self.theta.pairs(indices(rows)[clicks.row], clicks.col), self.share)
        return clicks.toarray()


@dataclass(frozen=True)
class Split:
    """`held_out` is set where the gains are only clicks, and `ratings` where those are to be predicted, as 0 to 1.

    `catalogue` marks the items that can be ranked, if not all can. With `errors_on_all_cells` the gains hold for
    clicked cells too, and errors are taken over those as well as over the candidates.
    """

    observed: Observed
    blocks: list[slice]
    judgements: Callable[[slice], Judgements]
    held_out: HeldOutClicks | None = None
    ratings: CellValues | None = None
    catalogue: Array | None = None
    errors_on_all_cells: bool = False


def click_weight(theta: Array, share: float) -> Array:
    """One over the chance that a relevant cell without a training click has a held-out one."""
    return (1 - (1 - share) * theta) / (share * theta)


def world_split(world: World, observed: Observed, gain: Gain) -> Split:
    def judgements(rows: slice) -> Judgements:
        block = world.block(rows)
        return _unclicked(observed, rows, block.gamma if gain == "fresh" else block.relevance_if_unclicked())

    return Split(observed, world.row_blocks, judgements, errors_on_all_cells=gain == "fresh")


def split_before_clicks(shape: tuple[int, int]) -> Split:
    """A world before its clicks are drawn, when any cell may become a candidate."""
    observed = Observed(sparse.csr_array(shape, dtype=np.float32), numbered_ids(shape[0]), numbered_ids(shape[1]))
    return Split(observed, row_blocks(*shape), lambda rows: _unclicked(observed, rows, np.zeros(0)))


def random_test_split(observed: Observed, relevant: sparse.csr_array, tested: sparse.csr_array) -> Split:
    return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), partial(_tested, relevant, tested))


def click_split(observed: Observed, held_out: HeldOutClicks) -> Split:
    def judgements(rows: slice) -> Judgements:
        items, gains, unclicked = _unclicked(observed, rows, held_out.clicks[rows].toarray())
        return Judgements(items, gains, unclicked | (gains > 0))

    return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), judgements, held_out)


def hold_out(log: Observed, theta: CellValues, share: float, seed: Seed) -> Split:
    """Split a log's clicks at random. `theta` weights those held out."""
    users, items = log.clicked_cells
    held = seed.generator("test clicks").random(len(users)) < share
    test, training = (click_matrix(users[mask], items[mask], log.shape) for mask in (held, ~held))
    thinned = log.theta and _thinned(log.theta, cell_keys(users[held], items[held], log.shape[1]), 1 - share)
    # A user with no training click is in the log only thanks to a held-out one, and would inflate the mean.
    held_out = HeldOutClicks(test, theta, share, counted_users=np.diff(training.indptr) > 0)
    if not held_out.counted_users[users[held]].any():
        raise InputError(
            "No user has both a training click and a held-out one, so no ranking can be judged. Give a log with "
            "several clicks for each user, or a `test` file."
        )
    return click_split(replace(log, clicks=training, theta=thinned), held_out)


def _tested(relevant: sparse.csr_array, tested: sparse.csr_array, rows: slice) -> Judgements:
    """Judge only the items that these users were tested on, which in a large catalogue are few."""
    items = np.union1d(tested[rows].indices, [0])
    return Judgements(items, relevant[rows][:, items].toarray(), tested[rows][:, items].toarray() > 0)


def _unclicked(observed: Observed, rows: slice, gains: Array) -> Judgements:
    return Judgements(np.arange(observed.shape[1]), gains, observed.clicks[rows].toarray() == 0)


def _thinned(theta: CellValues, held_out: Array, share: float) -> CellValues:
    """Return θ for training.

    Holding out lowers the chance that a click is seen. Held-out rows lose their θ, which would reveal them.
    """
    if isinstance(theta, Listed):
        kept = ~np.isin(theta.keys, held_out)
        return logged(theta.keys[kept], share * theta.values[kept], len(theta.fallback))
    assert isinstance(theta, Stored)
    return Stored(share * theta.matrix)
