"""What a round earned, and how narrow it was."""

from typing import Any

import numpy as np

from testbed.core.arrays import Array
from testbed.metrics.lists import gini
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.studies.feedback.serving import Served, appeal_of
from testbed.worlds.world import World


def best_clicks(appeal: Array, examination: Array) -> float:
    """Sum the users' expected clicks from ranking by γ, without random slates. `appeal` is users × items."""
    return float((np.sort(appeal, axis=1)[:, : -len(examination) - 1 : -1] @ examination).sum())


class RoundMeasures:
    """One round's measures, which are gathered block by block."""

    def __init__(self, world: World, examination: Array) -> None:
        self.world = world
        self.examination = examination
        self.exposure, self.shown, self.chosen = np.zeros((3, world.items))
        self.clicks = self.first_clicks = self.best_clicks = 0.0
        self.ndcgs: list[Array] = []

    def add(self, served: Served, scores: Array, clicked_before: Array, candidates: Array) -> None:
        """The arrays are the block's users × items."""
        block = served.block
        slate = len(self.examination)
        self.clicks += block.click_chance.sum()
        self.first_clicks += block.click_chance.sum(where=~clicked_before)
        self.best_clicks += best_clicks(appeal_of(block, self.world.click_noise) * candidates, self.examination)
        self.exposure += block.theta.sum(axis=0)
        self.shown += np.bincount(served.shown[served.is_filled], minlength=len(self.shown))
        self.chosen += np.bincount(served.chosen[served.is_filled], minlength=len(self.chosen))
        self.ndcgs.append(Ranking(scores, block.gamma, candidates, slate).per_user(Metric("ndcg", slate)))

    def values(self) -> dict[str, Any]:
        users = self.world.users
        ndcgs = np.concatenate(self.ndcgs)
        pairs = users * (users - 1)
        return {
            "clicks": self.clicks / users,
            # Rounding must not leave the best policy a regret below 0.
            "regret": max(self.best_clicks - self.clicks, 0.0) / users,
            "ndcg": np.nanmean(ndcgs) if np.isfinite(ndcgs).any() else np.nan,
            "coverage": np.mean(self.shown > 0),
            "own_coverage": np.mean(self.chosen > 0),
            "gini": gini(self.exposure),
            "similarity": self.shown @ (self.shown - 1) / (pairs * len(self.examination)) if pairs else np.nan,
            "first_clicks": self.first_clicks / users,
        }
