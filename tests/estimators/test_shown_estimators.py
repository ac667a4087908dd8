"""Estimators that read impressions: their closed forms against enumeration, and their draws against the formulas."""

from itertools import permutations, product

import numpy as np
import pytest
from helpers import audit, by_subject, deltas, run

from testbed import InputError
from testbed.core.seeds import Seed
from testbed.estimators import (
    DR,
    SNIPS,
    Estimator,
    Imputed,
    PointwiseEstimator,
    PositionIPS,
    ShownIPS,
    ShownOnly,
)
from testbed.studies.audit.simulation.monte_carlo import batches, dense_impressions
from testbed.testing import assert_unbiased, worlds
from testbed.worlds import Synthetic, World

THETA, GAMMA, R, GUESS = np.random.default_rng(2).uniform(0.1, 0.6, (4, 1, 3))
UP, DOWN = deltas("log", R)
GUESSED = {"imputation": {"kind": "file", "path": GUESS}}
RANKED = {"kind": "ranked", "k": 2, "exploration": 0.3, "examination": 1.5, "noise": 0}
ESTIMATORS = {
    "shown_only": {},
    "shown_ips": {},
    "position_ips": {},
    "imputed": GUESSED,
    "dr": GUESSED | {"propensity": {"kind": "distorted", "scale": 0.7}},
    "snips": {},
}


def literal(kind, a, y, theta):
    if kind in ("shown_only", "shown_ips", "snips"):
        scale = theta.mean() if kind == "shown_only" else theta
        total = ((y * UP + (a - y) * DOWN) / scale).mean()
        return total if kind != "snips" else total / (a / theta).mean() if a.any() else 0.0
    relevant = {
        "position_ips": np.divide(y, a, out=np.zeros_like(a), where=a > 0),
        "imputed": y + (1 - a) * GUESS,
        "dr": GUESS + (y - a * GUESS) / (0.7 * theta),
    }[kind]
    return (relevant * UP + (1 - relevant) * DOWN).mean()


def showings(regime):
    """The world, and every way to show its three cells, with its chance."""
    if regime == "independent":
        patterns = [np.array([each], float) for each in product((0, 1), repeat=3)]
        return World.from_arrays(THETA, GAMMA), [(a, np.where(a, THETA, 1 - THETA).prod()) for a in patterns]
    world, found = Synthetic(users=1, items=3, exposure=RANKED).build(), []
    for slate in permutations(range(3), 2):
        a = np.zeros((1, 3))
        a[0, slate] = 1, 2**-1.5
        found.append((a, 0.3 / 6 + 0.7 * (slate == tuple(np.argsort(-world.gamma()[0])[:2]))))
    return world, found


@pytest.mark.parametrize("regime", ["independent", "ranked"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_moments_and_biases_match_enumeration(kind, regime):
    world, shown = showings(regime)
    theta, gamma, values, chances = sum(chance * a for a, chance in shown), world.gamma(), [], []
    for (a, chance), clicks in product(shown, product((0.0, 1.0), repeat=3)):
        if own := chance * np.where([clicks], a * gamma, 1 - a * gamma).prod():
            values.append(literal(kind, a, np.array([clicks]), theta))
            chances.append(own)
    mean = np.dot(chances, values)
    variance = np.dot(chances, (np.array(values) - mean) ** 2)
    row = audit(world, [{"kind": kind} | ESTIMATORS[kind]], R, replications=20_000)[0].iloc[0]
    assert abs(row.mc_mean - mean) < 4 * row.mc_se
    assert abs(row.mc_variance - variance) < 4 * row.mc_variance_se
    if kind == "snips":
        assert np.isnan(row.exact_mean)
        return
    unshown = sum(chance * (a == 0) for a, chance in shown)
    bias = {
        "shown_only": (theta / theta.mean() - 1) * (gamma * UP + (1 - gamma) * DOWN),
        "shown_ips": 0,
        "position_ips": -unshown * gamma * (UP - DOWN),
        "imputed": (1 - theta) * (GUESS - gamma) * (UP - DOWN),
        "dr": (1 / 0.7 - 1) * (gamma - GUESS) * (UP - DOWN),
    }[kind]
    assert (row.exact_mean, row.exact_bias) == pytest.approx((mean, np.mean(bias)))
    assert row.exact_variance == pytest.approx(variance if regime == "independent" else np.nan, nan_ok=True)
    assert (row.max_weight_error < 1e-12) == (kind == "shown_ips")


def test_the_variance_of_dr():
    row = audit(World.from_arrays(THETA, GAMMA), [DR(**GUESSED)], R)[0].iloc[0]
    by_cell = THETA * GAMMA - GAMMA**2 * THETA + (GAMMA - GUESS) ** 2 * THETA * (1 - THETA)
    assert row.exact_variance == pytest.approx(((UP - DOWN) ** 2 * by_cell / THETA**2).sum() / 9)


class Whole(Estimator):
    uses_impressions = True
    kind_of: str

    def estimate(self, clicks, cells, losses):
        return literal(self.kind_of, cells.seen, clicks, cells.theta)


@pytest.mark.parametrize("regime", ["independent", "ranked"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_each_draw_is_the_formula_on_that_draw_and_other_rows_are_unchanged(kind, regime):
    world, _ = showings(regime)
    draws = audit(world, ["ips", {"kind": kind} | ESTIMATORS[kind], Whole(kind_of=kind)], R, replications=50)[1]
    ips, fast, slow = draws.value.to_numpy().reshape(3, 50)
    expected = [literal(kind, a, y, world.theta()) for y, a in dense_impressions(world, batches(50, Seed(0))[0])]
    assert list(fast) == pytest.approx(expected) == list(slow)
    assert list(ips) == list(audit(world, ["ips"], R, replications=50)[1].value)


class MyDR(PointwiseEstimator):
    uses_imputation = True

    def weights(self, click, cells):
        relevant = cells.imputed + (click - cells.seen * cells.imputed) / cells.theta
        return relevant, 1 - relevant


def test_a_users_estimator_is_written_as_its_two_weights():
    table = audit(World.from_arrays(THETA, GAMMA), [DR(**GUESSED), MyDR(**GUESSED)], R)[0]
    assert table.mc_mean.nunique() == table.exact_variance.nunique() == 1


@pytest.mark.parametrize("estimator", [ShownIPS, MyDR])
def test_assert_unbiased_passes(estimator):
    assert_unbiased(estimator, examples=25)


@pytest.mark.parametrize("estimator", [ShownOnly, PositionIPS, Imputed, SNIPS, DR(imputed_from="same_draw")])
def test_assert_unbiased_fails(estimator):
    with pytest.raises(AssertionError, match="is biased"):
        assert_unbiased(estimator, examples=25)


def test_cross_fitting_is_exactly_unbiased():
    assert_unbiased(DR(imputed_from="cross_fit"), worlds(max_users=2, max_items=2), examples=15)


def test_an_imputation_on_the_same_draw_or_from_gamma_is_marked():
    estimators = [DR(imputed_from="same_draw", label="same"), DR(), DR(imputation="noisy_truth", label="told")]
    scenario = {"world": {"users": 20, "items": 10}, "audit": {"estimators": estimators, "replications": 20}}
    results = run(scenario)
    said, table = by_subject(results), results.audit.head(3)
    assert ["same draw" in said[label].note for label in ("same", "DR")] == [True, False]
    assert list(table.imputed_from) == ["same_draw", "another_draw", "prediction"]
    assert list(table.privileges) == ["true θ", "true θ", "true θ and distorted γ"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"imputation": "clickrate"}, "Did you mean 'click_rate'"),
        ({"imputation": "oracle"}, "cannot impute"),
        ({"imputation": "constant", "imputed_from": "cross_fit"}, "not fitted"),
        (GUESSED, "is 1 × 3, but the world is"),
    ],
)
def test_a_bad_imputation_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        run({"audit": {"estimators": [{"kind": "dr"} | options]}})
