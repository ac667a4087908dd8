"""θ measured on a random sample."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import run
from scipy import stats

from testbed.core.errors import InputError
from testbed.core.given import Given
from testbed.core.seeds import Seed
from testbed.estimators.popularity_line import PopularityLine
from testbed.estimators.propensities import SampleEstimate
from testbed.models import Model
from testbed.worlds import Synthetic


def drawn(theta, relevance, users, rows, seed=0):
    generator = np.random.default_rng(seed)
    clicks, liked = generator.binomial(users, theta * relevance), generator.binomial(rows, relevance)
    return PopularityLine(users, clicks, np.full(len(relevance), rows), liked)


def qualities(items):
    return 0.15 * np.exp(np.random.default_rng(1).normal(0, 0.6, items)).clip(max=6)


def plain_slope(line):
    logs = sm.add_constant(np.log(line.clicks + 0.5))
    return sm.GLM(line.liked, logs, sm.families.Poisson(), exposure=line.rows).fit().params[1]


def test_with_large_counts_the_slope_is_that_of_a_poisson_regression():
    line = drawn(np.arange(1, 201) ** -0.5, qualities(200), 100_000, 30)
    assert line.slope == pytest.approx(plain_slope(line), abs=0.005)


def test_noise_in_small_counts_is_not_taken_for_exposure():
    line = drawn(0.01, qualities(5000), 1000, 20)
    assert plain_slope(line) < 0.6
    assert line.slope == pytest.approx(1, abs=0.08)


def test_the_lines_weight_has_the_highest_beta_binomial_likelihood():
    line = drawn(np.arange(1, 201) ** -0.5, qualities(200), 1000, 30)
    weights = np.geomspace(1, 1000, 500)[:, None]
    fits = stats.betabinom.logpmf(line.liked, line.rows, weights * line.fitted, weights * (1 - line.fitted))
    assert line.line_weight == pytest.approx(weights[fits.sum(axis=1).argmax(), 0], rel=0.03)


def test_a_large_sample_gives_the_true_theta():
    theta = np.arange(1, 101) ** -0.7
    assert drawn(theta, qualities(100), 10**6, 20_000).theta == pytest.approx(theta, rel=0.15)


def test_a_thin_sample_falls_back_on_a_power_of_popularity():
    line = drawn(qualities(2000), qualities(2000), 100_000, 1)
    logs = np.log([line.clicks, line.theta])
    assert np.polyfit(*logs, 1)[0] == pytest.approx(1 - line.slope, abs=0.05)
    assert (line.slope, np.corrcoef(logs)[0, 1]) == pytest.approx((0.5, 1), abs=0.1)


def test_a_flat_tail_bends_the_line():
    relevance = qualities(1000)
    line = drawn(np.arange(1, 1001) ** -0.5, relevance, 20_000, 20)
    bent, straight = (np.sqrt(np.mean((each - relevance) ** 2)) for each in (line.fitted, line.line))
    assert bent < 0.9 * straight


def test_random_slots_that_are_seldom_clicked_leave_the_top_items_corrected():
    theta, relevance = np.arange(1, 51) ** -0.7, qualities(50)
    line = drawn(theta, relevance, 100_000, 100_000)
    seldom = replace(line, liked=np.random.default_rng(0).binomial(line.liked, 0.1))
    assert seldom.theta / seldom.theta.sum() == pytest.approx(theta / theta.sum(), rel=0.2)


@pytest.mark.parametrize("clicks", [[0], [3], [0, 0, 0], [5, 5, 5], [10, 0, 10], [1, 0, 0]])
@pytest.mark.parametrize("liked", [1, 2])
def test_theta_is_a_probability_on_any_log(clicks, liked):
    is_first = np.arange(len(clicks)) == 0
    theta = PopularityLine(10, np.array(clicks), 2 * is_first, liked * is_first).theta
    assert 0 < theta.min() <= theta.max() <= 1


def test_a_sample_without_a_liked_cell_is_refused():
    world = Synthetic(users=20, items=10, relevance={"offset": -50}).build()
    observed = replace(world.observe(), random_sample=world.random_sample(0.05, Seed(0)))
    with pytest.raises(InputError, match="Raise its `share`"):
        SampleEstimate().resolve(observed, Seed(0))


def test_a_model_is_tuned_on_a_theta_that_is_lowered_once_for_the_held_out_cells():
    levels = []

    class Spy(Model):
        knob: int = 0

        def learn(self, observed, seed):
            levels.append(np.mean(np.asarray(observed.theta)))
            return np.zeros(observed.shape[1])

    world = Synthetic(users=1000, items=30, exposure={"kind": "uniform", "level": 0.4}).build()
    observed = replace(world.observe(with_theta=False), random_sample=world.random_sample(0.5, Seed(0)))
    Spy(propensity={"kind": "random_sample", "share": 0.5}, tune={"knob": [0, 1]}).fit(observed)
    assert levels == pytest.approx([0.32, 0.32, 0.4], rel=0.05)


def test_in_audits_it_removes_most_of_the_bias():
    measured = {"kind": "random_sample", "share": 0.2}
    estimators = [
        {"kind": "ips", "propensity": each, "label": str(n)} for n, each in enumerate(["popularity", measured])
    ]
    results = run(
        {
            "world": {"users": 300, "items": 30, "exposure": {"power": 0.5, "level": 0.6}},
            "audit": {"replications": 20, "losses": "log", "predictions": "noisy_truth", "estimators": estimators},
            "metric_audit": {"replications": 20, "metrics": "dcg@5", "estimators": ["naive", "ips"]}
            | {"rankers": "noisy_truth", "propensity": measured},
        }
    )
    for rows, truth in (results.audit, "ideal"), (results.metric_audit, "true_metric"):
        assert abs(rows.mc_bias.iloc[1]) < min(0.05 * rows[truth].iloc[1], abs(rows.mc_bias.iloc[0]) / 3)
        assert list(rows.privileges) == ["", str(Given.RANDOM_SAMPLE)]
    assert "outcome_propensities" not in results
