"""The search, on a trainer that has no factors."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest

from testbed.costs import Size
from testbed.data.cells import Stored
from testbed.models import RelMF, tuning
from testbed.seeds import Seed
from testbed.worlds import Synthetic

OBSERVED = Synthetic(users=30, items=20).build().observe()


@dataclass
class Drifting:
    """Its loss is offset + (log₂ value − 2)² + (round − 3)²."""

    offset: float
    rounds: int = 100

    def searched_option(self, observed, region):
        return tuning.SearchedOption(start=1, trials=5)

    def train(self, observed, region, value, seed):
        return (Stored(np.array([[value, number, len(region.diagonals)]])) for number in count(1))

    def held_out_loss(self, observed, region, seed):
        return lambda scores: self.offset + (np.log2(scores.matrix[0, 0]) - 2) ** 2 + (scores.matrix[0, 1] - 3) ** 2


def test_any_trainer_is_searched_stopped_early_and_refitted_on_all_cells():
    trials = tuning.search([Drifting(2), Drifting(1)], OBSERVED, Seed(0), 0.3, by_loss=True, keep_scores=True)
    best = min(trials, key=lambda trial: trial.loss)
    assert (len(trials), best.trainer.offset, best.value, best.rounds, best.loss) == (10, 1, 4, 3, 1)
    assert best.scores.matrix.tolist() == [[4, 3, 7]]
    assert tuning.refit(best, OBSERVED, Seed(0)).matrix.tolist() == [[4, 3, 10]]


def test_a_tuned_number_of_factors_costs_as_its_largest():
    size = Size(1000, 300, 5000, 0, theta_by_cell=False)
    tuned = RelMF(tune={"factors": [4, 500, 8]}).fitting_cost(size).memory
    assert tuned == pytest.approx(RelMF(factors=500).fitting_cost(size).memory)
    assert tuned > RelMF().fitting_cost(size).memory
