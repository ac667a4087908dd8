"""How far another library's scores cover the candidates."""

import numpy as np

from testbed.arrays import indices
from testbed.errors import InputError
from testbed.evaluation.scoring import require_scores
from testbed.evaluation.splits import split_before_clicks
from testbed.models import Scores
from testbed.sources import dataset
from testbed.sources.protocols import data_split
from testbed.sources.source import Source


def score_guesses(model: Scores, source: Source) -> tuple[str, ...]:
    """Warnings about the file. Users without a relevant candidate need no scores, since any order serves them alike."""
    data = source.data
    split = data_split(dataset.load(data), data, source.stream()) if data else split_before_clicks(source.shape())
    scores, users, partly, wholly = model.listed(split.observed), 0, 0, 0
    for rows in split.blocks:
        items, gains, candidates = split.judgements(rows)
        if data:
            candidates = candidates & (candidates & (gains > 0)).any(axis=1, keepdims=True)
        if model.top_n is False:
            require_scores(scores, candidates, split, rows, items)
        needed = candidates.sum(axis=1)
        given = (candidates & np.isfinite(scores.grid(indices(rows), items))).sum(axis=1)
        users += int((needed > 0).sum())
        partly += int((given < needed).sum())
        wholly += int(((needed > 0) & (given == 0)).sum())
    if users and wholly == users:
        raise InputError("No score is for a candidate. Give scores with the data's ids.")
    if not partly or model.top_n:
        return model.guesses()
    return (
        *model.guesses(),
        f"{model.path}: {partly:,} of {users:,} users have candidates without a score, and {wholly:,} have no score at "
        "all. Those candidates rank last, tied. Confirm with `top_n: true` if these are top-N lists.",
    )
