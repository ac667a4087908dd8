"""What every estimator must satisfy. A new kind is covered without a change here."""

import numpy as np
import pytest
from helpers import audit, enumerate_moments

from testbed.core.seeds import Seed
from testbed.estimators import Cells, Estimator, PairwiseEstimator
from testbed.estimators.losses import local_losses
from testbed.scenario.meanings import meaning
from testbed.studies.audit.simulation.monte_carlo import batches, dense_clicks
from testbed.worlds import Synthetic, World
from testbed.worlds.predictions import Random

every_estimator = pytest.mark.parametrize("kind", Estimator.kinds)
# The others have their own enumeration, in test_shown_estimators.py.
on_clicks = pytest.mark.parametrize(
    "kind", [kind for kind, part in Estimator.kinds.items() if not part().needs().impressions]
)


@on_clicks
def test_moments_agree_with_enumeration_of_its_literal_formula(kind):
    theta, gamma, r = np.random.default_rng(1).uniform(0.05, 0.95, (3, 2, 3))
    estimator = Estimator.kinds[kind]()
    cells, losses = Cells(theta, revealed_gamma=gamma), local_losses("log", r)
    mean, variance = enumerate_moments(lambda y: estimator.estimate(y, cells, losses), theta, gamma)
    row = audit(World.from_arrays(theta, gamma), [kind], r, replications=5000)[0].iloc[0]
    assert abs(row.mc_mean - mean) < 4 * row.mc_se
    assert abs(row.mc_variance - variance) < 4 * row.mc_variance_se
    if not np.isnan(row.exact_mean):
        assert (row.exact_mean, row.exact_variance) == pytest.approx((mean, variance))


@pytest.mark.parametrize("propensity", ["true", "popularity", "user_item"])
@pytest.mark.parametrize("exposure", ["popularity_activity", "slates"])
@on_clicks
def test_each_draw_is_the_literal_formula_on_that_replications_clicks(kind, propensity, exposure, monkeypatch):
    monkeypatch.setattr("testbed.worlds.world.World.row_blocks", [slice(0, 7), slice(7, 15)])
    monkeypatch.setattr("testbed.studies.audit.simulation.monte_carlo.BATCH_REPLICATIONS", 4)
    world, part = Synthetic(users=15, items=12, exposure=exposure).build(), Estimator.kinds[kind]
    estimator = part(propensity=propensity) if part.uses_propensity else part()
    losses, literal = local_losses("log", Random().whole(world)), []
    for clicks in (matrix for batch in batches(6, Seed(0)) for matrix in dense_clicks(world, batch)):
        by_item, by_user = np.maximum(clicks.sum(axis=0), 1), np.maximum(clicks.sum(axis=1, keepdims=True), 1)
        estimated = np.sqrt(by_item / by_item.max())
        theta = {
            "true": world.theta(),
            "popularity": estimated,
            "user_item": estimated * np.sqrt(by_user / by_user.max()),
        }
        literal.append(estimator.estimate(1.0 * clicks, Cells(theta[propensity], revealed_gamma=world.gamma()), losses))
    assert audit(world, [estimator], replications=6)[1].value.to_numpy() == pytest.approx(literal)


@every_estimator
def test_draws_do_not_depend_on_the_other_estimators(kind):
    world = Synthetic(users=10, items=8).build()
    others = [{"kind": "ips", "propensity": name, "label": name} for name in ("popularity", "low_rank")]
    alone, together = (audit(world, [*extra, kind], replications=5)[1] for extra in ([], others))
    assert list(alone.value) == list(together.value[together.estimator == kind])


@pytest.mark.parametrize("shape", [(1, 2), (4, 1), (3, 3)])
@pytest.mark.parametrize(("theta", "gamma"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@every_estimator
def test_certain_outcomes_give_exact_finite_answers(kind, shape, theta, gamma):
    if issubclass(Estimator.kinds[kind], PairwiseEstimator):
        shape = shape[0], max(shape[1], 2)
    row = audit(World.from_arrays(np.full(shape, theta), np.full(shape, gamma)), [kind], replications=3)[0].iloc[0]
    assert np.isfinite([row.ideal, row.mc_mean, row.rmse]).all()
    assert row.mc_variance == pytest.approx(0)
    assert row.verdict == ("unbiased" if row.mc_mean == pytest.approx(row.ideal) else "biased")


@every_estimator
def test_it_is_documented(kind):
    part = Estimator.kinds[kind]
    assert part.summary()
    assert all(meaning(part, name) for name in part.options())
