"""MF-DU (Lee, Park and Lee, SIGIR 2021)."""

import numpy as np

from testbed.core.kinds import PositiveProbability
from testbed.data.cells import Stored
from testbed.data.observed import Observed, item_clicks
from testbed.models.objective import CellLoss, Lookup, WeightedTerms
from testbed.models.pointwise import WeightedMF


class MFDU(WeightedMF, kind="mfdu"):
    """The mean loss of clicks weighted by 1/θ⁺, plus that of the other cells weighted by 1/θ⁻ (Lee et al. 2021).

    θ⁺ = √(n/max n) and θ⁻ = √(1 − n/max n), from each item's clicks n. Both classes weigh the same however rare
    clicks are, so σ(score) is no chance of relevance.

    >>> from testbed.data import read_log
    >>> model = MFDU(floor=0.2, factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False

    floor: PositiveProbability = 0.1
    """The smallest θ⁺ and θ⁻."""

    @property
    def gives_logits(self) -> bool:
        return False

    def _weights_follow_clicks(self, observed: Observed) -> bool:
        return True

    def cell_loss(self, observed: Observed) -> CellLoss:
        users, items = observed.shape
        counts = item_clicks(observed.clicks)
        share = counts / max(counts.max(), 1)
        clicked, unclicked = (1 / np.maximum(np.sqrt(part), self.floor) for part in (share, 1 - share))
        # Scaled from means to sums, like the other models' losses.
        clicked *= users * items / 2 / max(clicked @ counts, 1)
        unclicked *= users * items / 2 / max(unclicked @ (users - counts), 1)

        def terms(click: float, lookup: Lookup) -> WeightedTerms:
            weight = lookup(Stored((clicked if click else unclicked)[None, :]))
            return WeightedTerms.of(click * weight, (1 - click) * weight, self.loss, self.link)

        return terms
