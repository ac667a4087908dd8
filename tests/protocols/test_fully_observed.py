"""A complete test, and a real matrix as γ."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import run, triples

from testbed import InputError
from testbed.protocols.dataset import load
from testbed.protocols.options import Data
from testbed.worlds import Synthetic

GENERATOR = np.random.default_rng(0)
LIKED = GENERATOR.random((30, 20)) < np.linspace(0.2, 0.6, 20)
SCORES = GENERATOR.random(LIKED.shape)
TRAIN = LIKED & (GENERATOR.random(LIKED.shape) < 0.4)
# The test has the first 18 users and 12 items.
PAIRS = triples(LIKED[:18, :12] + 1).assign(click=lambda rows: rows.pop("rating") - 1)
POSITIVES = PAIRS.query("click == 1")[["user", "item"]]


def complete(test, **options):
    data = {"train": triples(TRAIN)[["user", "item"]], "test": test, "candidates": "complete"} | options
    models = {"kind": "scores", "path": triples(SCORES)}
    return run({"data": data, "benchmark": {"models": models, "metrics": ["precision@3", "coverage@12"]}})


def precision(candidates):
    order = np.argsort(np.where(candidates, -SCORES, 0)[:18, :12], axis=1)[:, :3]
    hits = np.take_along_axis((LIKED & candidates)[:18, :12], order, axis=1)
    return hits[(LIKED & candidates)[:18, :12].any(axis=1)].mean()


def score(results, metric="precision@3"):
    return results.benchmark.query(f"model == 'scores' and slice == 'all' and metric == '{metric}'")["mean"].item()


@pytest.mark.parametrize("form", ["positives", "all pairs", "json", "matrix"])
def test_a_complete_test_is_scored_as_it_is(form, here):
    lists = {int(user): list(map(int, items)) for user, items in POSITIVES.groupby("user").item}
    (here / "test.json").write_text(json.dumps(lists))
    PAIRS.pivot(index="user", columns="item", values="click").to_csv("matrix.csv")
    test = {"positives": POSITIVES, "all pairs": PAIRS, "json": "test.json", "matrix": "matrix.csv"}[form]
    options = {"train": TRAIN * 1, "layout": "matrix", "header": True} if form == "matrix" else {}
    results = complete(test, **options)
    assert score(results) == pytest.approx(precision(~TRAIN))
    assert score(results, "coverage@12") == 1


def test_repeated_pairs_may_be_kept_and_a_few_gaps_are_left_out():
    assert score(complete(POSITIVES, keep_repeated=True)) == pytest.approx(precision(np.ones_like(TRAIN)))
    listed = PAIRS[PAIRS.user != PAIRS.item]
    assert score(complete(listed)) == pytest.approx(precision(~TRAIN & ~np.eye(30, 20, dtype=bool)))


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (PAIRS.iloc[::5], "cannot be complete: it lists negatives too.*Remove `candidates`"),
        (
            triples(LIKED & ~TRAIN)[["user", "item"]],
            "cannot be complete: it lacks .* training clicks.*`candidates: all`",
        ),
        (PAIRS[["user", "item"]], "lists all of its 18 users × 12 items as positives"),
        (None, "needs a `test` file"),
    ],
)
def test_a_file_that_cannot_be_complete_is_refused(test, message):
    with pytest.raises(InputError, match=message):
        complete(test)


@pytest.mark.parametrize(
    "options",
    [
        {"path": LIKED[:18, :12]},
        {"path": POSITIVES, "layout": "log"},
        {"path": PAIRS.assign(click=3.5 * PAIRS.click).sample(frac=1, random_state=0), "threshold": 2},
    ],
)
def test_a_file_is_gamma_and_sets_the_size(options):
    world = Synthetic(relevance={"kind": "file"} | options, exposure={"power": 1}).build()
    assert (world.gamma() == LIKED[:18, :12]).all()
    assert world.theta()[0] == pytest.approx(1 / np.arange(1, 13))


def test_audits_benchmarks_and_loops_run_on_it():
    world = {"relevance": {"kind": "file", "path": LIKED}, "exposure": {"kind": "ranked", "k": 5, "exploration": 0.5}}
    studies = {
        "audit": {"estimators": ["naive", "ips"], "predictions": "noisy_truth", "losses": "log"},
        "benchmark": {"models": "popularity", "replications": 1},
        "feedback": {"models": "popularity", "rounds": 2, "replications": 1},
    }
    results = run({"world": world} | studies)
    assert not results.problems
    assert list(results.audit.exact_bias.abs() < 1e-9) == [False, True]
    assert results.world.users.item() == 30


@pytest.mark.parametrize(
    ("scenario", "relevance", "message"),
    [
        ({}, {"path": np.where(np.eye(30, 20), np.nan, LIKED)}, "row 1, column 1.*no gaps"),
        ({}, {"path": pd.DataFrame(np.where(np.eye(30, 20), np.nan, LIKED))}, "row 1.*no gaps"),
        ({}, {"path": PAIRS.iloc[1:], "layout": "log"}, "1 of its 216 pairs are missing.*`gaps: irrelevant`"),
        ({}, {"path": 5 * LIKED}, "not a probability"),
        ({"users": 7}, {"path": LIKED}, "has 30 users"),
    ],
)
def test_a_matrix_that_is_no_gamma_is_refused(scenario, relevance, message):
    with pytest.raises(InputError, match=message):
        run({"world": {"relevance": {"kind": "file"} | relevance} | scenario})


def test_few_rows_that_span_billions_of_pairs_are_refused():
    diagonal = pd.DataFrame({"user": range(100_000), "item": range(100_000)})
    with pytest.raises(InputError, match="at most 100,000,000 pairs"):
        run({"world": {"relevance": {"kind": "file", "path": diagonal, "layout": "log"}}})
    with pytest.raises(InputError, match="at most 100,000,000 pairs"):
        load(Data(train=diagonal, test=diagonal.assign(item=np.roll(diagonal.item, 1)), candidates="complete"))


def test_a_test_of_only_high_ratings_does_not_make_the_rest_the_lowest():
    stars = np.random.default_rng(1).integers(1, 6, LIKED.shape)
    test = triples(stars[:18, :12])
    data = {"train": triples(stars * TRAIN), "feedback": "ratings", "candidates": "complete", "keep_repeated": True}

    def error(test, prediction, kind, **keys):
        model = {"kind": "scores", "path": triples(np.full(stars.shape, prediction)), kind: True}
        benchmark = {"models": model, "metrics": "mse", "replications": 1}
        return score(run({"data": data | {"test": test} | keys, "benchmark": benchmark}), "mse")

    with pytest.raises(InputError, match=r"only high ratings.*`threshold`"):
        error(test[test.rating >= 4], 3.0, "as_ratings")
    assert error(test, 3.0, "as_ratings") == pytest.approx(np.mean((test.rating - 3) ** 2))
    liked = test.rating >= 4
    assert error(test[liked], 0.3, "as_probabilities", threshold=4) == pytest.approx(np.mean((liked - 0.3) ** 2))
