"""Is `testbed diagnose` right? Each log and its random sample come from a world whose γ can contradict it."""

from dataclasses import replace

import numpy as np
import pandas as pd

import testbed
from benchmarks.common import each_case
from benchmarks.results.markdown import number, table
from benchmarks.sample_worlds import FORMS, ROWS_AN_ITEM, ndcg_by_gamma, random_case
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.models import Model
from testbed.models.tuning import tune
from testbed.studies.diagnosis.comparison import IPS, MODELS, NAIVE
from testbed.studies.diagnosis.result import DiagnosisResult, Outcome

# The method was designed on seeds below this.
FIRST_SEED = 1000
WORLDS = 240
LARGE = 0.03


def diagnosed(observed, sample):
    log = pd.DataFrame(np.column_stack(observed.clicked_cells), columns=["user", "item"])
    rows = pd.DataFrame({"user": sample.users, "item": sample.items, "click": sample.outcomes})
    # In a sparse log most users have no click.
    results = testbed.run({"data": {"train": log, "test": rows, "cold_start": True}, "diagnosis": {}}, jobs=1)
    assert not results.problems, results.problems
    return DiagnosisResult(results._run)


def true_gains(world, observed, seed):
    """Each model's nDCG@10 and DCG@10 less naive MF's, in a new fit that is given the whole sample."""
    share = observed.random_sample.share
    mf = {"link": "identity", "rounds": 15}
    measured = mf | {"propensity": {"kind": "random_sample", "share": share}}
    options = dict(zip(MODELS, [mf, measured, measured, {"share": share}], strict=True))
    with use_threads(1):
        fits = {kind: tune(Model.kinds[kind](**options[kind]), observed, Seed(seed)) for kind in MODELS}
    for measure in "ndcg", "dcg":
        scores = pd.Series({kind: ndcg_by_gamma(fit.values, world, observed, measure) for kind, fit in fits.items()})
        yield scores - scores[NAIVE]


def trial(seed):
    case = random_case(seed)
    observed = case.world.observe(seed, with_theta=False)
    sample = case.world.random_sample(case.sample_share, Seed(seed))
    gains, dcg_gains = true_gains(case.world, replace(observed, random_sample=sample), seed)
    facts = {"form": case.form, "sparse": case.is_sparse, "rows": case.rows_an_item, "share": case.true_share}
    facts["large"] = abs(gains[IPS]) > LARGE
    try:
        result = diagnosed(observed, sample.ratings)
    except testbed.InputError:
        return facts | dict.fromkeys(["bounded", "holds", "decides", "wrong"], False) | {"refused": True}
    share, found = result.share, result.recommendation
    gaps = result.gaps.dropna(subset="ci_low")
    is_wrong = {
        Outcome.GAIN: gains.get(found.model, 0) <= 0,
        Outcome.IPS_LOSES: gains[IPS] > 0,
        Outcome.LEVEL: gains[IPS] > LARGE,
    }
    return facts | {
        "refused": False,
        "bounded": not np.isnan(share.share),
        "holds": share.ci_low <= case.true_share <= share.ci_high,
        "margin": (share.ci_high - share.ci_low) / 2,
        "gaps hold": gaps.model.map(dcg_gains).between(gaps.ci_low, gaps.ci_high).mean(),
        "decides": found.outcome in is_wrong,
        "wrong": is_wrong.get(found.outcome, False),
        "gain": gains.get(found.model),
    }


def markdown_table():
    trials = pd.DataFrame(each_case(trial, [(seed,) for seed in range(FIRST_SEED, FIRST_SEED + WORLDS)]))
    groups = {"All": trials} | {form.capitalize(): trials[trials.form == form] for form in FORMS}
    groups |= {
        "Sparse": trials[trials["sparse"]],
        "Share under 10%": trials[trials.share < 0.1],
        "Share over 90%": trials[trials.share > 0.9],
    }
    groups |= {f"{rows} rows an item": trials[trials.rows == rows] for rows in ROWS_AN_ITEM}
    return table(
        [
            {
                "Worlds": name,
                "Count": len(some),
                "Refused": some.refused.sum(),
                "Intervals that hold the share": f"{some.holds.sum() / some.bounded.sum():.0%} of {some.bounded.sum()}",
                "Median margin": f"±{some.margin.median():.0%}",
                "Those that hold a difference": f"{some['gaps hold'].mean():.0%}",
                "Wrong advice": f"{some.wrong.sum()} of {some.decides.sum()}",
                f"Decided, where IPS gains or loses over {LARGE}": f"{(some.decides & some.large).sum()} of "
                f"{some.large.sum()}",
                "Mean true gain of the advice": number(some.gain.mean(), "+.3f"),
            }
            for name, some in groups.items()
        ]
    )
