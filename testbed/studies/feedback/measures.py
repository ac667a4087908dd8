"""What a round earned, and how narrow it was."""

from typing import Any

import numpy as np

from testbed.arrays import Array
from testbed.metrics.lists import gini
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.studies.feedback.serving import Served
from testbed.worlds.world import World


def best_clicks(appeal: Array, looks: Array) -> float:
    """Summed over users: the expected clicks of ranking by γ, without random slates."""
    return float((np.sort(appeal, axis=1)[:, : -len(looks) - 1 : -1] @ looks).sum())


class RoundMeasures:
    """Gathered block by block."""

    def __init__(self, world: World, slate: int) -> None:
        self.users, self.slate = world.users, slate
        self.exposure, self.shown, self.chosen = np.zeros((3, world.items))
        self.clicks, self.ndcgs = 0.0, list[Array]()

    def add(self, served: Served, scores: Array) -> None:
        block = served.block
        self.clicks += block.click_chance.sum()
        self.exposure += block.theta.sum(axis=0)
        self.shown += np.bincount(served.shown.ravel(), minlength=len(self.shown))
        self.chosen += np.bincount(served.own.ravel(), minlength=len(self.chosen))
        ranking = Ranking(scores, block.gamma, np.ones(scores.shape, bool), self.slate)
        self.ndcgs.append(ranking.per_user(Metric("ndcg", self.slate)))

    def values(self, best: float) -> dict[str, Any]:
        ndcgs, pairs = np.concatenate(self.ndcgs), self.users * (self.users - 1)
        return {
            "clicks": self.clicks / self.users,
            # Rounding must not leave the best policy a regret below 0.
            "regret": max(best - self.clicks, 0.0) / self.users,
            "ndcg": np.nanmean(ndcgs) if np.isfinite(ndcgs).any() else np.nan,
            "coverage": np.mean(self.shown > 0),
            "own_coverage": np.mean(self.chosen > 0),
            "gini": gini(self.exposure),
            "similarity": self.shown @ (self.shown - 1) / (pairs * self.slate) if pairs else np.nan,
        }
