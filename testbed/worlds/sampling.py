"""Draw the clicks of many replications at a cost in proportion to the clicks, not to cells × replications."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.worlds.positions import Requests

# Small enough for a chunk to stay in the processor's cache while every estimator reads it.
CHUNK_CLICKS = 2**15
# Single precision places a jump to within about 10⁻⁷, which is negligible against an interval of this length.
LONG_STRETCH = 1e-3


class Chunk(NamedTuple):
    """One entry per click. `cell` indexes the flattened block."""

    cell: Array
    item: Array
    replication: Array


class Shown(NamedTuple):
    """Impressions that share the chance that they were looked at, and their click (0 or 1)."""

    seen: float
    click: float
    chunk: Chunk


Clicks = Iterator[Chunk]


def independent_clicks(chance: Array, replications: int, generator: np.random.Generator) -> Clicks:
    return (chunk for _, _, chunk in _stretches(chance, replications, generator))


def independent_impressions(
    theta: Array, chance: Array, replications: int, generator: np.random.Generator, for_the_rest: np.random.Generator
) -> Iterator[Shown]:
    """The very clicks of `independent_clicks`, and then which of the other cells were shown."""
    if_unclicked = np.divide(np.maximum(theta - chance, 0), 1 - chance, out=np.zeros(chance.shape), where=chance < 1)
    hazard = _hazard(if_unclicked)
    room = _room(if_unclicked, replications)
    coarse = bool(hazard.min() * replications > LONG_STRETCH)
    for start, stop, clicks in _stretches(chance, replications, generator):
        yield Shown(1.0, 1.0, clicks)
        while start < stop:
            chunk = Chunk(*np.empty((3, room), np.uint32))
            jumps = _exponentials(room + 1, for_the_rest, coarse)
            start, passed, count = _jump_past(
                hazard, replications, start, stop, jumps, clicks.cell, clicks.replication, *chunk
            )
            clicks = Chunk(*(column[passed:] for column in clicks))
            yield Shown(1.0, 0.0, Chunk(*(column[:count] for column in chunk)))


def slate_impressions(
    theta: Array, chance: Array, replications: int, generator: np.random.Generator
) -> Iterator[Shown]:
    """Systematic sampling: points one apart on a user's cumulated θ show item i with probability exactly θᵢ."""
    items = chance.shape[1]
    for user, exposure in enumerate(np.broadcast_to(theta, chance.shape)):
        edges = np.cumsum(exposure)
        points = generator.random((replications, 1)) + np.arange(np.ceil(edges[-1] - 1e-9))
        replication, slot = np.nonzero(points < edges[-1])
        item = np.searchsorted(edges, points[replication, slot], side="right")
        clicked = generator.random(len(item)) * exposure[item] < chance[user, item]
        for click, chosen in (1.0, clicked), (0.0, ~clicked):
            yield Shown(1.0, click, _chunk(user, item[chosen], replication[chosen], items))


def ranked_impressions(requests: Iterator[Requests], examination: Array, supported: Array) -> Iterator[Shown]:
    """Each request is one replication. A cell that is not `supported` leaves its position empty."""
    for users, shown, clicks, _ in requests:
        filled = supported[users[:, None, None], shown]
        for place, seen in enumerate(examination):
            for click in 1.0, 0.0:
                row, replication = np.nonzero(filled[:, :, place] & (clicks[:, :, place] == click))
                yield Shown(
                    seen, click, _chunk(users[row], shown[row, replication, place], replication, supported.shape[1])
                )


def _chunk(user: Array | int, item: Array, replication: Array, items: int) -> Chunk:
    return Chunk(*(column.astype(np.uint32) for column in (user * items + item, item, replication)))


def _stretches(chance: Array, replications: int, generator: np.random.Generator) -> Iterator[tuple[int, int, Chunk]]:
    """Lay every (cell, replication) on a line, each as long as its hazard −log(1−p), and jump exponential distances.

    A jump ends inside a given stretch with probability exactly p, whatever came before. Cells go item by item,
    which keeps sums per item in the cache. Each chunk comes with its first cell in that order, and the next chunk's.
    """
    hazard = _hazard(chance)
    room = _room(chance, replications)
    start = 0
    while start < hazard.size:
        chunk = Chunk(*np.empty((3, room), np.uint32))
        stop, count = _jump(hazard, replications, start, generator.standard_exponential(room + 1), *chunk)
        yield start, stop, Chunk(*(column[:count] for column in chunk))
        start = stop


def _exponentials(count: int, generator: np.random.Generator, coarse: bool) -> Array:
    """Draw standard exponentials.

    This is faster than NumPy's own, because its logarithm is vectorised, and twice as fast again in single precision.
    """
    values = generator.random(count, np.float32 if coarse else np.float64)
    # The middle of each step, so that the mean is right and no jump is infinite.
    values += np.finfo(values.dtype).epsneg / 2
    return np.negative(np.log(values, out=values), out=values)


def _hazard(chance: Array) -> Array:
    with np.errstate(divide="ignore"):
        return -np.log1p(-np.minimum(chance.T, 1, order="C"))


def _room(chance: Array, replications: int) -> int:
    return min(CHUNK_CLICKS, int(1.1 * chance.sum() * replications) + 16) + replications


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


@compiled(error_model="numpy")
def _jump_past(
    hazard: Array,
    replications: int,
    start: int,
    stop: int,
    jumps: Array,
    clicked_cells: Array,
    clicked_in: Array,
    cells: Array,
    items: Array,
    drawn: Array,
) -> tuple[int, int, int]:
    """As `_jump`, up to cell `stop`, but keep no landing on a click. It also returns how many clicks it passed."""
    item_count, user_count = hazard.shape
    one = np.uint64(1)
    used = np.uint64(0)
    count = np.uint64(0)
    passed = 0
    last_safe = np.uint64(len(cells) - replications)
    last_click = np.full(replications, -1, np.int64)
    distance = np.float64(jumps[0])
    item = start // user_count
    user = start % user_count
    for position in range(start, stop):
        if used > last_safe:
            return position, passed, int(count)
        cell = user * item_count + item
        while passed < len(clicked_cells) and clicked_cells[passed] == cell:
            last_click[clicked_in[passed]] = cell
            passed += 1
        length = min(hazard[item, user], 1000.0)
        inverse = 1.0 / length
        replication = 0
        while distance < length * (replications - replication):
            replication = min(replication + int(distance * inverse), replications - 1)
            cells[count], items[count], drawn[count] = cell, item, replication
            count += np.uint64(last_click[np.uint64(replication)] != cell)
            used += one
            replication += 1
            distance = jumps[used]
        distance -= length * (replications - replication)
        user += 1
        if user == user_count:
            item, user = item + 1, 0
    return stop, passed, int(count)
