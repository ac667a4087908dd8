"""Score a fitted model, user by user."""

from functools import partial

import numpy as np
import pandas as pd

from testbed.arrays import Array, indices, softplus
from testbed.benchmark.options import Scoring
from testbed.benchmark.protocols import Exam
from testbed.data.cells import CellValues
from testbed.data.observed import item_clicks
from testbed.errors import InputError
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Convention, Ranking
from testbed.metrics.weighted import Weighting, from_weighted_gains
from testbed.models.fitted import Learned
from testbed.parallel import ordered_map

SLICES = ("all", "rare")
SAITO_RARE_CLICKS = 500

# By metric and slice.
UserValues = dict[tuple[str, str], Array]


def rare_items(clicks: Array, convention: Convention) -> Array:
    """The less-clicked half, as nearly as ties allow: items with equal clicks stay together, so ids play no part."""
    if convention == "saito2020":
        return clicks <= SAITO_RARE_CLICKS
    levels, counts = np.unique(clicks, return_counts=True)
    return clicks <= levels[np.abs(np.cumsum(counts) - len(clicks) / 2).argmin()]


def weightings(metric: Metric, from_clicks: bool) -> dict[str, Weighting | None]:
    """The names under which a metric is reported."""
    if not from_clicks or metric.measure == "log_loss":
        return {str(metric): None}
    kinds: list[Weighting] = ["naive"] if metric.measure == "map" else ["naive", "ips", "snips"]
    return {f"{weighting}_{metric}": weighting for weighting in kinds}


def why_no_log_loss(learned: Learned, exam: Exam) -> str:
    if exam.click_weights:
        return "held-out clicks do not show which items are irrelevant"
    return "" if learned.logits else "its scores are not probabilities"


def evaluate(learned: Learned, exam: Exam, scoring: Scoring) -> UserValues:
    """NaN marks a user who is left out. The mean over the others is the metric."""
    rare = rare_items(item_clicks(exam.observed.clicks), scoring.convention)
    blocks = list(ordered_map(partial(_block_values, learned, exam, scoring, rare), exam.blocks))
    values = {key: np.concatenate([block[key] for block in blocks], axis=-1) for key in blocks[0]}
    for metric in scoring.metrics:
        for name, weighting in weightings(metric, exam.click_weights is not None).items():
            for key in [(name, part) for part in SLICES]:
                if weighting in ("ips", "snips"):
                    values[key] = from_weighted_gains(metric, weighting, *values[key])
                elif metric.measure == "log_loss":
                    # Scaled so that the mean over users is the mean over cells.
                    total, cells = values[key]
                    values[key] = np.where(cells > 0, total, np.nan) * np.count_nonzero(cells) / max(cells.sum(), 1)
                if scoring.empty_users == "zero" and metric.k:
                    values[key] = np.where(values["tested", key[1]], np.nan_to_num(values[key]), np.nan)
    return values


def require_scores(values: CellValues, candidates: Array, exam: Exam, rows: slice, items: Array) -> Array:
    """The scores of these users × items, which must cover the candidates among them."""
    scores = np.broadcast_to(values.grid(indices(rows), items), candidates.shape)
    if not np.isfinite(scores).all() and len(missing := np.argwhere(candidates & ~np.isfinite(scores))):
        user, item = exam.observed.user_ids[rows.start + missing[0, 0]], exam.observed.item_ids[items[missing[0, 1]]]
        raise InputError(f"No score for user '{user}' and item '{item}'. Cover every candidate, with the data's ids.")
    return scores.astype(float, order="C")


def means(values: UserValues) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "metric": metric,
            "slice": part,
            "value": pd.Series(own).mean(),
            "users": (kept := np.count_nonzero(~np.isnan(own))),
            "users_left_out": max(np.count_nonzero(values["tested", part]) - kept, 0) if kept else 0,
        }
        for (metric, part), own in values.items()
        if metric != "tested"
    )


def _block_values(learned: Learned, exam: Exam, scoring: Scoring, rare: Array, rows: slice) -> UserValues:
    items, gains, all_candidates = exam.answers(rows)
    scores = require_scores(learned.values, all_candidates, exam, rows, items)
    weights = exam.click_weights(rows) if exam.click_weights else gains
    depth, values = max(1, *(metric.k for metric in scoring.metrics)), {}
    for part, candidates in zip(SLICES, (all_candidates, all_candidates & rare[items]), strict=True):
        plain, weighted = (Ranking(scores, own, candidates, depth, scoring.convention) for own in (gains, weights))
        values["tested", part] = np.asarray(candidates.any(axis=1))
        for metric in scoring.metrics:
            for name, weighting in weightings(metric, exam.click_weights is not None).items():
                if metric.measure == "log_loss":
                    cells = candidates.sum(axis=1) * (not why_no_log_loss(learned, exam))
                    total = (softplus(scores) - gains * scores).sum(axis=1, where=candidates) if cells.any() else cells
                    values[name, part] = np.array([total, cells])
                elif weighting in ("ips", "snips"):
                    values[name, part] = np.array([weighted.unnormalised(metric), weighted.available(metric)])
                else:
                    values[name, part] = plain.per_user(metric)
    return values
