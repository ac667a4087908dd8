"""How much of the skew in popularity is exposure: one less the slope of relevance on the click rate."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from testbed.core.arrays import Array
from testbed.core.intervals import LEVEL, ratio_interval
from testbed.core.seeds import Seed
from testbed.estimators.popularity_line import SLOPES, PopularityLine

JACKKNIFE_GROUPS = 30
# With liked rows on fewer items, the jackknife cannot measure the error.
FEWEST_ITEMS = 10
POPULARITY_GROUPS = 8


def exposure_share(line: PopularityLine, seed: Seed) -> dict[str, float]:
    """All three figures are NaN if the sample leaves the slope open on either side.

    The interval has each slope whose misfit is within chance, by a jackknife over items. An interval around the
    estimate, from its standard error, is far too narrow on a sparse log.
    """
    unknown = dict.fromkeys(["share", "ci_low", "ci_high"], np.nan)
    if np.count_nonzero(line.liked * line.clicks) < FEWEST_ITEMS:
        return unknown
    margin = _margin(line, seed)
    too_flat = np.flatnonzero((line.misfit > margin) & (line.slope > SLOPES))
    too_steep = np.flatnonzero((line.misfit < -margin) & (line.slope < SLOPES))
    if not (len(too_flat) and len(too_steep)):
        return unknown
    least = _crossing(line.misfit - margin, too_flat[-1])
    most = _crossing(line.misfit + margin, too_steep[0] - 1)
    return {"share": 1 - line.slope, "ci_low": 1 - most, "ci_high": 1 - least}


def _margin(line: PopularityLine, seed: Seed) -> Array:
    # Items with a liked row are dealt first, so that no group has them all.
    shuffled = seed.generator("groups").permutation(np.flatnonzero(line.rows * line.clicks))
    dealt = shuffled[np.argsort(line.liked[shuffled] == 0, kind="stable")]
    count = min(JACKKNIFE_GROUPS, len(dealt))
    misfits = []
    for group in range(count):
        kept = np.ones(len(line.rows), bool)
        kept[dealt[group::count]] = False
        misfits.append(replace(line, rows=line.rows * kept, liked=line.liked * kept).misfit)
    return stdtrit(count - 1, 1 - LEVEL / 2) * np.sqrt((count - 1) * np.var(misfits, axis=0))


def _crossing(values: Array, place: int) -> float:
    """The slope at which these falling values pass 0, between this place and the next."""
    return float(np.interp(0, -values[place : place + 2], SLOPES[place : place + 2]))


def popularity_groups(line: PopularityLine) -> pd.DataFrame:
    """Group the items by their clicks, and give each group's liked share beside what a slope predicts."""
    columns = {"clicks": line.clicks, "rows": line.rows, "liked": line.liked, "fitted": line.line, "rate": line.rates}
    items = pd.DataFrame(columns).query("rows > 0 and clicks > 0")
    items["if_all_exposure"] = items.liked.sum() / items.rows.sum()
    items["if_no_exposure"] = items.rate * items.liked.sum() / (items.rate @ items.rows)
    predictions = "fitted", "if_all_exposure", "if_no_exposure"
    groups = np.floor(POPULARITY_GROUPS * (items.clicks.rank(method="min") - 1) / len(items))
    found = []
    for _, group in items.groupby(groups):
        liked = ratio_interval(group.liked.to_numpy(), group.rows.to_numpy())
        sizes = {"items": len(group), "mean_clicks": group.clicks.mean(), "rows": group.rows.sum()}
        shares = {"liked_share": liked.mean, "ci_low": max(liked.ci_low, 0), "ci_high": min(liked.ci_high, 1)}
        found.append(sizes | shares | {name: np.average(group[name], weights=group.rows) for name in predictions})
    return pd.DataFrame(found)
