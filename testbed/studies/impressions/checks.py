"""Position bias from the random rows, and two identities that true propensities satisfy."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.arrays import Array
from testbed.core.intervals import LEVEL, ratio_interval
from testbed.data.impression_log import ImpressionLog


def position_bias(log: ImpressionLog) -> pd.DataFrame:
    """Each position's click rate over the top one's, with the interval of a ratio of two proportions (Katz's)."""
    shown, clicked = log.random_by_position()
    positions = np.flatnonzero(shown)
    shown, clicked = shown[positions], clicked[positions]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(clicked[0] > 0, clicked / shown / (clicked[0] / shown[0]), np.nan)
    smoothed = (clicked + 0.5) / (shown + 0.5)
    spread = 1 / (clicked + 0.5) - 1 / (shown + 0.5)
    factor = np.exp(ndtri(1 - LEVEL / 2) * np.sqrt(spread + spread[0]))
    factor[0] = 1
    centre = smoothed / smoothed[0]
    columns = {"position": positions + 1, "examination": ratio, "ci_low": np.where(clicked > 0, centre / factor, 0)}
    return pd.DataFrame(
        columns | {"ci_high": centre * factor, "random_rows": shown.astype(int), "clicks": clicked.astype(int)}
    )


def propensity_checks(log: ImpressionLog) -> pd.DataFrame:
    """Each check's `value` is 1 for true propensities with full support.

    `inverse`: a request's Σ1/p over the number of items. It is the share of items that can be shown at all.
    `random_rows`: the mean p of random rows, over that of all items, which is a slate's share of the catalogue.
    """
    assert log.propensities is not None
    users = len(log.requests)
    items = len(log.item_ids)
    checks = dict[str, tuple[Array, Array]]()
    checks["inverse"] = np.bincount(log.users, log.counts / log.propensities, users) / items, log.requests
    if log.has_random_rows:
        random = log.is_random
        slates = np.bincount(log.users, log.counts, users) / np.maximum(log.requests, 1)
        random_users = log.users[random]
        counts = log.counts[random] / log.random_shares[log.items[random]]
        chances = np.bincount(random_users, counts * log.propensities[random], users)
        checks["random_rows"] = chances, np.bincount(random_users, log.counts[random], users) * slates
    rows = []
    for name, sums in checks.items():
        found = ratio_interval(*sums)
        rows.append({"check": name, "value": found.mean, "ci_low": found.ci_low, "ci_high": found.ci_high})
    return pd.DataFrame(rows)
