"""EASE, item-kNN and the joint learner, against their definitions."""

import numpy as np
import pytest
from scipy.optimize import check_grad

from testbed.models import EASE, ItemKNN
from testbed.models.joint import ItemExposure
from testbed.worlds import Synthetic

OBSERVED = Synthetic(users=60, items=12, exposure={"power": 0.2}).build().observe()
Y = OBSERVED.clicks.toarray().astype(float)


def test_ease_is_a_ridge_regression_on_the_other_items():
    scores = EASE(l2=4).fit(OBSERVED).scores()
    for item in range(12):
        others = np.delete(Y, item, axis=1)
        coefficients = np.linalg.solve(others.T @ others + 4 * np.eye(11), others.T @ Y[:, item])
        assert scores[:, item] == pytest.approx(others @ coefficients)


def test_item_knn_sums_the_nearest_similarities():
    scores = ItemKNN(neighbours=3, shrink=2).fit(OBSERVED).scores()
    for item, column in enumerate(Y.T):
        similar = np.array([column @ other / (np.linalg.norm(column) * np.linalg.norm(other) + 2) for other in Y.T])
        similar[item] = 0
        assert scores[:, item] == pytest.approx(Y @ np.where(similar >= np.sort(similar)[-3], similar, 0))


@pytest.mark.parametrize("part", [EASE, ItemKNN])
def test_they_get_the_common_budget(part):
    assert part().fit(OBSERVED).learned.trials == 6


def test_given_the_true_relevance_the_joint_learner_finds_the_exposure():
    world = Synthetic(users=4000, items=30, relevance={"spread": 0, "quality": 0}, exposure={"level": 0.9}).build()
    clicks = world.observe().clicks.toarray()
    exposure, factors = ItemExposure(clicks.sum(axis=0), 2), np.random.default_rng(0).normal(size=(30, 2))
    sums = (clicks / world.gamma()).sum(axis=0), np.full(30, 4000)
    start, arguments = exposure.theta, (np.column_stack([factors, np.ones(30)]), *sums, 1)
    value, slope = (lambda at, part=part: exposure.loss(at, *arguments)[part] for part in (0, 1))
    assert check_grad(value, slope, np.full(9, 0.2)) < 1e-4 * np.linalg.norm(slope(np.full(9, 0.2)))
    for _ in range(20):
        exposure.improve(factors, *sums, 1)
    assert np.abs(exposure.theta - world.theta()[0]).mean() < 0.03 < 0.2 < np.abs(start - world.theta()[0]).mean()
