"""Losses of drawn clicks. Nothing here knows the click probabilities or an exact mean."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.core.parallel import for_each, ordered_map
from testbed.core.seeds import Seed
from testbed.estimators.base import WeightedEstimator
from testbed.estimators.losses import LocalLosses
from testbed.estimators.propensities import PopularityEstimate
from testbed.studies.audit.simulation.outcomes import Outcomes, OutcomeWeights, outcomes
from testbed.worlds.sampling import Chunk, Clicks, Shown
from testbed.worlds.world import Block, World

BATCH_REPLICATIONS = 1000
REPLAY_BYTES = 2**26
WORTH_SHARING = 8


@dataclass(frozen=True)
class Batch:
    """Replications that are drawn together, and can be replayed."""

    size: int
    seed: Seed

    def draw(self, block: Block) -> Clicks:
        return block.draw(self.size, self.seed)

    def show(self, block: Block) -> Iterator[Shown]:
        return block.show(self.size, self.seed)


def batches(replications: int, seed: Seed) -> list[Batch]:
    starts = range(0, replications, BATCH_REPLICATIONS)
    return [Batch(min(BATCH_REPLICATIONS, replications - start), seed.child("draws", start)) for start in starts]


def add_jumps(totals: Array, jump: Array, chunk: Chunk) -> None:
    _add_jumps(totals, jump.ravel(), chunk.cell, chunk.replication)


class JumpSums:
    """Like `add_jumps` for up to `room` losses at once, which share each click's bookkeeping."""

    def __init__(self, room: int, block: Block, replications: int) -> None:
        self._jumps = np.empty((room, block.gamma.size))
        self._totals = np.zeros((replications, room))
        self._chance = block.click_chance
        self.count = 0

    def add_loss(self, weights: OutcomeWeights, losses: LocalLosses) -> Outcomes:
        found = outcomes(weights, losses, self._chance, self._jumps[self.count].reshape(self._chance.shape))
        self._totals[:, self.count] = found.unclicked.sum()
        self.count += 1
        return found

    def last(self, count: int) -> Array:
        """Return a view of the last `count` losses, as replications × losses. It fills as clicks are added."""
        return self._totals[:, self.count - count : self.count]

    def add_clicks(self, chunk: Chunk) -> None:
        if self.count < WORTH_SHARING:
            for totals, jump in zip(self._totals.T, self._jumps[: self.count], strict=False):
                add_jumps(totals, jump, chunk)
        else:
            _add_many_jumps(self._totals, self._jumps[: self.count], chunk.cell, chunk.replication)


def count_item_clicks(world: World, batch: Batch) -> Array:
    """Count each item's clicks, as items × replications."""

    def count(blocks: list[slice]) -> Array:
        counts = np.zeros((world.items, batch.size), np.int32)
        for rows in blocks:
            for chunk in batch.draw(world.block(rows)):
                _count(counts, chunk.item, chunk.replication)
        return counts

    blocks = world.row_blocks
    runs = [blocks[start : start + 16] for start in range(0, len(blocks), 16)]
    return sum(ordered_map(count, runs), np.zeros((world.items, batch.size), np.int32))


class ItemWeights:
    """An estimator's weights for every item and replication, under the θ̂ of that replication's own clicks."""

    def __init__(self, estimator: WeightedEstimator, counts: Array, world: World) -> None:
        assert isinstance(estimator.propensity, PopularityEstimate)
        cells = estimator.cells(estimator.propensity.from_counts(counts), None, world.click_noise)
        weights = OutcomeWeights.of(estimator, cells, counts.shape)
        self.unclicked = weights.relevant_unclicked, weights.irrelevant_unclicked
        self.jumps = np.empty((*counts.shape, 2))
        self.jumps[..., 0], self.jumps[..., 1] = weights.jumps

    def without_clicks(self, losses: LocalLosses) -> Array:
        """Return the loss if nothing is clicked, as replications × (relevant part, irrelevant part)."""
        parts = []
        for weight, local in zip(self.unclicked, losses, strict=True):
            by_item = local.sum(axis=0)
            parts.append(by_item @ weight if len(weight) > 1 else by_item.sum() * weight[0])
        return np.column_stack(parts)

    def add_clicks(self, totals: Array, losses: LocalLosses, chunk: Chunk) -> None:
        _add_weighted(totals, self.jumps, losses.if_relevant.ravel(), losses.if_irrelevant.ravel(), *chunk)


def dense_clicks(world: World, batch: Batch) -> Iterator[Array]:
    """Yield each replication's clicks, as users × items. They are the same clicks that the sparse sums see."""
    group = max(1, REPLAY_BYTES // world.cells)
    for start in range(0, batch.size, group):
        yield from _replay(world, batch, start, min(start + group, batch.size))


def dense_impressions(world: World, batch: Batch) -> Iterator[Array]:
    """Yield each replication's clicks and the chance that each cell was looked at, as 2 × users × items."""
    group = max(1, REPLAY_BYTES // (16 * world.cells))
    for start in range(0, batch.size, group):
        drawn = np.zeros((min(group, batch.size - start), 2, world.cells))
        for rows in world.row_blocks:
            from_block = drawn[:, :, rows.start * world.items :]
            for seen, click, chunk in batch.show(world.block(rows)):
                wanted = (chunk.replication >= start) & (chunk.replication < start + group)
                from_block[chunk.replication[wanted] - start, :, chunk.cell[wanted]] = click, seen
        yield from drawn.reshape(-1, 2, *world.shape)


def _replay(world: World, batch: Batch, start: int, stop: int) -> Array:
    clicks = np.zeros((stop - start, world.cells), bool)

    def fill(rows: slice) -> None:
        from_block = clicks[:, rows.start * world.items :]
        for chunk in batch.draw(world.block(rows)):
            wanted = (chunk.replication >= start) & (chunk.replication < stop)
            from_block[chunk.replication[wanted] - start, chunk.cell[wanted]] = True

    for_each(fill, world.row_blocks)
    return clicks.reshape(-1, *world.shape)


@compiled()
def _add_jumps(totals: Array, jump: Array, cells: Array, replications: Array) -> None:
    for click in range(len(cells)):
        totals[replications[click]] += jump[cells[click]]


@compiled()
def _add_many_jumps(totals: Array, jumps: Array, cells: Array, replications: Array) -> None:
    distinct, places = np.empty_like(cells), np.empty_like(cells)
    count = 0
    for click in range(len(cells)):
        # The clicks of one cell are adjacent.
        count += click == 0 or cells[click] != cells[click - 1]
        distinct[count - 1], places[click] = cells[click], count - 1
    # These reads miss the cache. In a loop of their own, many of them wait at once.
    by_cell = np.empty((count, len(jumps)))
    losses = np.uint64(len(jumps))
    for loss in range(losses):
        for place in range(np.uint64(count)):
            by_cell[place, loss] = jumps[loss, distinct[place]]
    for click in range(len(cells)):
        replication, place = replications[click], places[click]
        for loss in range(losses):
            totals[replication, loss] += by_cell[place, loss]


@compiled()
def _count(counts: Array, items: Array, replications: Array) -> None:
    for click in range(len(items)):
        counts[items[click], replications[click]] += 1


@compiled()
def _add_weighted(
    totals: Array, jumps: Array, if_relevant: Array, if_irrelevant: Array, cells: Array, items: Array, drawn: Array
) -> None:
    for click in range(len(cells)):
        cell, item, replication = cells[click], items[click], drawn[click]
        totals[replication, 0] += jumps[item, replication, 0] * if_relevant[cell]
        totals[replication, 1] += jumps[item, replication, 1] * if_irrelevant[cell]
