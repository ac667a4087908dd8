"""Fit one model again and again, as its log grows."""

from dataclasses import replace
from typing import Any

from testbed.core.seeds import Seed
from testbed.data.observed import Observed
from testbed.models import Model
from testbed.models.fitted import Learned
from testbed.models.scores import scores_to_rank


class Refitter:
    """Between two searches for its settings, the model keeps those of the last, and may start from its last fit."""

    def __init__(self, model: Model, retune_every: int, warm_start: bool, seed: Seed) -> None:
        self.model = model
        self.chosen: dict[str, Any] = {}
        self.seed = seed
        self.retune_every = retune_every
        self.warm_start = warm_start
        self.last: Learned | None = None
        self.fits = 0

    def fit(self, observed: Observed) -> Learned:
        if observed.gamma and self.model.kind == "oracle":
            return Learned(observed.gamma)
        retunes = self.fits % self.retune_every == 0
        chosen = None if retunes else self.chosen
        previous = self.last.values if self.last and self.warm_start else None
        learned = scores_to_rank(self.model, replace(observed, previous=previous), self.seed, chosen=chosen)
        if learned.diverged and self.last:
            # The start or the kept settings may be to blame.
            learned = scores_to_rank(self.model, replace(observed, previous=None), self.seed)
        # The slates of a diverged fit would spoil every later round, so its loop fails.
        learned.require_convergence(self.model.name)
        # A fit that was held back from running away passes its stronger penalty on.
        self.chosen |= learned.chosen
        self.last = learned
        self.fits += 1
        return learned
