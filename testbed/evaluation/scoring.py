"""Score a model, user by user."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from testbed.arrays import Array, indices, softplus
from testbed.data.cells import CellValues
from testbed.data.observed import item_clicks
from testbed.errors import InputError
from testbed.evaluation.splits import Gain, Split
from testbed.kinds import Distinct, Options
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.ranking import Convention, Ranking
from testbed.metrics.weighted import Reported, from_weighted_gains, reported
from testbed.models.fitted import Learned
from testbed.parallel import ordered_map

SAITO_RARE_CLICKS = 500


class Scoring(Options):
    metrics: Annotated[list[NamedMetric], Distinct] = [Metric("ndcg", 10), Metric("recall", 10), Metric("log_loss")]
    """ndcg@k, dcg@k, recall@k, map@k or log_loss. The first leads the report."""
    gain: Gain = "fresh"
    """In a world, an unclicked item's gain: `fresh` is γ; `realised` is the chance of relevance given no click."""
    convention: Convention = "standard"
    """`saito2020` gives that paper's gains, discounts and rare items."""
    empty_users: Literal["skip", "zero"] = "skip"
    """Users without a relevant candidate are left out and counted, or score 0."""


@dataclass(frozen=True)
class UserScores:
    """On one slice of the items. NaN marks a user who is left out; the mean over the others is the metric."""

    tested: Array
    values: dict[Reported, Array]
    denominators: dict[Reported, float]

    def means(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "metric": metric.name,
                "value": pd.Series(own).mean(),
                "users": (kept := np.count_nonzero(~np.isnan(own))),
                "users_left_out": max(np.count_nonzero(self.tested) - kept, 0) if kept else 0,
            }
            for metric, own in self.values.items()
        )


def item_slices(split: Split, convention: Convention) -> dict[str, Array]:
    rare = rare_items(item_clicks(split.observed.clicks), convention)
    return {"all": np.ones_like(rare), "rare": rare}


def rare_items(clicks: Array, convention: Convention) -> Array:
    """The less-clicked half, as nearly as ties allow: items with equal clicks stay together, so ids play no part."""
    if convention == "saito2020":
        return clicks <= SAITO_RARE_CLICKS
    levels, counts = np.unique(clicks, return_counts=True)
    return clicks <= levels[np.abs(np.cumsum(counts) - len(clicks) / 2).argmin()]


def why_no_log_loss(learned: Learned, split: Split) -> str:
    if split.held_out:
        return "held-out clicks do not show which items are irrelevant"
    return "" if learned.gives_chances else "its scores are not probabilities"


def evaluate(learned: Learned, split: Split, scoring: Scoring, slices: dict[str, Array]) -> dict[str, UserScores]:
    """`slices` marks the items of each slice, by its name."""
    blocks = list(ordered_map(partial(_block_sums, learned, split, scoring, slices), split.blocks))
    return {part: _user_scores([block[part] for block in blocks], split, scoring) for part in slices}


def require_scores(values: CellValues, candidates: Array, split: Split, rows: slice, items: Array) -> Array:
    """The scores of these users × items, which must cover the candidates among them."""
    scores = np.broadcast_to(values.grid(indices(rows), items), candidates.shape)
    if not np.isfinite(scores).all() and len(missing := np.argwhere(candidates & ~np.isfinite(scores))):
        user, item = split.observed.user_ids[rows.start + missing[0, 0]], split.observed.item_ids[items[missing[0, 1]]]
        raise InputError(f"No score for user '{user}' and item '{item}'. Cover every candidate, with the data's ids.")
    return scores.astype(float, order="C")


@dataclass(frozen=True)
class _Sums:
    """By user. A metric that is normalised across users has two rows: its numerator and its denominator."""

    tested: Array
    by_metric: dict[Reported, Array]


def _block_sums(
    learned: Learned, split: Split, scoring: Scoring, slices: dict[str, Array], rows: slice
) -> dict[str, _Sums]:
    items, gains, all_candidates = split.judgements(rows)
    scores = require_scores(learned.values, all_candidates, split, rows, items)
    weights = split.held_out.weights(rows) if split.held_out else gains
    depth, sums = max(1, *(metric.k for metric in scoring.metrics)), {}
    for part, in_slice in slices.items():
        candidates = all_candidates & in_slice[items]
        plain, weighted = (Ranking(scores, own, candidates, depth, scoring.convention) for own in (gains, weights))
        by_metric = {}
        for each in reported(scoring.metrics, split.held_out is not None):
            if each.is_weighted:
                by_metric[each] = np.array([weighted.unnormalised(each.metric), weighted.available(each.metric)])
            elif each.metric.measure != "log_loss":
                by_metric[each] = plain.per_user(each.metric)
            elif why_no_log_loss(learned, split):
                by_metric[each] = np.zeros((2, len(scores)))
            else:
                logits = learned.as_logits(scores)
                total = (softplus(logits) - gains * logits).sum(axis=1, where=candidates)
                by_metric[each] = np.array([total, candidates.sum(axis=1)])
        sums[part] = _Sums(np.asarray(candidates.any(axis=1)), by_metric)
    return sums


def _user_scores(blocks: list[_Sums], split: Split, scoring: Scoring) -> UserScores:
    tested, values, denominators = np.concatenate([block.tested for block in blocks]), {}, {}
    for each in blocks[0].by_metric:
        own, counted = np.concatenate([block.by_metric[each] for block in blocks], axis=-1), tested
        if split.held_out and each.weighting and each.is_weighted:
            users = split.held_out.counted_users
            found, available = own[:, users]
            own, counted = np.full(len(tested), np.nan), tested & users
            own[users] = from_weighted_gains(each.metric, each.weighting, found, available)
            denominators[each] = len(found) if each.metric.measure == "dcg" else available.sum()
        elif each.metric.measure == "log_loss":
            own = _per_cell(*own)
        if scoring.empty_users == "zero" and each.metric.k:
            own = np.where(counted & np.isnan(own), 0, own)
        values[each] = own
    return UserScores(tested, values, denominators)


def _per_cell(total: Array, cells: Array) -> Array:
    """The mean over cells plus each user's pull on it, since users differ in their number of cells."""
    if not cells.any():
        return np.full(len(cells), np.nan)
    mean = total.sum() / cells.sum()
    return np.where(cells > 0, mean + (total - mean * cells) / cells[cells > 0].mean(), np.nan)
