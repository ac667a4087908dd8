"""Closed forms against enumeration of every outcome, and against the published formulas."""

import numpy as np
import pytest
from helpers import audit, cases, deltas, enumerate_moments, run
from hypothesis import given
from hypothesis import strategies as st

from testbed.core.seeds import Seed
from testbed.data import ClickNoise
from testbed.estimators import IPS
from testbed.studies.audit.losses.insights import insights
from testbed.studies.audit.losses.routes import audit_losses
from testbed.studies.audit.losses.study import Audit
from testbed.worlds import Synthetic, World

LOSSES = st.sampled_from(["log", "squared"])


def close(value):
    return pytest.approx(value, rel=1e-8, abs=1e-10)


def exact(theta, gamma, r, loss, estimator, **breaches):
    world = World(*theta.shape, lambda rows: (theta[rows], gamma[rows]), **breaches)
    return audit(world, [estimator], r, losses=loss)[0].iloc[0]


def ips_loss(theta, r, loss):
    d1, d0 = deltas(loss, r)
    return lambda y: np.mean(y / theta * d1 + (1 - y / theta) * d0)


@given(cases(), LOSSES)
def test_ips_is_unbiased_with_the_variance_of_theorem_4_4(case, loss):
    theta, gamma, r = case
    d1, d0 = deltas(loss, r)
    row = exact(*case, loss, "ips")
    mean, variance = enumerate_moments(ips_loss(theta, r, loss), theta, gamma)
    assert row.exact_mean == close(mean) == close(np.mean(gamma * d1 + (1 - gamma) * d0)) == close(row.ideal)
    assert row.exact_variance == close(variance)
    assert row.exact_variance == close(np.sum(gamma * (1 / theta - gamma) * (d1 - d0) ** 2) / theta.size**2)
    assert row.max_weight_error < 1e-9


@given(cases(), LOSSES, st.floats(1, 20))
def test_wmf_has_the_stated_bias(case, loss, c):
    theta, gamma, r = case
    d1, d0 = deltas(loss, r)
    row = exact(*case, loss, {"kind": "wmf", "weight": c})
    assert (row.exact_mean, row.exact_variance) == close(
        enumerate_moments(lambda y: np.mean(c * y * d1 + (1 - y) * d0), theta, gamma)
    )
    assert row.exact_bias == close(np.mean(gamma * (c * theta - 1) * d1 + gamma * (1 - theta) * d0))


@given(cases(), LOSSES)
def test_expomf_has_the_stated_bias(case, loss):
    theta, gamma, r = case
    d1, d0 = deltas(loss, r)
    posterior = np.divide(theta * (1 - gamma), 1 - theta * gamma, out=np.zeros_like(r), where=theta * gamma < 1)
    row = exact(*case, loss, "expomf")
    assert row.exact_mean == close(
        enumerate_moments(lambda y: np.mean(y * d1 + (1 - y) * posterior * d0), theta, gamma)[0]
    )
    assert row.exact_bias == close(-np.mean((1 - theta) * (gamma * d1 + (1 - gamma) * d0)))


@given(cases(), LOSSES, st.floats(0.001, 1))
def test_clipping_has_the_stated_bias_and_never_raises_variance(case, loss, floor):
    theta, gamma, r = case
    d1, d0 = deltas(loss, r)
    row = exact(*case, loss, {"kind": "clipped_ips", "floor": floor})
    assert (row.exact_mean, row.exact_variance) == close(
        enumerate_moments(ips_loss(np.maximum(theta, floor), r, loss), theta, gamma)
    )
    assert row.exact_bias == close(np.mean((theta < floor) * gamma * (theta / floor - 1) * (d1 - d0)))
    assert row.exact_variance <= exact(*case, loss, "ips").exact_variance * (1 + 1e-9) + 1e-20


@given(cases(), LOSSES)
def test_naive_has_the_stated_bias_and_is_exact_under_full_exposure(case, loss):
    theta, gamma, r = case
    d1, d0 = deltas(loss, r)
    row = exact(*case, loss, "naive")
    assert row.exact_bias == close(np.mean(gamma * (theta - 1) * (d1 - d0)))
    assert row.max_weight_error == close(np.max(gamma * (1 - theta)))
    assert exact(np.ones_like(theta), gamma, r, loss, "naive").exact_bias == close(0)


@given(cases(), st.floats(0.2, 3), st.floats(0.2, 2))
def test_distorted_propensities(case, scale, power):
    theta, gamma, r = case
    wrong, (d1, d0) = np.minimum(1, scale * theta**power), deltas("log", r)
    row = exact(*case, "log", {"kind": "ips", "propensity": {"kind": "distorted", "scale": scale, "power": power}})
    assert (row.exact_mean, row.exact_variance) == close(enumerate_moments(ips_loss(wrong, r, "log"), theta, gamma))
    assert row.exact_bias == close(np.mean(gamma * (theta / wrong - 1) * (d1 - d0)))


@given(cases(), st.floats(1, 10))
def test_confounding(case, c):
    theta, gamma, r = case
    known, (d1, d0) = gamma * theta + (1 - gamma) * theta / c, deltas("log", r)
    row = exact(*case, "log", "ips", confounding=c)
    assert (row.exact_mean, row.exact_variance) == close(enumerate_moments(ips_loss(known, r, "log"), theta, gamma, c))
    assert row.exact_bias == close(np.mean(gamma * (theta / known - 1) * (d1 - d0)))


@given(cases(), st.floats(0.6, 1), st.floats(0, 0.4), st.sampled_from([1, 3]))
def test_click_noise(case, high, low, c):
    theta, gamma, r = case
    known, (d1, d0) = gamma * theta + (1 - gamma) * theta / c, deltas("log", r)
    breaches = {"click_noise": ClickNoise(relevant=high, irrelevant=low), "confounding": c}

    def affine(y):
        weight = (y - known * low) / (known * (high - low))
        return np.mean(weight * d1 + (1 - weight) * d0)

    for name, statistic in ("ips", ips_loss(known, r, "log")), ("affine_ips", affine):
        row = exact(*case, "log", name, **breaches)
        assert (row.exact_mean, row.exact_variance) == close(enumerate_moments(statistic, theta, gamma, c, (high, low)))
    assert c != 1 or row.exact_bias == close(0)


@given(cases())
def test_cells_that_are_never_exposed(case):
    theta, gamma, r = case
    hidden, (d1, d0) = np.arange(theta.size).reshape(theta.shape) == 0, deltas("log", r)
    row = exact(theta * ~hidden, gamma, r, "log", "ips")
    assert (row.exact_mean, row.exact_variance) == close(
        enumerate_moments(ips_loss(theta, r, "log"), theta * ~hidden, gamma)
    )
    assert row.exact_bias == close(-np.mean(hidden * gamma * (d1 - d0)))


@given(cases(min_items=2), st.sampled_from(["bpr", "ubpr", "upl"]))
def test_pairwise(case, kind):
    theta, gamma, r = case
    scores, (users, items) = np.log(r / (1 - r)), theta.shape
    pairs = [(u, i, j) for u in range(users) for i in range(items) for j in range(items) if i != j]

    def mean_loss(first, second):
        return np.mean(
            [first[u, i] * second[u, j] * np.log1p(np.exp(scores[u, j] - scores[u, i])) for u, i, j in pairs]
        )

    unclicked = np.divide(1 - gamma, 1 - theta * gamma, out=np.zeros_like(r), where=theta * gamma < 1)
    statistic = {
        "bpr": lambda y: mean_loss(y, 1 - y),
        "ubpr": lambda y: mean_loss(y / theta, 1 - y / theta),
        "upl": lambda y: mean_loss(y / theta, (1 - y) * unclicked),
    }[kind]
    row = exact(*case, "log", kind)
    assert row.ideal == close(mean_loss(gamma, 1 - gamma))
    assert (row.exact_mean, row.exact_variance) == close(enumerate_moments(statistic, theta, gamma))
    assert kind == "bpr" or row.exact_bias == close(0)


@given(cases())
def test_clipping_curve(case):
    theta, gamma, r = case
    options = Audit(predictions={"kind": "file", "path": r}, losses="log", estimators="ips", replications=10)
    curve = audit_losses(World.from_arrays(theta, gamma), options, Seed(0))["clipping"]
    for row in [*curve[::60].itertuples(), *curve[curve.best].itertuples()]:
        mean, variance = enumerate_moments(ips_loss(np.maximum(theta, row.floor), r, "log"), theta, gamma)
        assert (row.ideal + row.exact_bias, row.exact_variance) == close((mean, variance))
    assert curve.exact_mse[curve.best].item() == curve.exact_mse.min()
    assert curve.floor.iloc[0] == 0


@given(cases(min_items=2))
def test_offline_dcg(case):
    theta, gamma, r = case
    r = r * 0.99 + np.arange(r.shape[1]) * 1e-3 * np.pi
    discount = 1 / np.log2(np.argsort(np.argsort(-r, axis=1), axis=1) + 2)
    discount *= discount > 0.6
    options = {"replications": 2, "metrics": "dcg@2", "rankers": {"kind": "file", "path": r}}
    rows = run({"world": {"kind": "arrays", "theta": theta, "gamma": gamma}, "metric_audit": options}).metric_audit
    for row, weight in zip(rows.itertuples(), (1, 1 / theta), strict=False):
        moments = enumerate_moments(lambda y, w=weight: (y * w * discount).sum(axis=1).mean(), theta, gamma)
        assert (row.exact_mean, row.exact_variance) == close(moments)
        assert row.ideal == close((gamma * discount).sum(axis=1).mean())
    assert np.isnan(rows.exact_mean[2])


def test_limits_and_effective_clicks():
    theta, gamma = np.array([[1, 0.1]]), np.array([[0.4, 0.8]])
    tables = insights(World.from_arrays(theta, gamma), Audit(estimators=["naive", "wmf", "expomf", "ips"]), Seed(0))
    wrong_order = (0.4 + 0.8 / np.log2(3)) / (0.8 + 0.4 / np.log2(3))
    assert list(tables["limits"].limit_ndcg) == close([wrong_order, wrong_order, 1, 1])
    weights = [enumerate_moments(lambda y, n=n: (y / theta**n).sum(), theta, gamma)[0] for n in (1, 2)]
    assert tables["propensities"].effective_clicks.iloc[-1] == close(weights[0] ** 2 / weights[1])


def test_propensity_error():
    halved = IPS(propensity={"kind": "distorted", "scale": 0.5})
    row = insights(World.from_arrays([[1, 0.2]], [[0.5, 0.5]]), Audit(estimators=halved), Seed(0))["propensities"].iloc[
        0
    ]
    assert (row.mean_absolute_error, row.log_rmse, row.largest_weight) == close((0.3, np.log(2), 10))


def test_popularity_split_is_each_items_own_moments():
    theta, gamma, r = np.array([[0.1, 0.9], [0.2, 0.5]]), np.array([[0.3, 0.6], [0.7, 0.4]]), np.full((2, 2), 0.3)
    options = {"estimators": "naive", "losses": "log", "predictions": {"kind": "file", "path": r}, "replications": 2}
    split = run({"world": {"kind": "arrays", "theta": theta, "gamma": gamma}, "audit": options}).popularity_split
    for row, item in zip(split.itertuples(), ([1], [0]), strict=True):
        mean, variance = enumerate_moments(ips_loss(1, r[:, item], "log"), theta[:, item], gamma[:, item])
        assert (row.ideal + row.exact_bias, row.exact_variance) == close((mean / 2, variance / 4))


def test_cells_are_empty_where_no_closed_form_holds():
    estimators = ["ips", "ubpr", "nonnegative_ips", {"kind": "ips", "propensity": "popularity", "label": "estimated"}]
    plain = audit(Synthetic(users=5, items=12).build(), estimators)[0]
    slates = audit(Synthetic(users=5, items=12, exposure="slates").build(), estimators)[0]
    assert (
        set(plain.dropna(subset="exact_variance").index)
        == set(plain.dropna(subset="exact_mean").index)
        == {"ips", "ubpr"}
    )
    assert set(slates.dropna(subset="exact_mean").index) == {"ips"}
    assert slates.exact_variance.isna().all()
