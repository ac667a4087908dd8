"""How far another library's scores cover the candidates."""

import numpy as np

from testbed.core.arrays import indices
from testbed.core.errors import InputError
from testbed.models import Model, Scores
from testbed.protocols.log_splits import data_split
from testbed.protocols.scoring import Scoring, require_scores
from testbed.protocols.source import Source
from testbed.protocols.splits import Split, split_before_clicks
from testbed.readers.scores import read_scores


def why_no_scores(model: Model, source: Source, scoring: Scoring) -> str | None:
    """Why one file of scores cannot be judged here."""
    if isinstance(model, Scores) and model.as_ratings and not (source.data and source.dataset.observed.rating_scale):
        return "`as_ratings` needs data with `feedback: ratings` and no `threshold`. Remove it."
    if (scores := _one_file(model)) is None:
        return None
    if source.data and not source.data.test:
        return (
            "These scores may have seen the clicks that would be held out. On a later log of impressions, use `testbed "
            "evaluate`. Otherwise give a randomly exposed `data.test`, or use `testbed export`."
        )
    try:
        _coverage_warnings(scores, source, scoring, None)
        if scores.as_ratings:
            scores._ranking(source.dataset.observed, source.stream())
    except InputError as error:
        return f"{scores.path}: {error}"
    return None


def score_guesses(model: Model, source: Source, scoring: Scoring, drawn: Split | None = None) -> tuple[str, ...]:
    """Warnings about a model's file of scores, if it has one."""
    scores = _one_file(model)
    return _coverage_warnings(scores, source, scoring, drawn) if scores else ()


def _one_file(model: Model) -> Scores | None:
    return model if isinstance(model, Scores) and not model.is_by_draw else None


def _coverage_warnings(model: Scores, source: Source, scoring: Scoring, drawn: Split | None) -> tuple[str, ...]:
    """Users without a relevant candidate need no scores, since any order serves them alike."""
    data = source.data
    depth = max(metric.k for metric in scoring.named)
    cut_short = 0
    split = drawn or (data_split(source.dataset, source.stream()) if data else split_before_clicks(source.shape()))
    scores = model.listed(split.observed)
    users = 0
    partly = 0
    wholly = 0
    for rows in split.blocks:
        items, gains, candidates = split.judgements(rows)
        if model.as_ratings:
            require_scores(scores, candidates, split, rows, items)
        if data:
            candidates = candidates & (candidates & (gains > 0)).any(axis=1, keepdims=True)
        if model.top_n is False:
            require_scores(scores, candidates, split, rows, items)
        needed = candidates.sum(axis=1)
        given = (candidates & np.isfinite(scores.grid(indices(rows), items))).sum(axis=1)
        users += int((needed > 0).sum())
        partly += int((given < needed).sum())
        cut_short += int(((given > 0) & (given < np.minimum(needed, depth))).sum())
        wholly += int(((needed > 0) & (given == 0)).sum())
    if users and wholly == users:
        raise InputError("No score is for a candidate. Give scores with the data's ids.")
    events = read_scores(model.path, model.log_format())
    guesses = model.guesses() + events.lost_zeros(split.observed.user_ids, split.observed.item_ids, "the data")
    if model.top_n and cut_short:
        text = (
            f"{cut_short:,} of {users:,} users have fewer than {depth} scored candidates, so their lists end in ties."
        )
        return (*guesses, f"{model.path}: {text} Give longer lists, or lower the metrics' cut-off.")
    if not partly or model.top_n:
        return guesses
    return (
        *guesses,
        f"{model.path}: {partly:,} of {users:,} users have candidates without a score, and {wholly:,} have no score at "
        "all. Those candidates rank last, tied. Confirm with `top_n: true` if these are top-N lists.",
    )
