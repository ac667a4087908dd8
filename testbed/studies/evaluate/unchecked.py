"""What a ranker would lose if the two assumptions on clicks were as far off as their unchecked figures say."""

import numpy as np

from testbed.core.arrays import Array
from testbed.protocols.assumptions import Assumption, Assumptions


def clicks_at_stake(assumptions: Assumptions, clicks: float, examination: Array) -> float:
    """Slots share a request's `clicks` by their `examination`. A check without a figure counts as a full breach."""
    probabilities = np.minimum(clicks * examination / examination.sum(), 1)
    going_on = np.cumprod(1 - _breach(assumptions, Assumption.CLICKS_BELOW_CLICKS) * probabilities)
    lost_by_stopping = probabilities[1:] @ (1 - going_on[:-1])
    # The ranker shows a user the same list in every request.
    chance = probabilities @ probabilities / probabilities.sum()
    requests = assumptions.log.requests
    first_clicks = (1 - (1 - chance) ** requests).sum() / (chance * requests.sum())
    lost_by_tiring = _breach(assumptions, Assumption.REPEATED_CLICKS) * clicks * (1 - first_clicks)
    return float(max(lost_by_stopping, lost_by_tiring))


def _breach(assumptions: Assumptions, name: Assumption) -> float:
    check = assumptions.checks[name]
    return max(1 - np.nan_to_num(check.value), 0) if check.status == "unchecked" else 0.0
