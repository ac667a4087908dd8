"""Metrics from held-out clicks, on logs whose truth is known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import run

from benchmarks.simulated_logs import judged, log_of
from testbed.core.intervals import Interval, interval
from testbed.data.cells import Listed, Stored
from testbed.data.observed import Observed, click_matrix
from testbed.models.fitted import Learned
from testbed.protocols.heavy_weights import allowances, weight_tails
from testbed.protocols.scoring import Scoring, evaluate
from testbed.protocols.splits import HeldOutClicks, click_split, click_weight
from testbed.readers.events import numbered_ids
from testbed.studies.benchmark.report.tables import score_tables
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.worlds import Synthetic


@pytest.mark.parametrize(("theta", "gamma", "share"), [(0.9, 0.7, 0.2), (0.1, 0.3, 0.5), (0.4, 0.5, 1.0)])
def test_the_weight_is_unbiased_for_relevance_given_no_training_click(theta, gamma, share):
    estimate = truth = 0
    for relevant, seen, held in product((0, 1), repeat=3):
        chance = np.prod([p if event else 1 - p for event, p in ((relevant, gamma), (seen, theta), (held, share))])
        if not (relevant and seen and not held):
            estimate += chance * relevant * seen * click_weight(theta, share)
            truth += chance * relevant
    assert estimate == pytest.approx(truth)


@pytest.mark.slow
@pytest.mark.parametrize("test_file", [False, True], ids=["held out", "test file"])
def test_ips_metrics_hold_the_truth_though_many_users_never_click(test_file):
    world = Synthetic(users=500, items=30, relevance={"mean": 0.15}, exposure={"power": 0.7}).build()
    assert (world.observe().clicks.sum(axis=1) == 0).mean() > 0.3
    scores = pd.concat(judged(world, seed, "popularity", 1, test_file)[0] for seed in range(20))
    assert scores.truth.between(scores.ci_low, scores.ci_high).mean() >= 0.9
    for _, rows in scores.groupby(["model", "metric"]):
        assert abs((rows["mean"] - rows.truth).mean()) < 3 * (rows["mean"] - rows.truth).sem()


def test_the_metric_audit_catches_a_wrong_weight_in_the_protocol_that_logs_get(monkeypatch):
    options = {"test_share": 0.2, "replications": 100, "margin": 0.1, "rankers": "popularity", "estimators": "ips"}
    scenario = {"world": {"users": 200, "items": 30}, "metric_audit": options | {"metrics": "dcg@10"}}
    assert list(run(scenario).metric_audit.verdict) == ["unbiased"]
    monkeypatch.setattr("testbed.protocols.splits.click_weight", lambda theta, share: 1 / (share * theta))
    assert list(run(scenario).metric_audit.verdict) == ["biased"]


def rare_weight(seed, rare_theta=0.005, **training):
    """100 users, γ = 0.5 everywhere, and θ = 0.5 but for item 0, which `first` ranks first and `last` last."""
    theta = np.append(rare_theta, np.full(11, 0.5))
    users, items = np.nonzero(np.random.default_rng(seed).random((100, 12)) < theta / 2)
    test = pd.DataFrame({"user": users, "item": items, "propensity": theta[items]})
    train = pd.DataFrame(
        {"user": [*range(100), 0, 0], "item": [12] * 100 + [0, 1], "click": [1] * 100 + [0, 0]} | training
    )
    models = [
        {"kind": "scores", "label": label, "path": np.tile(20.0 + sign * np.arange(13), (100, 1))}
        for label, sign in (("first", -1), ("last", 1))
    ]
    benchmark = {"replications": 1, "models": models, "metrics": ["dcg@3", "recall@3", "recall@20"]}
    return run({"data": {"train": train, "test": test, "cold_start": True}, "benchmark": benchmark})


def row(table, metric, **labels):
    (found,) = table.merge(pd.DataFrame([{"metric": metric, "slice": "all"} | labels])).itertuples()
    return found


@pytest.mark.slow
@pytest.mark.parametrize("training", [{}, {"propensity": [1] * 100 + [0.005, 0.5]}], ids=["θ unknown", "θ in training"])
def test_intervals_allow_for_a_weight_that_is_rarely_drawn(training):
    truths, held, misled = {"ips_dcg@3": (1 + 1 / np.log2(3) + 1 / 2) / 2, "ips_recall@3": 3 / 12}, [], 0
    for seed in range(15):
        results = rare_weight(seed, **training)
        for (metric, truth), model in product(truths.items(), ("first", "last")):
            found = row(results.benchmark, metric, model=model)
            held.append(found.ci_low < truth < found.ci_high)
        gap = row(results.differences, "ips_dcg@3", model="first", baseline="last")
        assert (gap.p_value < 0.05) == (not gap.ci_low < 0 < gap.ci_high)
        misled += gap.p_value < 0.05
        first = row(results.benchmark, "ips_dcg@3", model="first")
        # One click on item 0 adds 2, and the spread between users then shows the weight.
        assert first.heavy_weights == (first.mean < 2)
    assert np.mean(held) >= 0.9
    assert misled <= 1


def test_light_weights_get_hardly_any_widening():
    found = row(rare_weight(0, rare_theta=0.5).benchmark, "ips_dcg@3", model="first")
    assert (found.heavy_weights, found.note) == (False, "")
    # One click adds at most 2/100.
    assert 0 < (found.ci_high - found.mean) - (found.mean - found.ci_low) < 1.96**2 * 2 / 100


def test_only_a_widened_interval_is_marked_in_the_table():
    tables = [next(score_tables(BenchmarkResult(rare_weight(0, theta)._run), "all")) for theta in (0.005, 0.5)]
    assert [("heavily weighted" in table.caption, " to " in table.rows[2][2]) for table in tables] == [
        (True, True),
        (False, False),
    ]


def test_a_recall_that_is_always_one_has_no_width():
    found = row(rare_weight(0).benchmark, "ips_recall@20", model="first")
    assert (found.ci_low, found.mean, found.ci_high) == pytest.approx((1, 1, 1))


def test_an_allowance_is_the_lesser_of_unseen_clicks_and_all_their_credit():
    def found(jumps, masses, share=1.0, replications=1):
        tails = pd.DataFrame({"jump": jumps, "mass": masses, "share": share})
        return allowances(pd.concat([tails] * replications), replications)

    assert found([0.01], [5]) == pytest.approx((0, 0.01 * 1.96**2))
    assert found([0.01, 100, 200, -3], [5, 0.1, 0.2, 0.4], replications=2) == pytest.approx((0.4, 0.3))
    # Over two splits, a click is held out at all with chance 3/4, and then counts for 2/3 of its jump on average.
    assert found([0.03], [5], 0.5, 2)[1] == pytest.approx(0.02 * 1.96**2)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_p_value_is_that_of_the_widened_interval(sign):
    users = np.random.default_rng(0).normal(size=(1, 50))
    centred = interval(users.mean(axis=1) * 0, users - users.mean(), 0.5, 0.2)
    assert (-centred.ci_low > 0.5 > centred.ci_high > 0.2) and centred.heavy_weights
    shift = -centred.ci_low if sign > 0 else -centred.ci_high
    assert interval(np.array([shift]), users - users.mean() + shift, 0.5, 0.2).p_value == pytest.approx(0.05)


def test_a_test_click_counts_where_training_lists_the_pair_without_one():
    train = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"], "click": [1, 0, 1]})
    test = pd.DataFrame({"user": ["a", "b"], "item": ["y", "y"]})
    results = run({"data": {"train": train, "test": test}, "benchmark": {"models": "popularity", "metrics": "dcg@1"}})
    assert row(results.benchmark, "ips_dcg@1", model="popularity").users == 2
    assert row(results.benchmark, "naive_dcg@1", model="popularity").users == 2


def test_the_tail_holds_each_ranked_cell():
    """Both users rank x, y, z. The first has x in training and a held-out click on y."""
    training, held = (click_matrix(np.array([0]), np.array([item]), (2, 3)) for item in (0, 1))
    theta = Stored(np.array([[1 / 2, 1 / 8, 1 / 32]]))
    split = click_split(
        Observed(training, numbered_ids(2), numbered_ids(3)), HeldOutClicks(held, theta, 1, np.ones(2, bool))
    )
    scores, everything = Stored(np.array([[3.0, 2, 1]])), np.ones(3, bool)
    values = evaluate(Learned(scores), split, Scoring(metrics=["dcg@1", "recall@1"]), {"all": everything})["all"]
    tails = pd.DataFrame(weight_tails(scores, split, everything, values)).set_index(["metric", "jump"]).mass
    assert tails["ips_dcg@1"].to_dict() == {2 / 2: 1 / 2, 8 / 2: 1 / 2}
    # The recall is 8/8, so only clicks below the top could move it.
    assert tails["ips_recall@1"].to_dict() == {-32 / 8: 2 / 8, -8 / 8: 1 / 8}


def test_cells_without_a_row_take_the_spread_of_the_logged_propensities():
    """One item has θ = 1/2 and 1/8 in the log. Those rows stand for 2 and 8 cells, and two users have no row."""
    held = click_matrix(np.array([0, 1]), np.array([0, 0]), (4, 1))
    theta = Listed(np.array([0, 1]), np.array([1 / 2, 1 / 8]), np.array([1 / 4]))
    observed = Observed(0 * held, numbered_ids(4), numbered_ids(1))
    split = click_split(observed, HeldOutClicks(held, theta, 1, np.ones(4, bool)))
    scores, everything = Stored(np.ones((1, 1))), np.ones(1, bool)
    values = evaluate(Learned(scores), split, Scoring(metrics=["dcg@1"]), {"all": everything})["all"]
    tails = pd.DataFrame(weight_tails(scores, split, everything, values)).set_index("jump").mass
    assert tails.to_dict() == pytest.approx({2 / 4: (1 + 2 * 0.2) / 4, 8 / 4: (1 + 2 * 0.8) / 4})


def test_intervals_of_values_that_never_vary():
    same, one = np.full((2, 9), 0.5), np.array([0.5])
    assert interval(same[:, 0]) == Interval(0.5, 0.5, 0.5, 0.0)
    assert interval(0 * same[:, 0]).p_value == 1
    assert np.isnan(interval(one).ci_low)
    widened = interval(same[:, 0], same, 0.0, 0.3)
    assert (widened.ci_low, widened.ci_high, widened.heavy_weights) == (pytest.approx(0.5), pytest.approx(0.8), True)


def test_metrics_that_estimate_no_true_one_say_so_and_recall_stays_a_share():
    train = log_of(Synthetic(users=30, items=40, exposure={"power": 1}).build(), 0)
    options = {"models": "ips_popularity", "metrics": ["ndcg@3", "recall@5"], "replications": 1}
    table = run({"data": {"train": train}, "benchmark": options}).benchmark
    assert [row(table, f"{name}_ndcg@3", model="random").note[:6] for name in ("naive", "snips")] == ["biased"] * 2
    recall = table[table.metric == "ips_recall@5"]
    assert (recall.ci_low.min(), recall.ci_high.max()) == (0, 1)
