"""The lists that users are recommended, and how they spread over the catalogue."""

from collections.abc import Callable

import numpy as np

from testbed.core.arrays import Array, row_blocks
from testbed.core.compiling import compiled
from testbed.core.parallel import ordered_map
from testbed.data.cells import CellValues


def top_items(scores: Array, k: int, generator: np.random.Generator) -> Array:
    """From users × items scores, list each user's best items in order, as users × k.

    Ties fall at random. A score of −∞ is never listed, and −1 fills the gap.
    """
    ties = generator.random(scores.shape, np.float32)
    return _top_items(np.ascontiguousarray(scores, float), ties, min(k, scores.shape[1]))


def top_items_by_order(scores: Array, k: int) -> Array:
    """The same, but a tie goes to the earlier item. That spares a random number for every cell."""
    return _top_items(scores, np.broadcast_to(np.float32(0), scores.shape), min(k, scores.shape[1]))


def top_of_catalogue(
    scores: CellValues, users: Array, catalogue: Array, k: int, may_list: Callable[[Array], Array] | None = None
) -> Array:
    """List these users' best items of the catalogue, whose order breaks ties. −1 fills a gap.

    `may_list` marks some users' candidates, as those users × all items.
    """

    def top(rows: slice) -> Array:
        block = np.broadcast_to(scores.grid(users[rows], catalogue), (rows.stop - rows.start, len(catalogue)))
        if may_list:
            block = np.where(may_list(users[rows])[:, catalogue], block, -np.inf)
        return np.append(catalogue, -1)[top_items_by_order(block, k)]

    return np.vstack(list(ordered_map(top, row_blocks(len(users), len(catalogue), 2**19))))


def gini(amounts: Array) -> float:
    """The Gini coefficient is 0 if all amounts are equal, and near 1 if one has everything."""
    if not amounts.any():
        return float("nan")
    size = len(amounts)
    return float((2 * np.arange(1, size + 1) - size - 1) @ np.sort(amounts) / (size * amounts.sum()))


@compiled()
def _top_items(scores: Array, ties: Array, k: int) -> Array:
    users, items = scores.shape
    lists = np.full((users, k), -1, np.int32)
    for user in range(users):
        row = scores[user]
        tie = ties[user]
        best = lists[user]
        length = 0
        for item in range(items):
            if not row[item] > -np.inf:
                continue
            place = length
            while place > 0:
                above = best[place - 1]
                if row[above] > row[item] or (row[above] == row[item] and tie[above] >= tie[item]):
                    break
                if place < k:
                    best[place] = above
                place -= 1
            if place < k:
                best[place] = item
                length = min(length + 1, k)
    return lists
