"""One replication: what the models may see, and what they are then judged on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from testbed.arrays import Array, indices, row_blocks
from testbed.benchmark.dataset import Dataset
from testbed.benchmark.options import Data
from testbed.data.cells import CellValues, Listed, Stored, cell_keys
from testbed.data.events import numbered_ids
from testbed.data.logs import logged
from testbed.data.observed import Observed, Revealed, click_matrix
from testbed.estimators.propensities import KnownPropensity
from testbed.models import Model
from testbed.seeds import Seed
from testbed.worlds.world import World


class Answers(NamedTuple):
    """For a block of users × these items."""

    items: Array
    gains: Array
    candidates: Array


@dataclass(frozen=True)
class Exam:
    """`click_weights` is set where the gains are only clicks."""

    observed: Observed
    blocks: list[slice]
    answers: Callable[[slice], Answers]
    click_weights: Callable[[slice], Array] | None = None


def world_exam(world: World, model: Model, seed: Seed) -> Exam:
    """Each user's unclicked items are ranked, and an item's gain is γ."""
    propensity, sees_relevance = model.needs()
    observed = world.observe(seed, with_theta=isinstance(propensity, KnownPropensity))
    if sees_relevance:
        observed = Revealed(**vars(observed), gamma=Stored(world.gamma()))
    return Exam(observed, world.row_blocks, lambda rows: _unclicked(observed, rows, world.block(rows).gamma))


def exam_of_all_cells(shape: tuple[int, int]) -> Exam:
    """A world before its clicks are drawn, when any cell may become a candidate."""
    observed = Observed(sparse.csr_array(shape, dtype=np.float32), numbered_ids(shape[0]), numbered_ids(shape[1]))
    return Exam(observed, row_blocks(*shape), lambda rows: _unclicked(observed, rows, np.zeros(0)))


def data_exam(dataset: Dataset, data: Data, seed: Seed) -> Exam:
    observed, relevant, tested = dataset.observed, dataset.relevant, dataset.tested
    blocks = row_blocks(*observed.shape, 2**20)
    if relevant is not None and tested is not None:
        return Exam(observed, blocks, partial(_test_answers, relevant, tested))
    theta, share = (
        data.propensity.resolve(replace(observed, theta=dataset.test_theta or observed.theta), Seed(seed.root)),
        1.0,
    )
    if relevant is None:
        users, items = observed.clicked_cells
        held, share = seed.generator("test clicks").random(len(users)) < data.test_share, data.test_share
        relevant, training = (click_matrix(users[mask], items[mask], observed.shape) for mask in (held, ~held))
        seen = observed.theta and _without(
            observed.theta, cell_keys(users[held], items[held], observed.shape[1]), 1 - share
        )
        observed = replace(observed, clicks=training, theta=seen)
    held_out = relevant

    def answers(rows: slice) -> Answers:
        items, gains, unclicked = _unclicked(observed, rows, held_out[rows].toarray())
        return Answers(items, gains, unclicked | (gains > 0))

    def click_weights(rows: slice) -> Array:
        clicks = held_out[rows].tocoo().astype(float)
        clicks.data = 1 / (share * theta.pairs(indices(rows)[clicks.row], clicks.col))
        return clicks.toarray()

    return Exam(observed, blocks, answers, click_weights)


def describe_candidates(dataset: Dataset | None, data: Data | None) -> str:
    if dataset is None or data is None:
        return "Each user's unclicked items are ranked, and an item's gain is its true relevance γ."
    if dataset.tested is not None:
        return "Each user's test items are ranked. They are taken to have been exposed at random."
    source = "The test file's clicks are" if data.test else f"A random {data.test_share:.0%} of the clicks are"
    theta = data.propensity.name
    if isinstance(data.propensity, KnownPropensity):
        theta = "logged" if dataset.test_theta or dataset.observed.theta else "popularity"
    return (
        f"{source} held out, and all items that a user did not click in training are ranked. Held-out clicks share "
        f"the log's exposure bias, so each metric comes naive, IPS-weighted and self-normalised (snips), with {theta} "
        "propensities; MAP has no weighted form. The weighted metrics are only as good as those propensities."
    )


def _test_answers(relevant: sparse.csr_array, tested: sparse.csr_array, rows: slice) -> Answers:
    """Only the items that these users were tested on, which in a large catalogue are few."""
    items = np.union1d(tested[rows].indices, [0])
    return Answers(items, relevant[rows][:, items].toarray(), tested[rows][:, items].toarray() > 0)


def _unclicked(observed: Observed, rows: slice, gains: Array) -> Answers:
    return Answers(np.arange(observed.shape[1]), gains, observed.clicks[rows].toarray() == 0)


def _without(theta: CellValues, held_out: Array, share: float) -> CellValues:
    """θ for training. Holding out is one more way for a click to go unseen, and a held-out row must leave no trace."""
    if isinstance(theta, Listed):
        kept = ~np.isin(theta.keys, held_out)
        return logged(theta.keys[kept], share * theta.values[kept], len(theta.fallback))
    assert isinstance(theta, Stored)
    return Stored(share * theta.matrix)
