import numpy as np
import pytest
from helpers import audit, run
from statsmodels.stats.weightstats import DescrStatsW

from testbed.core.intervals import holm
from testbed.estimators import PointwiseEstimator
from testbed.studies.audit.verdicts.evidence import weigh
from testbed.worlds import Synthetic


class SlightlyOff(PointwiseEstimator):
    def weights(self, click, cells):
        weight = 1.01 * click / cells.theta
        return weight, 1 - weight


@pytest.mark.slow
def test_ips_is_never_called_biased_under_the_heaviest_weights_while_naive_always_is():
    recipe, fooled = Synthetic(users=20, items=30, exposure={"kind": "log_uniform", "floor": 1e-7}), 0
    for seed in range(200):
        table, draws = audit(recipe.build(seed), ["ips", "naive"], "popularity", seed, replications=1000)
        assert list(table.verdict) == ["inconclusive", "biased"]
        fooled += DescrStatsW(draws.value[draws.estimator == "ips"]).ttest_mean(table.ideal["ips"])[1] < 0.001
    assert fooled > 40, "a t-test should fail here, or this world tests nothing"


def test_a_one_percent_error_in_the_weights_is_caught():
    table = audit(Synthetic(users=300, items=100).build(), ["ips", SlightlyOff()], "popularity", replications=4000)[0]
    assert list(table.verdict) == ["unbiased", "biased"]


def test_the_simulation_would_expose_a_wrong_exact_mean(monkeypatch):
    world = Synthetic(users=50, items=20).build()
    honest = audit(world, ["ips"], replications=50)[0].iloc[0]
    monkeypatch.setattr("testbed.studies.audit.simulation.exact._moments", lambda jump, chance: (np.ones(20),) * 4)
    broken = audit(world, ["ips"], replications=50)[0].iloc[0]
    assert broken.exact_mean != pytest.approx(honest.exact_mean)
    assert broken.mc_mean == honest.mc_mean


def test_the_advice_on_replications_decides_an_inconclusive_row():
    world = Synthetic(users=60, items=40).build()
    first = audit(world, ["ips"], "popularity", replications=100)[0].iloc[0]
    again = audit(world, ["ips"], "popularity", replications=first.replications_needed)[0].iloc[0]
    assert (first.verdict, again.verdict) == ("inconclusive", "unbiased")


def test_without_exact_moments_rare_heavy_weights_give_no_verdict():
    world = Synthetic(users=20, items=30, exposure={"kind": "log_uniform", "floor": 1e-7}).build()
    row = audit(world, ["nonnegative_ips"], "popularity", replications=200)[0].iloc[0]
    assert (row.verdict, row.test) == ("inconclusive", "none")


@pytest.mark.parametrize(("variance", "test"), [(1.0, "z"), (np.nan, "t")])
def test_each_test_keeps_its_level(variance, test):
    samples = np.random.default_rng(0).normal(10, 1, (1500, 30))
    found = [weigh(draws, 10, variance, 0.1, 1, alpha=0.05, margin=0.01) for draws in samples]
    assert {evidence.test for evidence in found} == {test}
    assert np.mean([evidence.p_value < 0.05 for evidence in found]) == pytest.approx(0.05, abs=0.017)
    assert np.mean([each.bias_low < 0 < each.bias_high for each in found]) == pytest.approx(0.9, abs=0.025)


def test_equivalence_is_statsmodels_two_one_sided_tests():
    decisions = []
    for draws in np.random.default_rng(0).normal(10.03, 0.1, (100, 25)):
        decisions.append(weigh(draws, 10, np.nan, 0.1, 1, alpha=0.001, margin=0.01).equivalent)
        assert decisions[-1] == (DescrStatsW(draws).ttost_mean(9.9, 10.1)[0] < 0.001)
    assert set(decisions) == {True, False}


def test_holm_counts_rows_without_a_test():
    assert holm(np.array([0.01, np.nan, 0.04])) == pytest.approx([0.03, np.nan, 0.08], nan_ok=True)


def test_monte_carlo_standard_errors_match_the_spread_between_runs():
    world = Synthetic(users=40, items=20).build()
    rows = [audit(world, ["naive"], seed=seed, replications=200)[0].iloc[0] for seed in range(80)]
    for figure, error in ("mc_mean", "mc_se"), ("mc_variance", "mc_variance_se"), ("rmse", "rmse_se"):
        assert np.std([row[figure] for row in rows]) == pytest.approx(np.mean([row[error] for row in rows]), rel=0.25)


def test_identical_estimators_are_level_even_if_one_has_only_a_simulated_rmse():
    options = {"estimators": ["naive", "ips", "nonnegative_ips"], "predictions": "popularity", "losses": "squared"}
    table = run({"world": {"users": 100, "items": 50}, "audit": options}).lowest_rmse
    assert list(table.level_with_lowest) == [False, True, True]


def test_offline_metrics_and_the_choice_of_ranker():
    rankers = [{"kind": "noisy_truth", "noise": 1}, "popularity"]
    world = {"users": 200, "items": 40, "exposure": {"power": 1}}
    results = run({"world": world, "metric_audit": {"replications": 300, "rankers": rankers, "margin": 0.1}})
    verdicts = results.metric_audit.query("ranker == 'popularity'").groupby("estimator").verdict.agg(set)
    assert verdicts.to_dict() == {"naive": {"biased"}, "ips": {"unbiased"}, "snips": {"biased"}}
    picks = results.ranker_choice.query("metric == 'dcg@10'").set_index("estimator")
    assert set(picks.best_ranker) == {"noisy_truth"}
    assert picks.picks_best["naive"] < 0.1 < 0.9 < picks.picks_best["ips"]
