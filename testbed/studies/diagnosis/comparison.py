"""Judge naive training and three uses of a random sample on that sample. No row judges a θ̂ that it is part of."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.arrays import Array
from testbed.core.differences import corrected
from testbed.core.finished import Tables
from testbed.core.given import Given
from testbed.core.intervals import LEVEL, Interval, interval
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Stored
from testbed.data.observed import Observed
from testbed.data.ratings import LIKED, RandomSample, Ratings
from testbed.estimators.popularity_line import PopularityLine
from testbed.estimators.propensities import SampleEstimate
from testbed.metrics.lists import top_of_catalogue
from testbed.metrics.ranking import discounts
from testbed.models import NaiveMF, RelMF
from testbed.models.sample_rivals import rescaled
from testbed.models.tuning import Settings, tune
from testbed.protocols.dataset import Dataset
from testbed.protocols.validity import tested_items
from testbed.studies.advice.tables import NEGLIGIBLE, POWER, WORTH_SEEING

NAIVE, IPS = "naive_mf", "relmf"
MODELS = NAIVE, IPS, "rescaled_mf", "sample_means"
FOLDS = 5
DEPTH = 10
# A difference has no test unless each of its two lists meets this many rows, and the two together this many liked ones.
FEWEST_MATCHES = 20
# A first sample needs about this many liked rows for each item.
LIKED_AN_ITEM = 10


def compare(dataset: Dataset, options: Settings, seed: Seed) -> Tables:
    assert dataset.test_rows and dataset.tested is not None
    observed, sample = replace(dataset.observed, impressions=None), dataset.test_rows
    liked = 1.0 * (sample.outcomes >= LIKED)
    catalogue = seed.generator("ties").permutation(tested_items(np.bincount(sample.items, None, observed.shape[1])))
    credits = np.zeros((len(MODELS), len(liked)))
    if liked.sum() >= FEWEST_MATCHES:
        is_scored = dataset.tested[sample.users, sample.items] > 0
        credits = is_scored * _cross_fitted_credits(observed, sample, catalogue, options, seed)
    return comparison_tables(credits, liked, sample.users, len(catalogue))


def _cross_fitted_credits(
    observed: Observed, sample: Ratings, catalogue: Array, options: Settings, seed: Seed
) -> Array:
    """Give each row's discount in its user's list, as models × rows. It is 0 below the top, and for a clicked item."""
    propensity = SampleEstimate()
    relmf = RelMF(**options, propensity=propensity)
    # Liked rows are dealt evenly, so that no fold has them all.
    shuffled = seed.generator("folds").permutation(len(sample.users))
    dealt = shuffled[np.argsort(sample.outcomes[shuffled], kind="stable")]

    def given(rows: Ratings) -> Observed:
        return replace(observed, random_sample=RandomSample(rows, propensity.share))

    naive = tune(NaiveMF(**options), observed, seed)
    chosen = tune(relmf, given(sample), seed).chosen
    credits = np.zeros((len(MODELS), len(dealt)))
    for held_out in (dealt[fold::FOLDS] for fold in range(FOLDS)):
        training = sample.only(np.setdiff1d(dealt, held_out))
        line = PopularityLine.of(observed.clicks, training)
        weighted = tune(relmf, given(training), seed, chosen=chosen)
        weighted.require_convergence(IPS)
        divided = rescaled(naive, Stored(line.theta[None, :]))
        for model, scores in enumerate(
            [naive.values, weighted.values, divided.values, Stored(line.relevance[None, :])]
        ):
            credits[model, held_out] = _credits(scores, observed, sample.only(held_out), catalogue)
    return credits


def _credits(scores: CellValues, observed: Observed, rows: Ratings, catalogue: Array) -> Array:
    users, places = np.unique(rows.users, return_inverse=True)
    top = top_of_catalogue(scores, users, catalogue, DEPTH, lambda some: observed.clicks[some].toarray() == 0)
    return (top[places] == rows.items[:, None]) @ discounts(top.shape[1])


def comparison_tables(credits: Array, liked: Array, users: Array, items: int) -> Tables:
    """A model's DCG is the liked share of the rows in its lists, weighted by their discounts, times the best DCG."""
    by_user = {model: _dcg_by_user(own, liked, users) for model, own in zip(MODELS, credits, strict=True)}
    matches = dict(zip(MODELS, credits > 0, strict=True))
    scores = []
    for model, values in by_user.items():
        dcg = interval(values)
        given = Given.NOTHING if model == NAIVE else Given.RANDOM_SAMPLE
        figures = {"dcg": dcg.mean, "ci_low": max(dcg.ci_low, 0), "ci_high": dcg.ci_high}
        scores.append({"model": model} | figures | {"matches": matches[model].sum(), "given": int(given)})

    def gap(model: str) -> Interval:
        is_testable = liked[matches[model] | matches[NAIVE]].sum() >= FEWEST_MATCHES
        return interval(by_user[model] - by_user[NAIVE]) if is_testable else Interval(np.nan)

    naive = by_user[NAIVE].mean()
    differences = []
    for difference in corrected({(model, NAIVE): gap(model) for model in MODELS[1:]}):
        needed = _rows_to_show(difference.gap, naive, len(liked))
        if np.isnan(needed):
            needed = first_sample(items, (liked.sum() + 1) / (len(liked) + 2))
        sizes = {"rows": len(liked), "rows_needed": np.ceil(max(needed, 2 * len(liked)))}
        differences.append(difference.row(negligible=NEGLIGIBLE * naive) | sizes)
    return {"diagnosis_scores": pd.DataFrame(scores), "diagnosis_differences": pd.DataFrame(differences)}


def _dcg_by_user(credits: Array, liked: Array, users: Array) -> Array:
    """Give a value for each user, whose mean and variance are those of the self-normalised DCG."""
    places = np.unique(users, return_inverse=True)[1]
    found, met = np.bincount(places, credits * liked), np.bincount(places, credits)
    if np.count_nonzero(credits) < FEWEST_MATCHES:
        return np.full(len(met), np.nan)
    share = found.sum() / met.sum()
    return discounts(DEPTH).sum() * (share + (found - share * met) / met.mean())


def _rows_to_show(gap: Interval, naive: float, rows: int) -> float:
    """The rows that would show this difference four times in five or, if it is smaller, one that is worth seeing."""
    error = (gap.ci_high - gap.mean) / ndtri(1 - LEVEL / 2)
    errors_needed = ndtri(1 - LEVEL / 2 / (len(MODELS) - 1)) + ndtri(POWER)
    return rows * (errors_needed * error / np.maximum(abs(gap.mean), WORTH_SEEING * naive)) ** 2


def first_sample(items: int, liked_share: float) -> float:
    """The random rows that decide most large differences, where none has been estimated yet."""
    return LIKED_AN_ITEM * items / liked_share
