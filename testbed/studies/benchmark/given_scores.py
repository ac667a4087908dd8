"""Refuse another library's scores where they do not cover the candidates."""

import numpy as np

from testbed.core.arrays import Array, indices
from testbed.core.errors import InputError
from testbed.data.cells import Listed
from testbed.metrics.names import BY_GAIN, ERRORS
from testbed.models import Model, Scores
from testbed.protocols.scoring import Scoring
from testbed.protocols.source import Source
from testbed.protocols.splits import Split, split_before_clicks
from testbed.readers.scores import read_scores

# Top-N lists may end before the cut-off for this share of the users, as where a model has too few neighbours.
MOST_SHORT_LISTS = 0.1
TOP_N = "Score every candidate, with the data's ids. If these are top-N lists, set `top_n: true` to rank the rest last."


def why_no_scores(model: Model, source: Source, scoring: Scoring) -> str | None:
    """Why one file of scores cannot be judged here."""
    if isinstance(model, Scores) and model.as_ratings and not (source.data and source.dataset.observed.rating_scale):
        return "`as_ratings` needs data with `feedback: ratings` and no `threshold`. Remove it."
    if not isinstance(model, Scores) or model.is_by_draw:
        return None
    if source.data and not source.data.test:
        return (
            "These scores may have seen the clicks that would be held out. On a later log of impressions, use `testbed "
            "evaluate`. Otherwise give a randomly exposed `data.test`, or use `testbed export`."
        )
    try:
        split = source.protocol.split(source.stream()) if source.data else split_before_clicks(source.shape())
        require_coverage(model, source, scoring, split)
        if model.as_ratings:
            model.completed(source.dataset.observed)
    except InputError as error:
        return str(error)
    return None


def require_coverage(model: Model, source: Source, scoring: Scoring, split: Split) -> None:
    """Do nothing unless the model is a file of scores."""
    if not isinstance(model, Scores):
        return
    observed = split.observed
    if text := read_scores(model.path, model.log_format()).lost_zeros(observed.user_ids, observed.item_ids, "the data"):
        raise InputError(text)
    measures = {metric.measure for metric in scoring.named}
    predicts = model.as_ratings or (model.as_probabilities and not measures.isdisjoint(ERRORS))
    # Most metrics are the same for any order of a user's candidates if none of them is relevant.
    judges_all = predicts or not source.data or not measures <= {*BY_GAIN, "auc", *ERRORS}
    needed, given, first_gap = _count_candidates(model.listed(observed), split, judges_all)
    if needed.any() and not given.any():
        raise InputError(f"{model.path}: No score is for a candidate. Give scores with the data's ids.")
    users = np.count_nonzero(needed)
    if first_gap and (predicts or not model.top_n):
        cure = "An error is a mean over all candidates, so score each one." if predicts else TOP_N
        raise InputError(
            f"{model.path}: No score for {first_gap}. {np.sum(given < needed):,} of {users:,} users have such "
            f"candidates, and {np.sum(needed > 0, where=given == 0):,} have no score at all. {cure}"
        )
    depth = max(metric.k for metric in scoring.named)
    if (short := np.sum((given > 0) & (given < np.minimum(needed, depth)))) > MOST_SHORT_LISTS * users:
        raise InputError(
            f"{model.path}: {short:,} of {users:,} users have fewer than {depth} scored candidates, so chance would "
            "fill their lists. Score more of the candidates, or lower the cut-off."
        )


def _count_candidates(scores: Listed, split: Split, judges_all: bool) -> tuple[Array, Array, str | None]:
    """How many scores each user needs and has, and the first candidate without one."""
    needed, given = np.zeros((2, split.observed.shape[0]), int)
    first_gap = None
    for rows in split.blocks:
        items, gains, candidates = split.judgements(rows)
        if not judges_all:
            candidates = candidates & (candidates & (gains > 0)).any(axis=1, keepdims=True)
        gaps = candidates & ~np.isfinite(scores.grid(indices(rows), items))
        needed[rows] = candidates.sum(axis=1)
        given[rows] = needed[rows] - gaps.sum(axis=1)
        if first_gap is None and gaps.any():
            row, column = np.unravel_index(gaps.argmax(), gaps.shape)
            user, item = split.observed.user_ids[rows.start + row], split.observed.item_ids[items[column]]
            first_gap = f"user '{user}' and item '{item}'"
    return needed, given, first_gap
