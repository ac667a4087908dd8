"""Draw the clicks of many replications at a cost in proportion to the clicks, not to cells × replications."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from testbed.arrays import Array
from testbed.compiling import compiled

# Small enough for a chunk to stay in the processor's cache while every estimator reads it.
CHUNK_CLICKS = 2**15


class Chunk(NamedTuple):
    """One entry per click. `cell` indexes the flattened block."""

    cell: Array
    item: Array
    replication: Array


Clicks = Iterator[Chunk]


def independent_clicks(chance: Array, replications: int, generator: np.random.Generator) -> Clicks:
    """Lay every (cell, replication) on a line, each as long as its hazard −log(1−p), and jump exponential distances.

    A jump ends inside a given stretch with probability exactly p, whatever came before. Cells go item by item,
    which keeps sums per item in the cache.
    """
    with np.errstate(divide="ignore"):
        hazard = -np.log1p(-np.minimum(chance.T, 1, order="C"))
    room = min(CHUNK_CLICKS, int(1.1 * chance.sum() * replications) + 16) + replications
    position = 0
    while position < hazard.size:
        chunk = Chunk(*np.empty((3, room), np.uint32))
        position, count = _jump(hazard, replications, position, generator.standard_exponential(room + 1), *chunk)
        yield Chunk(*(column[:count] for column in chunk))


def slate_clicks(theta: Array, chance: Array, replications: int, generator: np.random.Generator) -> Clicks:
    """Systematic sampling: points one apart on a user's cumulated θ show item i with probability exactly θᵢ."""
    items = chance.shape[1]
    for user, exposure in enumerate(np.broadcast_to(theta, chance.shape)):
        edges = np.cumsum(exposure)
        points = generator.random((replications, 1)) + np.arange(np.ceil(edges[-1] - 1e-9))
        replication, slot = np.nonzero(points < edges[-1])
        item = np.searchsorted(edges, points[replication, slot], side="right")
        clicked = generator.random(len(item)) * exposure[item] < chance[user, item]
        yield Chunk(*(column[clicked].astype(np.uint32) for column in (user * items + item, item, replication)))


@compiled(error_model="numpy")
def _jump(
    hazard: Array, replications: int, start: int, jumps: Array, cells: Array, items: Array, drawn: Array
) -> tuple[int, int]:
    """Fill the outputs from cell `start` on; return where to resume and the number of clicks."""
    item_count, user_count = hazard.shape
    count = np.uint64(0)
    last_safe = np.uint64(len(cells) - replications)
    distance = jumps[0]
    for item in range(start // user_count, item_count):
        for user in range(max(0, start - item * user_count), user_count):
            if count > last_safe:
                return item * user_count + user, int(count)
            # Beyond 1,000 a cell is certain to within e^-1000, and infinity would turn into NaN below.
            length = min(hazard[item, user], 1000.0)
            inverse = 1.0 / length
            replication = 0
            while distance < length * (replications - replication):
                replication = min(replication + int(distance * inverse), replications - 1)
                cells[count], items[count], drawn[count] = user * item_count + item, item, replication
                count += np.uint64(1)
                replication += 1
                distance = jumps[count]
            distance -= length * (replications - replication)
    return hazard.size, int(count)
