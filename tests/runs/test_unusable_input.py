"""Input that can be read, but gives no result, and the message that says why."""

import numpy as np
import pandas as pd
import pytest
from helpers import run

import testbed
from testbed import InputError
from testbed.metrics import UserMetric

LOG = pd.DataFrame({"user": ["001", "001", "1", "02"], "item": ["a", "b", "a", "c"], "click": [1, 0, 0, 1]})


def test_a_log_with_one_click_for_each_user_cannot_judge():
    log = pd.DataFrame({"user": range(40), "item": np.arange(40) % 7})
    with pytest.warns(UserWarning, match="No user has both a training click and a held-out one"):
        results = run({"data": {"train": log}, "benchmark": {"models": "popularity", "metrics": "dcg@5"}})
    assert "benchmark" not in results


def test_a_loop_refuses_scores_for_other_ids_and_partial_ones():
    def loop(users):
        scores = pd.DataFrame({"user": users, "item": [0, 1], "score": 1.0})
        feedback = {"rounds": 1, "replications": 1, "slate": 2, "models": {"kind": "scores", "path": scores}}
        return run({"world": {"users": 9, "items": 5}, "feedback": feedback})

    with pytest.raises(InputError, match="No score is for a candidate"):
        loop(["ann", "bob"])
    with pytest.raises(InputError, match="7 have no score at all"):
        loop([0, 1])


@pytest.mark.parametrize("value", [None, np.nan])
def test_a_metric_without_any_value_is_warned_of_with_the_true_reason(value):
    class Nothing(UserMetric):
        def of_user(self, scores, gains):
            return value

    benchmark = {"replications": 2, "models": "popularity", "metrics": ["ndcg@3", Nothing(label="mine")]}
    with pytest.warns(UserWarning, match="'mine' has no value for Popularity: `of_user` returned None or NaN"):
        results = run({"world": {"users": 9, "items": 5}, "benchmark": benchmark})
    assert set(results.benchmark.query("metric == 'mine'").note) == {"`of_user` returned None or NaN for every user"}


def test_compare_sees_a_change_in_any_array():
    def audited(theta, first_prediction):
        world = {"theta": np.full((3, 2), theta), "gamma": np.full((3, 2), 0.3)}
        values = {"a": first_prediction, "b": 0.2}
        predictions = [{"kind": "file", "path": np.full((3, 2), each), "label": name} for name, each in values.items()]
        return run({"world": world, "audit": {"estimators": "naive", "predictions": predictions, "replications": 2}})

    before = audited(0.5, 0.1)
    assert list(testbed.compare(before, audited(0.9, 0.1)).settings.key) == ["content of theta array.npy"]
    assert list(testbed.compare(before, audited(0.5, 0.4)).settings.key) == ["content of array.npy"]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: testbed.compare(LOG, "folder"), "before"),
        (lambda: testbed.compare("folder", {"audit": None}), "after"),
        (lambda: testbed.load(None), "folder"),
        (lambda: testbed.run(3), "scenario"),
        (lambda: testbed.run({}, overrides=["seed=1"]), "overrides"),
        (lambda: testbed.run({}, jobs="2"), "jobs"),
        (lambda: testbed.run({}, out=True), "out"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, name):
    with pytest.raises(InputError, match=f"`{name}` is of type .*Give"):
        call()
