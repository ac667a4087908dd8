"""What a fitted model scores once its users are made alike. A model that scores no more personalises nothing."""

import numpy as np
import pandas as pd

from testbed.core.arrays import Array, row_blocks
from testbed.data.cells import CellValues, Factored, Stored
from testbed.data.observed import Observed
from testbed.metrics.names import BY_GAIN
from testbed.metrics.ranking import rank_ranges
from testbed.models.fitted import Learned
from testbed.protocols.scoring import Scoring, evaluate
from testbed.protocols.splits import Split
from testbed.studies.benchmark.conclusions import IdleFactors

# As a share of the twin's score, a smaller gain is negligible.
NEGLIGIBLE = 0.02
SAMPLE_USERS = 2000
TWINS = ("popularity", "ips_popularity", "click_rate")


def scores_without_factors(learned: Learned, split: Split, scoring: Scoring) -> dict[str, float]:
    """Give every user the model's average ranking, and return each ranking metric on all items, by its name."""
    metrics = [metric for metric in scoring.named if metric.measure in (*BY_GAIN, "auc")]
    means = _average_ranking(learned.values, split.observed)
    if means is None or not np.isfinite(means).all() or not metrics:
        return {}
    everything = {"all": np.ones(len(means), bool)}
    scores = evaluate(
        Learned(Stored(means[None, :])), split, scoring.model_copy(update={"metrics": metrics}), everything
    )
    return scores["all"].means().set_index("metric").value.to_dict()


def find_idle_factors(rows: pd.DataFrame, kinds: dict[str, str]) -> list[IdleFactors]:
    """Search the `benchmark` rows of one metric and slice. `kinds` has each label's kind.

    A model's twins are any listed model without factors that was given the same, and its own average ranking.
    """
    found: dict[str, IdleFactors] = {}
    for _, alike in rows.groupby(["point", "propensity", "given"]):
        listed = alike[alike.model.map(kinds).isin(TWINS)].set_index("model")["mean"]
        for row in alike.dropna(subset="without_factors").itertuples():
            twins = listed.to_dict() | {None: row.without_factors}
            matched = [twin for twin, score in twins.items() if row.mean < score * (1 + NEGLIGIBLE)]
            # A listed model that is far ahead is simply better, and does not count as a match.
            matched = [twin for twin in matched if twin is None or row.mean > twins[twin] * (1 - NEGLIGIBLE)]
            if matched:
                earlier = found[row.model].points if row.model in found else []
                points = [*earlier, int(row.point)]
                found[row.model] = IdleFactors(row.model, points, row.mean, matched[0], twins[matched[0]])
    return [found[label] for label in rows.model.unique() if label in found]


def _average_ranking(scores: CellValues, observed: Observed) -> Array | None:
    """Give each item one score for all users. Return None for scores that are one row for all users anyway.

    Scores that are not products of factors may be masked, missing or on any scale, so their ranks are averaged, over
    the cells that have a score and no click.
    """
    if isinstance(scores, Factored):
        return scores.item_factors @ scores.user_factors.mean(axis=0, dtype=float)
    if isinstance(scores, Stored) and len(scores.matrix) == 1:
        return None
    users = np.arange(0, observed.shape[0], 1 + observed.shape[0] // SAMPLE_USERS)
    items = np.arange(observed.shape[1])
    sums = np.zeros(len(items))
    counts = np.zeros(len(items))
    for rows in row_blocks(len(users), len(items)):
        unclicked = observed.clicks[users[rows]].toarray() == 0
        values = np.broadcast_to(scores.grid(users[rows], items), unclicked.shape)
        is_scored = np.isfinite(values)
        first, last = rank_ranges(np.where(is_scored, values, -np.inf))
        sums += (first + last).sum(axis=0, where=is_scored & unclicked) / 2
        counts += (is_scored & unclicked).sum(axis=0)
    return sums / np.maximum(counts, 1)
