"""Fit one model again and again, as its log grows."""

from dataclasses import replace

from testbed.core.seeds import Seed
from testbed.data.observed import Observed
from testbed.models import Model
from testbed.models.fitted import Learned


class Refitter:
    """Between two searches for its settings, the model keeps those of the last, and may start from its last fit."""

    def __init__(self, model: Model, retune_every: int, warm_start: bool, seed: Seed) -> None:
        self.model = model
        self.settled = model
        self.seed = seed
        self.retune_every = retune_every
        self.warm_start = warm_start
        self.last: Learned | None = None
        self.fits = 0

    def fit(self, observed: Observed) -> Learned:
        if observed.gamma and self.model.kind == "oracle":
            return Learned(observed.gamma)
        observed = replace(observed, previous=self.last.values if self.last and self.warm_start else None)
        retunes = self.fits % self.retune_every == 0
        self.last = (self.model if retunes else self.settled)._ranking(observed, self.seed)
        if retunes:
            self.settled = self.model._settled(self.last.chosen)
        self.fits += 1
        return self.last
