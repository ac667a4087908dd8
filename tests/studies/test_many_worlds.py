"""Pooling over worlds, and findings that name a winner."""

import numpy as np
import pytest
from helpers import by_subject, run, verdicts
from scipy import stats
from statsmodels.stats.multitest import multipletests

from testbed import InputError
from testbed.core.intervals import holm
from testbed.data.cells import Stored
from testbed.models import Model
from testbed.models.fitted import Learned

WORLD = {"users": 40, "items": 12, "exposure": {"power": 0.3}}
BENCHMARK = {"models": ["popularity", "ips_popularity", "random"], "replications": 2, "metrics": "ndcg@3"}


class Constant(Model):
    """Its logit is `logit` + `slope` × users + `noise` × a standard normal draw."""

    logit: float = 0
    slope: float = 0
    noise: float = 0

    def learn(self, observed, seed):
        logit = self.logit + self.slope * observed.shape[0] + self.noise * seed.generator(self.name).normal()
        return Learned(Stored(np.full((1, observed.shape[1]), logit)), logits=True)


def test_intervals_differences_and_wins_are_over_worlds():
    results = run({"worlds": 6, "world": WORLD, "benchmark": BENCHMARK})
    runs = results.benchmark_runs.query("slice == 'all'").pivot_table("value", "world_index", "model")
    rows, gap = results.benchmark.query("slice == 'all'").set_index("model"), results.differences.iloc[0]
    assert (len(runs), results.world.mean_gamma.nunique(), "world_index" in rows) == (6, 6, False)
    assert tuple(rows.loc["random", ["ci_low", "ci_high"]]) == pytest.approx(
        stats.ttest_1samp(runs.random, 0).confidence_interval()
    )
    paired = stats.ttest_rel(runs.popularity, runs.ips_popularity)
    assert (gap.ci_low, gap.ci_high, gap.p_value) == pytest.approx((*paired.confidence_interval(), paired.pvalue))
    assert gap.win_share == pytest.approx((runs.popularity > runs.ips_popularity).mean())
    assert rows.win_share.ips_popularity == pytest.approx((runs.idxmax(axis=1) == "ips_popularity").mean())
    alone = run({"world": WORLD, "benchmark": BENCHMARK}).benchmark_runs
    assert list(alone.value) == list(results.benchmark_runs.query("world_index == 0").value)


def test_a_lower_loss_wins_a_world():
    models = [Constant(label="near", logit=-1), Constant(label="far", logit=3)]
    benchmark = {"models": models, "metrics": "log_loss", "replications": 1}
    results = run({"worlds": 3, "world": WORLD, "benchmark": benchmark})
    assert list(results.benchmark.query("slice == 'all'").win_share) == [1, 0]
    assert "ahead in 3 of 3 worlds" in by_subject(results)["near against far"].note


@pytest.mark.slow
def test_every_study_repeats_and_is_reported(tmp_path, svg_only):
    audits = {"audit": {"replications": 50, "estimators": ["naive", "ips"]}, "metric_audit": {"replications": 5}}
    benchmark = BENCHMARK | {"models": [Constant(noise=1), "random"]}
    scenario = {"worlds": 3, "world": WORLD, "sweep": {"world.users": [9, 20]}, "report": {"settings": 1}}
    results = run(scenario | {"benchmark": benchmark} | audits, out=tmp_path)
    rows = results.audit.query(
        "estimator == 'naive' and loss == 'log' and prediction == 'noisy_truth' and `world.users` == 9"
    )
    pooled = results.audit_pooled.iloc[0]
    assert (pooled.ci_low, pooled.ci_high) == pytest.approx(
        stats.ttest_1samp(rows.exact_bias / rows.ideal, 0).confidence_interval()
    )
    assert results.lowest_rmse.lowest.sum() == 2 * 3 * 4
    assert "in the first of 3 worlds" in (tmp_path / "report.html").read_text("utf-8")


def test_a_world_that_is_not_random_cannot_be_repeated():
    with pytest.raises(InputError, match="worlds: Only a `synthetic` world"):
        run({"worlds": 2, "world": {"kind": "arrays", "theta": np.ones((2, 2)), "gamma": np.ones((2, 2))}})


def test_holm_agrees_with_statsmodels():
    p = np.append(np.random.default_rng(0).random(9) ** 4, np.nan)
    assert holm(p)[:9] == pytest.approx(multipletests(np.nan_to_num(p, nan=1), method="holm")[1][:9])
    assert np.isnan(holm(p)[9])


def test_overtaking_is_named_where_it_happens():
    """The best logit is about −1.1: `grows` is 3, 2, 1 and 0 away from it, and `steady` always 1.4."""
    models = [Constant(label="grows", logit=2.9, slope=-0.05), Constant(label="steady", logit=0.3)]
    benchmark = {"models": models, "metrics": "log_loss", "replications": 3}
    results = run({"world": {"items": 30}, "sweep": {"world.users": [20, 60, 40, 80]}, "benchmark": benchmark})
    assert verdicts(results, "grows against steady") == {"better": "where users = 60 or 80"}
    assert verdicts(results, "steady against grows") == {"better": "where users = 20 or 40"}
