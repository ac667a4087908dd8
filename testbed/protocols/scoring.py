"""Score a model, user by user."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from testbed.core.arrays import Array, indices
from testbed.core.errors import InputError
from testbed.core.kinds import Distinct, Options
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.observed import item_clicks
from testbed.metrics.lists import gini, top_items
from testbed.metrics.names import BY_GAIN, ERRORS, OF_LISTS, AnyMetric, Metric, UserMetric, as_metric
from testbed.metrics.pooled import cell_errors, mean_over_cells, pooled_auc
from testbed.metrics.ranking import Convention, Ranking
from testbed.metrics.weighted import Reported, from_weighted_gains, reported
from testbed.models.fitted import Learned
from testbed.models.folds import Rectangle
from testbed.protocols.splits import Gain, Split

SAITO_RARE_CLICKS = 500


class Scoring(Options):
    metrics: Annotated[list[AnyMetric], Distinct] = [Metric("ndcg", 10), Metric("recall", 10), Metric("log_loss")]
    """ndcg, dcg, recall, map, precision, f1, coverage, gini or popularity, each @k; auc, which is per user;
    pooled_auc; log_loss, mse or mae; or your own class. The first leads the report."""
    gain: Gain = "fresh"
    """In a world, an unclicked item's gain: `fresh` is γ; `realised` is the chance of relevance given no click."""
    convention: Convention = "standard"
    """`saito2020` gives that paper's gains, discounts and rare items."""
    empty_users: Literal["skip", "zero"] = "skip"
    """Users without a relevant candidate are left out and counted, or score 0."""

    @property
    def named(self) -> list[Metric]:
        return [as_metric(metric) for metric in self.metrics]


@dataclass(frozen=True)
class UserScores:
    """Each metric has one value per user, on one slice of the items.

    NaN marks a user who is left out; the mean over the others is the metric.
    """

    tested: Array
    values: dict[Reported, Array]
    denominators: dict[Reported, float]

    def means(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "metric": metric.name,
                "value": pd.Series(by_user).mean(),
                "users": (kept := np.count_nonzero(~np.isnan(by_user))),
                "users_left_out": max(np.count_nonzero(self.tested) - kept, 0) if kept else 0,
            }
            for metric, by_user in self.values.items()
        )


def item_slices(split: Split, convention: Convention) -> dict[str, Array]:
    clicks = item_clicks(split.observed.clicks)
    catalogue = np.ones(len(clicks), bool) if split.catalogue is None else split.catalogue
    rare = catalogue.copy()
    rare[catalogue] = rare_items(clicks[catalogue], convention)
    return {"all": catalogue, "rare": rare}


def rare_items(clicks: Array, convention: Convention) -> Array:
    """Mark the less-clicked half, as nearly as ties allow. Tied items stay together, so ids play no part."""
    if convention == "saito2020":
        return clicks <= SAITO_RARE_CLICKS
    levels, counts = np.unique(clicks, return_counts=True)
    return clicks <= levels[np.abs(np.cumsum(counts) - len(clicks) / 2).argmin()]


def why_no_value(metric: Metric, learned: Learned, split: Split) -> str:
    if metric.measure not in ERRORS:
        return ""
    if split.held_out:
        return "held-out clicks do not show which items are irrelevant"
    if metric.measure == "log_loss" and split.ratings:
        return "ratings have no log loss without a `threshold`"
    if metric.measure == "log_loss":
        return "" if learned.gives_probabilities else "its scores are not probabilities"
    return "" if learned.gives_probabilities or learned.approximate else "its scores only rank"


def evaluate(learned: Learned, split: Split, scoring: Scoring, slices: dict[str, Array]) -> dict[str, UserScores]:
    """`slices` marks the items of each slice, by its name."""
    blocks = list(ordered_map(partial(_block_sums, learned, split, scoring, slices), split.blocks))
    return {
        part: _user_scores([block[part] for block in blocks], split, scoring, in_slice)
        for part, in_slice in slices.items()
    }


def require_scores(values: CellValues, candidates: Array, split: Split, rows: slice, items: Array) -> Array:
    """The scores of these users × items, which must cover the candidates among them."""
    scores = np.broadcast_to(values.grid(indices(rows), items), candidates.shape)
    _require_finite(scores, candidates, split, rows, items)
    return scores.astype(float, order="C")


def _require_finite(scores: Array, candidates: Array, split: Split, rows: slice, items: Array) -> None:
    if not np.isfinite(scores).all() and len(missing := np.argwhere(candidates & ~np.isfinite(scores))):
        user = split.observed.user_ids[rows.start + missing[0, 0]]
        item = split.observed.item_ids[items[missing[0, 1]]]
        raise InputError(f"No score for user '{user}' and item '{item}'. Cover every candidate, with the data's ids.")


@dataclass(frozen=True)
class _Sums:
    """The last axis of each array is a block's users.

    A metric that is normalised across users has two rows: its numerator and its denominator.
    A metric of the lists has k rows: the listed items, or −1. Pooled AUC alone has a column for each cell: its user,
    score and gain.
    """

    tested: Array
    by_metric: dict[Reported, Array]


def _block_sums(
    learned: Learned, split: Split, scoring: Scoring, slices: dict[str, Array], rows: slice
) -> dict[str, _Sums]:
    items, gains, all_candidates = split.judgements(rows)
    scores = require_scores(learned.values, all_candidates, split, rows, items)
    weights = split.held_out.weights(rows) if split.held_out else gains
    depth = max(1, *(metric.k for metric in scoring.named))
    sums = {}
    plugins = {metric.name: metric for metric in scoring.metrics if isinstance(metric, UserMetric)}
    for part, in_slice in slices.items():
        candidates = all_candidates & in_slice[items]
        plain, weighted = (Ranking(scores, worth, candidates, depth, scoring.convention) for worth in (gains, weights))
        by_metric = {}
        for each in reported(scoring.named, split.held_out is not None):
            if each.is_weighted:
                by_metric[each] = np.array([weighted.unnormalised(each.metric), weighted.available(each.metric)])
            elif each.metric.measure in OF_LISTS:
                ties = Seed(0).generator("ties", rows.start)
                lists = top_items(np.where(candidates, scores, -np.inf), each.metric.k, ties)
                by_metric[each] = np.full((min(each.metric.k, len(in_slice)), len(lists)), -1)
                by_metric[each][: lists.shape[1]] = np.where(lists >= 0, items[lists], -1).T
            elif each.metric.measure == "own":
                by_metric[each] = _own_values(plugins[each.metric.name], scores, gains, candidates)
            elif each.metric.measure == "pooled_auc":
                users = rows.start + np.nonzero(candidates)[0]
                by_metric[each] = np.array([users, scores[candidates], gains[candidates]])
            elif each.metric.measure not in ERRORS:
                by_metric[each] = plain.per_user(each.metric)
            elif why_no_value(each.metric, learned, split):
                by_metric[each] = np.zeros((2, len(scores)))
            else:
                cells = candidates | (split.errors_on_all_cells & in_slice[items])
                _require_finite(scores, cells, split, rows, items)
                errors = _errors(each.metric.measure, learned, scores, gains, split, (indices(rows), items))
                by_metric[each] = np.array([errors.sum(axis=1, where=cells), cells.sum(axis=1)])
        sums[part] = _Sums(np.asarray(candidates.any(axis=1)), by_metric)
    return sums


def _errors(measure: str, learned: Learned, scores: Array, gains: Array, split: Split, cells: Rectangle) -> Array:
    predictions = learned.as_logits(scores) if measure == "log_loss" else learned.to_probabilities(scores)
    if split.ratings and (scale := split.observed.rating_scale):
        return cell_errors(
            measure, scale.span * predictions, scale.span * split.ratings.grid(*cells), are_probabilities=False
        )
    return cell_errors(measure, predictions, gains, are_probabilities=True)


def _own_values(metric: UserMetric, scores: Array, gains: Array, candidates: Array) -> Array:
    values = np.full(len(scores), np.nan)
    for user in np.flatnonzero(candidates.any(axis=1)):
        value = metric.of_user(scores[user, candidates[user]], gains[user, candidates[user]].astype(float))
        values[user] = np.nan if value is None else value
    if np.isinf(values).any():
        raise InputError(f"The metric '{metric.name}' is infinite for some user. Return NaN to leave a user out.")
    return values


def _of_lists(measure: str, lists: Array, split: Split, in_slice: Array) -> Array:
    """Coverage and Gini belong to all the lists together, so every user gets the same value."""
    listed = lists >= 0
    lengths = (lists >= 0).sum(axis=0)
    if measure == "popularity":
        values = item_clicks(split.observed.clicks)[lists].sum(axis=0, where=listed) / np.maximum(lengths, 1)
    else:
        times = np.bincount(lists[listed], minlength=len(in_slice))[in_slice]
        values = gini(times) if measure == "gini" else np.count_nonzero(times) / max(len(times), 1)
    return np.where(lengths > 0, values, np.nan)


def _user_scores(blocks: list[_Sums], split: Split, scoring: Scoring, in_slice: Array) -> UserScores:
    tested = np.concatenate([block.tested for block in blocks])
    values = {}
    denominators = {}
    for each in blocks[0].by_metric:
        by_user = np.concatenate([block.by_metric[each] for block in blocks], axis=-1)
        counted = tested
        if split.held_out and each.weighting and each.is_weighted:
            users = split.held_out.counted_users
            found, available = by_user[:, users]
            by_user = np.full(len(tested), np.nan)
            counted = tested & users
            by_user[users] = from_weighted_gains(each.metric, each.weighting, found, available)
            denominators[each] = len(found) if each.metric.measure in ("dcg", "precision") else available.sum()
        elif each.metric.measure in ERRORS:
            by_user = mean_over_cells(*by_user)
        elif each.metric.measure == "pooled_auc":
            by_user = pooled_auc(by_user[0].astype(int), by_user[1], by_user[2], len(tested))
        elif each.metric.measure in OF_LISTS:
            by_user = _of_lists(each.metric.measure, by_user, split, in_slice)
        if scoring.empty_users == "zero" and each.metric.measure in BY_GAIN:
            by_user = np.where(counted & np.isnan(by_user), 0, by_user)
        values[each] = by_user
    return UserScores(tested, values, denominators)
