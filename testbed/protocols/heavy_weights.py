"""How far clicks that were not drawn could move an IPS metric. The spread between users cannot show that.

A cell adds its credit × its weight to the metric if it is clicked, and at most its credit to the truth. So the cells
whose click would add at least t can hide no more than their total credit, and, at the 95% level, no more than 1.96²·t,
since otherwise some would have been clicked. The allowance is the most that any t permits.
"""

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.data.cells import CellValues, Listed, cell_keys
from testbed.metrics.ranking import rank_credit
from testbed.protocols.scoring import UserScores
from testbed.protocols.splits import Split, click_weight

Z_SQUARED = 1.96**2
BINS_PER_OCTAVE = 4
# A large log is judged by evenly spaced users.
SAMPLE_CELLS, SAMPLE_USERS = 2**20, 200
NEGLIGIBLE = 1e-12


def weight_tails(values: CellValues, split: Split, in_slice: Array, scores: UserScores) -> list[dict[str, object]]:
    """For each IPS metric, list the credit of the cells whose click would move it by about `jump`, up or down."""
    held_out = split.held_out
    items = np.flatnonzero(in_slice)
    if held_out is None or not len(counted := np.flatnonzero(held_out.counted_users)) or not len(items):
        return []
    users = counted[:: max(1, len(counted) // max(SAMPLE_USERS, SAMPLE_CELLS // len(items)))]
    clicked = held_out.clicks[users][:, items].toarray() > 0
    is_unlisted, spread = _unlisted(held_out.theta, users, items)
    candidates = clicked | (split.observed.clicks[users][:, items].toarray() == 0) | held_out.ranks_training_clicks
    ranked = np.where(candidates, values.grid(users, items), -np.inf)
    weights = np.broadcast_to(
        click_weight(held_out.theta.grid(users, items).clip(NEGLIGIBLE), held_out.share), ranked.shape
    )
    rows: list[dict[str, object]] = []
    for each, denominator in scores.denominators.items():
        if each.weighting != "ips" or not denominator:
            continue
        credit = rank_credit(ranked, each.metric)
        if each.metric.measure == "recall":
            # A click also adds to the denominator, so one outside the top k lowers the recall.
            credit -= np.nanmean(scores.values[each])
        moves = candidates & (np.abs(credit) > NEGLIGIBLE)
        credit = credit[moves] / denominator
        bins = np.ceil(BINS_PER_OCTAVE * np.log2(np.abs(credit) * weights[moves]))
        cells = pd.DataFrame({"sign": np.sign(credit), "bin": bins, "is_unlisted": is_unlisted[moves]})
        cells["mass"] = np.abs(credit) * len(counted) / len(users)
        cells = cells.groupby(["sign", "bin", "is_unlisted"], as_index=False).sum().merge(spread)
        jumps = cells.sign * 2 ** ((cells.bin + cells.offset) / BINS_PER_OCTAVE)
        binned = (cells.mass * cells.share).groupby(jumps).sum()
        rows += [
            {"metric": each.name, "jump": at, "mass": total, "share": held_out.share} for at, total in binned.items()
        ]
    return rows


def _unlisted(theta: CellValues, users: Array, items: Array) -> tuple[Array, pd.DataFrame]:
    """Mark the cells whose θ is only their item's average, and give the `share` of them at each `offset` in bins.

    A log gives θ only where it has a row, and has few rows where θ is small. So the weights of the other cells are
    taken to spread around their item's as those of all rows do, with each row standing for 1/θ cells.
    """
    spread = pd.DataFrame({"is_unlisted": [False], "offset": 0.0, "share": 1.0})
    if not (isinstance(theta, Listed) and len(theta.keys)):
        return np.zeros((len(users), len(items)), bool), spread
    width = len(theta.fallback)
    ratios = theta.fallback[theta.keys % width].clip(NEGLIGIBLE) / theta.values
    shares = pd.Series(ratios).groupby(np.round(BINS_PER_OCTAVE * np.log2(ratios))).sum() / ratios.sum()
    of_unlisted = pd.DataFrame({"is_unlisted": True, "offset": shares.index, "share": shares.to_numpy()})
    keys = cell_keys(users[:, None], items, width)
    is_listed = theta.keys[np.searchsorted(theta.keys, keys).clip(max=len(theta.keys) - 1)] == keys
    return ~is_listed, pd.concat([spread, of_unlisted])


def allowances(tails: pd.DataFrame, replications: int) -> tuple[float, float]:
    """Return the downward and upward allowances for the mean over replications, from the tails of all of them."""
    # Replications split one log anew, so a click that any of them holds out counts for less in their mean.
    averaged = (tails.jump * tails.share / (1 - (1 - tails.share) ** replications)).to_numpy()

    def one_way(jumps: Array) -> float:
        mass = tails.mass[jumps > 0].groupby(jumps[jumps > 0]).sum().iloc[::-1].cumsum() / replications
        return float(np.minimum(Z_SQUARED * mass.index.to_numpy(), mass.to_numpy()).max(initial=0))

    return one_way(-averaged), one_way(averaged)
