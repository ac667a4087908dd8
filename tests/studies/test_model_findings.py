"""What the first screen says about models, on worlds and logs whose answer is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import assert_no_missing_figure, by_subject, rating_matrices, run, verdicts
from scipy import stats

from benchmarks.simulated_logs import log_of
from testbed import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.models import Model, NaiveMF
from testbed.models.fitted import Learned
from testbed.models.folds import Fold
from testbed.report.outline import main_tables
from testbed.studies.benchmark.report.tables import score_tables
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.studies.benchmark.without_factors import NEGLIGIBLE
from testbed.worlds import Synthetic

# Item quality is strong and has nothing to do with exposure, so true propensities must help.
STEEP = {"users": 500, "items": 60, "relevance": {"quality": 2}, "exposure": {"power": 0.8}}
QUICK = {"rounds": 3, "trials": 2}
PAIR = [{"kind": "naive_mf"} | QUICK, {"kind": "relmf"} | QUICK]


class Constant(Model):
    logit: float

    def learn(self, observed, seed):
        return Learned(Stored(np.full((1, observed.shape[1]), self.logit)), logits=True)


@pytest.mark.parametrize(("metric", "title", "sign"), [("ndcg@10", "nDCG@10", "+"), ("log_loss", "Log loss", "−")])
def test_true_propensities_win_and_the_finding_says_what_was_given(metric, title, sign):
    results = run({"world": STEEP, "benchmark": {"models": PAIR, "metrics": metric, "replications": 3}})
    found = by_subject(results)["Rel-MF against Naive MF"]
    assert (found.verdict, found.figure[0], found.given) == ("better", sign, "true θ")
    assert f"{'higher' if sign == '+' else 'lower'} is better" in main_tables(results._run)[0].caption
    assert results.answer.startswith(f"By {title}, Rel-MF (given the true chance of exposure) is better than Naive MF")


def test_a_loss_with_wrong_propensities_says_how_wrong_they_were():
    world = STEEP | {"exposure": {"kind": "uniform", "level": 0.3}}
    estimated = {"propensity": {"kind": "popularity", "eta": 2}}
    models = [PAIR[0], PAIR[1] | estimated, {"kind": "ips_popularity"} | estimated, "random"]
    scenario = {"world": world, "benchmark": {"models": models, "metrics": "ndcg@10", "replications": 3}}
    scenario["report"] = {"focus": ["relmf", "ips_popularity"]}
    said, built, errors = by_subject(run(scenario)), Synthetic(**world).build(), []
    for replication in range(3):
        counts = np.maximum(built.observe(Seed(0, ("benchmark", replication))).clicks.sum(axis=0), 1)
        errors.append(np.sqrt(np.mean(np.log((counts / counts.max()) ** 2 / 0.3) ** 2)))
    for subject in "Rel-MF against Naive MF", "IPS popularity against Naive MF":
        assert (said[subject].verdict, said[subject].given) == ("worse", "estimated θ")
        assert f"off by a factor of {np.exp(np.mean(errors)):.2g}." in said[subject].note
    assert "Random against Naive MF" not in said


def test_a_sweep_says_where_each_outcome_holds():
    sweep = {"world.exposure": [{"power": 0.8}, {"power": 0.9}, {"kind": "uniform", "level": 1}]}
    benchmark = {"models": PAIR, "metrics": "ndcg@10", "replications": 3}
    results = run({"world": STEEP, "sweep": sweep, "benchmark": benchmark})
    subject = "Rel-MF against Naive MF"
    assert verdicts(results, subject) == {
        "unclear": "where exposure = uniform, level 1",
        "better": "where exposure = power 0.8 or power 0.9",
    }
    # A row of several settings shows one that was measured, and never a range that looks like an interval.
    gaps = results.differences.query("model == 'relmf' and slice == 'all' and verdict == 'better'")
    least = gaps.loc[gaps.difference.idxmin()]
    (found,) = (each for each in results.findings if (each.subject, each.verdict) == (subject, "better"))
    assert found.figure == f"{least.difference:+.3f} (smallest of 2)"
    assert found.interval == f"{least.ci_low:+.3f} to {least.ci_high:+.3f}"


def test_a_log_is_judged_by_ips_though_the_naive_score_has_the_other_order():
    log = log_of(Synthetic(**STEEP | {"users": 1500}).build(), 0)
    benchmark = {"models": PAIR, "metrics": ["map@10", "ndcg@10"], "replications": 3}
    results = run({"data": {"train": log}, "benchmark": benchmark})
    (found,) = (each.value for each in results.findings if each.subject == "Rel-MF against Naive MF")
    assert (found["metric"], found["gaps"][0]["verdict"]) == ("ips_dcg@10", "better")
    naive = results.differences.query("model == 'relmf' and baseline == 'naive_mf' and metric == 'naive_ndcg@10'")
    assert (naive.ci_high.iloc[0] < 0, naive.verdict.iloc[0]) == (True, "")


def test_the_realised_gain_is_relevance_given_no_click():
    breaches = {"confounding": 3, "click_noise": {"relevant": 0.8, "irrelevant": 0.1}}
    world = {"users": 6, "items": 5}
    plain = Synthetic(**world).build()
    theta, gamma, unclicked = plain.theta(), plain.gamma(), [0, 0]
    for relevant, seen in product((0, 1), repeat=2):
        exposure = theta if relevant else theta / 3
        chance = (gamma if relevant else 1 - gamma) * (exposure if seen else 1 - exposure)
        unclicked[relevant] += chance * (1 - seen * (0.8 if relevant else 0.1))
    benchmark = {"models": "random", "metrics": "dcg@1", "replications": 1, "gain": "realised"}
    results = run({"world": world | breaches, "benchmark": benchmark})
    clicks = Synthetic(**world, **breaches).build().observe(Seed(0, ("benchmark", 0))).clicks.toarray()
    expected = (unclicked[1] / sum(unclicked)).mean(axis=1, where=clicks == 0).mean()
    assert (results.benchmark["mean"][0], results.benchmark.gain[0]) == (pytest.approx(expected), "realised")
    assert "given no click" in next(score_tables(BenchmarkResult(results._run), "all")).caption
    with pytest.raises(InputError, match="the protocol sets the gain, to `realised`"):
        run({"data": {"train": rating_matrices()[0]}, "benchmark": {"gain": "fresh"}})


def test_the_rare_slice_holds_the_less_clicked_items():
    gamma = np.tile([0.9, 0.9, 0.1, 0.1], (200, 1))
    world = {"kind": "arrays", "theta": np.full(gamma.shape, 0.5), "gamma": gamma}
    table = run({"world": world, "benchmark": {"models": "random", "metrics": "dcg@1", "replications": 1}}).benchmark
    assert table.set_index("slice")["mean"]["rare"] == pytest.approx(0.1)


def test_the_oracle_ratio_is_the_models_loss_over_the_oracles_and_the_oracle_never_leads():
    world = {"kind": "arrays", "theta": np.full((30, 20), 0.5), "gamma": np.full((30, 20), 0.2)}
    models = [Constant(label="half", logit=0), Constant(label="worse", logit=2), {"kind": "oracle"} | QUICK]
    scenario = {"world": world, "benchmark": {"models": models, "metrics": "log_loss", "replications": 2}}
    results = run(scenario)
    assert results.benchmark.oracle_ratio[0] == pytest.approx(np.log(2) / stats.entropy([0.2, 0.8]), rel=0.01)
    gap = np.logaddexp(0, 2) - 0.4 - np.log(2)
    assert [(each.subject, each.verdict, each.figure) for each in results.findings] == [
        ("half against worse", "better", f"−{gap:.3f}")
    ]


def test_a_difference_on_real_data_is_paired_by_user():
    train, test = rating_matrices(60, 30)
    first, second = np.random.default_rng(0).random((2, 60, 30)) + test
    models = [{"kind": "scores", "label": n, "path": scores} for n, scores in enumerate((first, second - 0.7 * test))]
    benchmark = {"models": models, "metrics": "dcg@1", "replications": 1, "empty_users": "zero"}
    results = run(
        {"data": {"train": train, "test": test, "keep_repeated": True, "threshold": 4}, "benchmark": benchmark}
    )
    gap = results.differences.query("model == '0' and baseline == '1' and slice == 'all'").iloc[0]
    hits = [test[np.arange(60), np.where(test > 0, each["path"], -1).argmax(axis=1)] >= 4 for each in models]
    paired = stats.ttest_rel(*np.array(hits, float))
    assert (gap.ci_low, gap.ci_high, gap.p_value) == pytest.approx((*paired.confidence_interval(), paired.pvalue))


def test_the_refit_learns_from_the_held_out_cells_too():
    """An item whose only clicks are held out is ranked above one with none only if the refit saw them."""
    observed = Synthetic(users=200, items=20, exposure={"kind": "uniform", "level": 0.3}).build().observe()
    clicks = observed.clicks.toarray()
    validation = Fold.everything(clicks.shape, Seed(0)).split(0.2)[1]
    clicks[:, 0], clicks[:, 1] = validation.contains(np.arange(200), np.zeros(200, int)), 0
    log = type(observed)(type(observed.clicks)(clicks), pd.Index(observed.user_ids), pd.Index(observed.item_ids))
    leads = [np.subtract(*NaiveMF(refit=refit).fit(log).scores().mean(axis=0)[:2]) for refit in (True, False)]
    assert leads[0] > 1 > 0.3 > abs(leads[1])


def test_the_tables_quote_each_slices_own_figures_and_say_who_knew_more():
    untuned = {"kind": "relmf", "tune": False, "l2": 50, "rounds": 1, "label": "untuned"}
    models = ["popularity", "ips_popularity", untuned, {"kind": "oracle"} | QUICK]
    scenario = {
        "world": STEEP | {"users": 150},
        "benchmark": {"models": models, "metrics": "ndcg@10", "replications": 3},
    }
    results = run(scenario)
    for part in "all", "rare":
        rows = results.benchmark[results.benchmark["slice"] == part]
        (table,) = score_tables(BenchmarkResult(results._run), part)
        assert [cells[0] for cells in table.rows] == [
            "Popularity",
            "IPS popularity (true θ)",
            "untuned (true θ)",
            "Oracle (true γ)",
        ]
        assert table.rows[1][1] == "{:.3f} ± {:.3f}".format(rows["mean"].iloc[1], (rows.ci_high - rows["mean"]).iloc[1])


@pytest.mark.slow
@pytest.mark.parametrize("twins", [[], ["popularity", "ips_popularity"]], ids=["alone", "with twins"])
@pytest.mark.parametrize("spread", [0, 3])
def test_a_model_that_personalises_nothing_is_said_to(spread, twins):
    relevance = {"rank": 2, "spread": spread, "quality": 2 - spread / 2}
    world = {"users": 400, "items": 60, "relevance": relevance, "exposure": {"power": 0.8 - spread / 5}}
    benchmark = {"models": [*twins, "naive_mf", "relmf"], "metrics": "ndcg@10", "replications": 2}
    results = run({"world": world, "benchmark": benchmark})
    idle = {each.value["model"]: each.value["twin"] for each in results.findings if each.verdict == "no gain"}
    assert idle == ({} if spread else dict(zip(["naive_mf", "relmf"], twins or [None, None], strict=True)))
    assert (f"less than {NEGLIGIBLE:.0%} better than" in results.answer) == (not spread)


def test_scores_that_mask_their_clicks_are_still_found_to_personalise_nothing():
    class Masking(Model):
        def learn(self, observed, seed):
            clicks = observed.clicks.toarray()
            return np.where(clicks > 0, -1e9, (clicks / observed.theta).sum(axis=0))

    benchmark = {"models": [Masking(label="mine")], "metrics": "ndcg@10", "replications": 1}
    row = run({"world": {"users": 300, "items": 40}, "benchmark": benchmark}).benchmark.iloc[0]
    assert row.without_factors == pytest.approx(row["mean"], rel=0.02)


def test_the_answer_says_when_only_a_yardstick_has_the_leading_metric():
    benchmark = {"models": ["popularity", "oracle"], "metrics": ["log_loss", "ndcg@5"], "replications": 1}
    assert "Only models that saw the truth" in run({"world": {"users": 20, "items": 10}, "benchmark": benchmark}).answer


def test_a_ceiling_that_caps_no_model_says_so():
    benchmark = {"models": ["popularity", {"kind": "ceiling", "impressions": True, "steps": 20}], "replications": 1}
    findings = run({"world": {"users": 20, "items": 10}, "benchmark": benchmark}).findings
    assert any("caps none" in finding.text for finding in findings)


class Broken(Model):
    def learn(self, observed, seed):
        raise ValueError("Broken.")


@pytest.mark.parametrize("role", ["focus", "baseline"])
@pytest.mark.parametrize("others", [[], ["popularity", "random"]])
def test_a_named_model_that_failed_is_in_the_answer(role, others):
    benchmark = {"models": [Broken(label="mine"), *others], "replications": 2}
    with pytest.warns(UserWarning, match="Broken"):
        results = run({"world": {"users": 20, "items": 10}, "benchmark": benchmark, "report": {role: "mine"}})
    assert "mine is not judged" in results.answer
    assert (by_subject(results)["mine"].verdict, "2 of its 2 fits failed" in results.answer) == ("failed", True)


def test_the_check_for_missing_figures_sees_a_nan():
    results = run({"world": {"users": 20, "items": 10}, "benchmark": {"models": ["popularity", "random"]}})
    assert_no_missing_figure(results)
    tables = results._run.tables | {"differences": results._run.tables["differences"].assign(difference=np.nan)}
    with pytest.raises(AssertionError, match="–"):
        assert_no_missing_figure(type(results)(replace(results._run, tables=tables)))
