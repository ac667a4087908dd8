"""The default predictions have real error in any world, and the audit is firm on real relevance."""

import numpy as np
import pytest
from helpers import run
from scipy.special import expit, logit

from testbed.worlds import Synthetic, World
from testbed.worlds.predictions import NoisyTruth, Popularity

GENERATOR = np.random.default_rng(0)
LIKED = GENERATOR.normal(size=(200, 3)) @ GENERATOR.normal(size=(3, 60)) + GENERATOR.normal(size=60) > 1.5
GAMMAS = {
    "0 and 1": 1.0 * LIKED,
    "nearly 0 and 1": np.where(LIKED, 0.999, 0.001),
    "0 and 1 by item": np.tile(1.0 * LIKED[0], (200, 1)),
    "all 0": np.zeros(LIKED.shape),
    "all 1": np.ones(LIKED.shape),
    "constant": np.full(LIKED.shape, 0.3),
    "tiny": 1e-6 * GENERATOR.random(LIKED.shape),
}


@pytest.mark.parametrize("gamma", GAMMAS.values(), ids=GAMMAS)
@pytest.mark.parametrize("prediction", [NoisyTruth(), Popularity()], ids=lambda each: each.kind)
def test_a_default_prediction_has_real_error_even_if_everything_is_seen(prediction, gamma):
    predicted = prediction.whole(World.from_arrays(np.ones(gamma.shape), gamma))
    assert 0.05 < np.mean(gamma * (1 - predicted) ** 2 + (1 - gamma) * predicted**2) < 0.25


def test_in_a_generated_world_the_predictions_follow_their_plain_formulas():
    world = Synthetic(users=200, items=60, relevance={"mean": 0.02}).build()
    shifted = NoisyTruth(noise=0, shift=1).whole(world)
    assert shifted == pytest.approx(expit(logit(world.gamma()) + 1), abs=1e-6)
    assert Popularity().whole(world)[0] == pytest.approx((world.theta() * world.gamma()).mean(axis=0))


def test_tiny_relevance_is_ranked_as_well_as_any_and_imputed_on_its_own_scale():
    gamma = GENERATOR.uniform(1e-5, 1e-4, (1, 50))
    world = World.from_arrays(np.ones(gamma.shape), gamma)
    shifted = NoisyTruth(noise=0, shift=1)
    assert np.array_equal(shifted.whole(world).argsort(), gamma.argsort())
    assert shifted.of(world, world.block(slice(0, 1)), "imputation") == pytest.approx(np.e * gamma, rel=1e-3)


def assert_only_ips_is_unbiased(results):
    verdicts = results.audit.groupby("estimator").verdict.agg(set).to_dict()
    assert verdicts == {"ips": {"unbiased"}} | {name: {"biased"} for name in ("naive", "wmf", "expomf")}
    assert set(results.lowest_rmse.query("lowest").estimator) == {"ips"}


def audit_of(path, **options):
    audit = {"estimators": ["naive", "wmf", "expomf", "ips"]} | options
    return run({"world": {"relevance": {"kind": "file", "path": path}}, "audit": audit})


def test_the_audit_is_firm_on_a_matrix_of_0_and_1():
    assert_only_ips_is_unbiased(audit_of(GAMMAS["0 and 1"]))


@pytest.mark.slow
def test_the_audit_is_firm_on_kuairec(real_data):
    assert_only_ips_is_unbiased(audit_of(real_data / "kuairec/review_dict_test.json", replications=200))
