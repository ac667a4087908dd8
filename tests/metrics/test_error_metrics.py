"""F1, pooled AUC, MSE and MAE, against SciPy and literal formulas."""

import numpy as np
import pytest
from helpers import rating_matrices, run, triples
from scipy import stats

from testbed import InputError
from testbed.core.intervals import interval
from testbed.metrics import UserMetric
from testbed.metrics.pooled import pooled_auc


def test_they_are_their_formulas():
    train, test = rating_matrices()
    scores = np.random.default_rng(0).uniform(0.01, 0.99, train.shape)
    model = {"kind": "scores", "path": triples(scores), "as_probabilities": True}
    data = {"train": train, "test": test, "threshold": 4}
    results = run({"data": data, "benchmark": {"models": model, "metrics": ["mse", "mae", "pooled_auc", "f1@3"]}})
    found = results.benchmark.query("model == 'scores' and slice == 'all'").set_index("metric")
    tested = (test > 0) & (train == 0)
    liked = test >= 4
    assert found["mean"]["mse"] == pytest.approx(np.square(liked - scores)[tested].mean())
    assert found["mean"]["mae"] == pytest.approx(np.abs(liked - scores)[tested].mean())
    high, low = scores[tested & liked], scores[tested & ~liked]
    assert found["mean"]["pooled_auc"] == pytest.approx(stats.mannwhitneyu(high, low).statistic / len(high) / len(low))
    f1 = []
    for truth, row, mask in zip(liked, scores, tested, strict=True):
        if truth[mask].any():
            hits = truth[mask][np.argsort(-row[mask])[:3]].sum()
            f1.append(stats.hmean([hits / 3, hits / truth[mask].sum()]))
    assert found["mean"]["f1@3"] == pytest.approx(np.mean(f1))
    assert (found.ci_low < found["mean"]).all()
    assert results.benchmark.query("model == 'popularity' and metric == 'mse'").note.iloc[0] == "its scores only rank"


def test_in_a_world_they_are_expected_errors_and_weighted_pairs():
    gamma, scores = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4, 5))
    scores = scores.round(1)
    world = {"kind": "arrays", "theta": np.zeros((4, 5)), "gamma": gamma}
    model = {"kind": "scores", "path": triples(scores), "as_probabilities": True}
    results = run({"world": world, "benchmark": {"models": model, "metrics": ["mse", "mae", "pooled_auc"]}})
    found = results.benchmark.query("slice == 'all'").set_index("metric")["mean"]
    assert found["mse"] == pytest.approx(np.mean((scores - gamma) ** 2 + gamma * (1 - gamma)))
    assert found["mae"] == pytest.approx(np.mean(gamma + scores - 2 * gamma * scores))
    weights = np.outer(gamma, 1 - gamma) * (1 - np.eye(20))
    wins = (np.sign(np.subtract.outer(scores.ravel(), scores.ravel())) + 1) / 2
    assert found["pooled_auc"] == pytest.approx(np.average(wins, weights=weights))


def test_the_interval_of_pooled_auc_is_as_wide_as_its_spread_over_samples_of_users():
    generator = np.random.default_rng(0)
    users = np.repeat(np.arange(100), 12)
    found = []
    for _ in range(400):
        # Users differ in their level, so that cells are far from independent.
        taste = generator.normal(size=100)[users] + 0.3 * generator.normal(size=len(users))
        scores = taste + generator.normal(size=100)[users]
        by_user = pooled_auc(users, scores, 1.0 * (taste > 0.5), 100)
        found.append(interval(np.array([by_user.mean()]), by_user[None]))
    margins = [(each.ci_high - each.ci_low) / 2 for each in found]
    assert np.mean(margins) == pytest.approx(1.98 * np.std([each.mean for each in found]), rel=0.1)


def test_a_metric_of_your_own_may_not_be_labelled_mse():
    class One(UserMetric):
        def of_user(self, scores, gains):
            return 1.0

    benchmark = {"models": "popularity", "metrics": [One(label="mse")], "replications": 1}
    with pytest.raises(InputError, match="names a built-in metric"):
        run({"world": {"users": 9, "items": 9}, "benchmark": benchmark})
