"""Losses on impressions are their formulas, averaged over requests."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from helpers import run
from scipy.special import expit
from test_solvers import assert_gradient

from testbed import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import Factored, Stored
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.models import MF, ClickRate, LikelihoodMF
from testbed.models.folds import Fold
from testbed.models.imputing import on_this_draw
from testbed.models.objective import Objective
from testbed.readers.events import numbered_ids
from testbed.worlds import Synthetic

GENERATOR, SHAPE = np.random.default_rng(0), (40, 30)
# Users × items × three requests.
THETA = GENERATOR.uniform(0.2, 0.6, (*SHAPE, 3))
A = (GENERATOR.random(THETA.shape) < 0.4) * GENERATOR.choice([1, 0.5], THETA.shape)
Y = GENERATOR.random(THETA.shape) < 0.6 * A
GUESS = Factored(*(GENERATOR.uniform(0, 0.7, (size, 2)) for size in SHAPE))
G = (GUESS.user_factors @ GUESS.item_factors.T)[:, :, None]
TRAINING = Fold.everything(SHAPE, Seed(0)).split(0.3)[0]
INSIDE = TRAINING.contains(np.arange(40)[:, None], np.arange(30))
WEIGHTS = {
    "ips": (Y / THETA, 1 - Y / THETA),
    "clipped_ips": (Y / THETA, 1 - Y / THETA),
    "shown_only": (Y / A.mean(), (A - Y) / A.mean()),
    "shown_ips": (Y / THETA, (A - Y) / THETA),
    "position_ips": (Y / A.clip(0.1), 1 - Y / A.clip(0.1)),
    "imputed": (Y + (1 - A) * G, 1 - Y - (1 - A) * G),
    "dr": (G + (Y - A * G) / THETA, 1 - G - (Y - A * G) / THETA),
}


def observed(clicks=Y):
    users, items, _ = shown = np.nonzero(A)
    by_row = clicks[shown], A[shown], THETA[shown], np.ones(len(users))
    rows = Impressions(users.astype(np.int32), items.astype(np.int32), *by_row, np.full(40, 3.0))
    plain = Observed(rows.only(rows.clicks).pattern(30), *map(numbered_ids, SHAPE), Stored(THETA[:, :, 0]))
    return replace(plain, impressions=rows, imputed=GUESS)


def check(model, literal):
    point = Factored(*(np.random.default_rng(size).normal(0, 0.5, (size, 3)) for size in SHAPE))
    objective = model.objective(observed(), TRAINING)
    scores = (point.user_factors @ point.item_factors.T)[:, :, None]
    assert objective.value(point) == pytest.approx(literal(scores)[INSIDE].sum(), rel=1e-4)
    assert_gradient(objective.value, objective.gradient(point), point)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_objective_is_the_estimator_averaged_over_requests(kind):
    first, second = WEIGHTS[kind]
    check(MF(estimator=kind), lambda s: -(first * np.log(expit(s)) + second * np.log(expit(-s))) / 3)
    check(MF(estimator=kind, link="identity"), lambda s: (first * (1 - s) ** 2 + second * s**2) / 3)


def test_the_likelihood_of_impressions():
    check(LikelihoodMF(impressions=True), lambda s: -np.log(np.where(Y, expit(s), 1 - A * expit(s))))


def test_dr_by_least_squares_reaches_a_stationary_point_without_dense_work(monkeypatch):
    monkeypatch.delattr(Objective, "tiles")
    fitted = next(
        islice(MF(estimator="dr", link="identity", factors=3).train(observed(), TRAINING, 1.0, Seed(0)), 400, None)
    )
    residual = (fitted.user_factors @ fitted.item_factors.T - WEIGHTS["dr"][0].mean(axis=2)) * INSIDE
    assert np.abs(fitted.user_factors[:, :3]).max() > 0.1
    assert np.abs(residual @ fitted.item_factors[:, :3] + fitted.user_factors[:, :3]).max() < 0.01
    assert np.abs(residual.T @ fitted.user_factors[:, :3] + fitted.item_factors[:, :3]).max() < 0.01


def test_one_over_the_effective_theta_is_the_weight_per_request():
    theta = observed().impressions.effective_theta(30).grid(np.arange(40), np.arange(30))
    assert Y.any(axis=2) / theta == pytest.approx((Y / THETA).mean(axis=2))


@pytest.mark.parametrize("imputer", [ClickRate(), LikelihoodMF(rounds=2, trials=2)], ids=["by item", "by cell"])
@pytest.mark.parametrize("cross_fit", [True, False])
def test_a_cross_fitted_imputation_ignores_the_cells_own_clicks(imputer, cross_fit):
    user, item, request = np.argwhere(Y)[5]
    changed = Y.copy()
    changed[user, item, request] = False
    before, after = (
        on_this_draw(imputer, observed(clicks), Seed(0), cross_fit).grid(np.arange(40), np.arange(30))
        for clicks in (Y, changed)
    )
    assert (before[user, item] == after[user, item]) == cross_fit
    assert (before != after).any()


def test_models_on_impressions_beat_naive_mf_where_the_policy_is_skewed():
    quick = {"rounds": 4, "trials": 2}
    models = [
        {"kind": "naive_mf"} | quick,
        {"kind": "likelihood_mf", "impressions": True} | quick,
        *({"kind": "mf", "estimator": kind, "label": kind} | quick for kind in ("shown_ips", "dr")),
        {"kind": "mf", "estimator": {"kind": "dr", "imputed_from": "another_draw"}, "label": "twice"} | quick,
        {"kind": "mf", "estimator": {"kind": "dr", "imputation": "noisy_truth"}, "label": "told"} | quick,
    ]
    world = {
        "users": 500,
        "items": 40,
        "exposure": {"kind": "ranked", "exploration": 0.4, "examination": 0.3, "power": 3},
    }
    results = run({"world": world, "benchmark": {"models": models, "metrics": "ndcg@10", "replications": 1}})
    naive, *others = results.benchmark.query("slice == 'all'")["mean"]
    assert min(others) > naive + 0.1
    assert list(results.fits.privileges) == ["", "", "true θ", "true θ", "true θ", "true θ and distorted γ"]
    with pytest.raises(InputError, match="needs impressions"):
        MF(estimator="dr").fit(Synthetic(users=5, items=5).build().observe())


@pytest.mark.parametrize("kind", ["ips", "dr", "shown_only"])
@pytest.mark.parametrize("link", ["identity", "sigmoid"])
def test_by_requests_a_user_counts_for_their_requests(kind, link):
    requests = np.arange(3.0, 43)
    given = observed()
    given = replace(given, impressions=replace(given.impressions, requests=requests))
    model = MF(estimator=kind, loss="squared", link=link, by_requests=True, factors=3)
    plain = model.model_copy(update={"by_requests": False})
    point = Factored(*(np.random.default_rng(size).normal(0, 0.5, (size, 3)) for size in SHAPE))
    objective = model.objective(given, TRAINING)

    def loss_of(user):
        """Only this user's scores differ from 0."""
        return plain.objective(given, TRAINING).value(replace(point, user_factors=point.user_factors * user[:, None]))

    changes = np.array([loss_of(user) for user in np.eye(40)]) - loss_of(np.zeros(40))
    at_zero = objective.value(replace(point, user_factors=0 * point.user_factors))
    assert objective.value(point) - at_zero == pytest.approx(changes @ requests / requests.mean(), rel=1e-3)
    assert_gradient(objective.value, objective.gradient(point), point)


@pytest.mark.parametrize("kind", ["ips", "dr"])
def test_least_squares_by_requests_ends_where_its_gradient_vanishes(kind):
    given = observed()
    given = replace(given, impressions=replace(given.impressions, requests=np.arange(3.0, 43)))
    model = MF(estimator=kind, link="identity", by_requests=True, factors=3, biases=False)
    fit = next(islice(model.train(given, TRAINING, 0.05, Seed(0)), 400, None))
    slopes = model.objective(given, TRAINING).gradient(fit)
    for slope, factors in zip(slopes, (fit.user_factors, fit.item_factors), strict=True):
        assert np.abs(factors).max() > 0.1
        assert slope + 2 * 0.05 * factors == pytest.approx(0, abs=2e-3)
    biased = model.model_copy(update={"biases": True})
    first, last = (next(islice(biased.train(given, TRAINING, 0.05, Seed(0)), sweeps, None)) for sweeps in (0, 100))
    value = biased.objective(given, TRAINING).value
    assert value(last) <= min(value(first), value(fit))
