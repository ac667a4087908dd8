"""What the first screen says of an audit: on tables written by hand, and on worlds whose answer is known."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_no_missing_figure, run

from testbed.core.finished import Run
from testbed.core.given import Given
from testbed.estimators import Estimator
from testbed.report.overview import findings, headline_tables
from testbed.studies.audit.losses.result import lowest_rmse

NAN = np.nan
# With a true value of 2, every figure is twice its share.
ROW = {
    **{"point": 0, "prediction": "p", "loss": "log", "estimator": "ips", "given": 0, "expected": ""},
    **{"ideal": 2.0, "exact_bias": 0.0, "exact_variance": 0.01, "exact_rmse": 0.4, "max_weight_error": 1e-15},
    **{"mc_bias": 0.002, "mc_variance": 0.04, "rmse": 0.6, "rmse_se": 0.01, "bias_low": -0.004, "bias_high": 0.008},
    **{"mc_mean": 2.002, "mc_se": 0.002, "mc_variance_se": 0.001, "replications": 2500, "margin": 0.01},
    **{"verdict": "unbiased", "test": "z", "replications_needed": NAN},
}
SIMULATED = {"exact_bias": NAN, "exact_variance": NAN, "exact_rmse": NAN, "max_weight_error": NAN, "test": "t"}


def biased(bias):
    return {"verdict": "biased", "exact_bias": 2 * bias, "max_weight_error": 0.5}


def undecided(bias, needed=12_345):
    return {"verdict": "inconclusive", "exact_bias": 2 * bias, "replications_needed": needed}


def finished(*rows, asked=(), **tables):
    audit = pd.DataFrame([ROW | row for row in rows])
    if "metric" in audit:
        audit = audit if "true_metric" in audit else audit.assign(true_metric=NAN)
        tables["metric_audit"] = audit.drop(columns=["prediction", "loss"]).assign(max_weight_error=NAN)
    else:
        tables |= {"audit": audit, "lowest_rmse": lowest_rmse(audit)}
    scenario = {"audit": {"estimators": [{"kind": kind} for kind in asked], "expect": {}}, "worlds": 1}
    return Run(tables, {"report": {}, "points": [{"values": {}, "scenario": scenario}] * (audit.point.max() + 1)})


def said(finished):
    return {finding.subject: finding.text for finding in findings(finished)}


CASES = {
    "unbiased": ([{}], "unbiased within ±0.4%.", "unbiased", "unbiased"),
    "privileged": (
        [{"given": Given.TRUE_THETA}, {"given": Given.TRUE_THETA, "bias_low": -0.01}],
        "unbiased within ±0.5%, given true θ.",
        *("unbiased", "unbiased"),
    ),
    "nothing to lose": ([{"ideal": 0.0}], "unbiased.", "unbiased", "unbiased"),
    "over": ([biased(0.1), biased(0.3)], "overstates the loss by 10% to 30%.", "biased", "biased"),
    "under": ([biased(-0.1), {}], "understates the loss by 10% in 1 of 2 cases.", "biased", "biased in 1 of 2"),
    "both ways": ([biased(-0.1), biased(0.3)], "misses the loss by −10% to +30%.", "biased", "biased"),
    "true value 0": (
        [biased(0.1) | {"ideal": 0.0}, biased(0.3), biased(0.3)],
        "misses the loss by +30%. The true value is 0 in 1 such case.",
        *("biased", "biased"),
    ),
    "false alarm": (
        [{"verdict": "biased", "exact_bias": 1e-15, "replications_needed": 5000}, {}],
        "inconclusive in 1 of 2 cases, where its exact bias is 0%; about 5,000 replications would decide.",
        *("inconclusive", "inconclusive in 1 of 2"),
    ),
    "simulated": (
        [biased(0.1), SIMULATED | {"verdict": "biased", "mc_bias": 0.5}],
        "overstates the loss by 10% or 25% (simulated).",
        *("biased", "biased"),
    ),
    "larger where inconclusive": (
        [biased(-0.023), undecided(-0.36, 5000), undecided(-0.42)],
        "understates the loss by 2.3% in 1 of 3 cases. It is inconclusive in 2 of 3 cases, where its exact "
        "bias is −42% to −36%; about 12,000 replications would decide.",
        *("biased", "biased in 1 of 3, inconclusive in 2 of 3"),
    ),
    "at the limit": (
        [undecided(0, 10**6), undecided(0) | SIMULATED, {}],
        "inconclusive in 2 of 3 cases, where its exact bias is 0% (known in 1); about 1,000,000 replications "
        "would decide.",
        *("inconclusive", "inconclusive in 2 of 3"),
    ),
    "past the limit": (
        [undecided(0, 10**6 + 1) | SIMULATED],
        "inconclusive; even the limit of 1,000,000 replications may not decide.",
        *("inconclusive", "inconclusive"),
    ),
    "wrong weights": (
        [{"max_weight_error": 0.25, "exact_bias": -0.002}, {"max_weight_error": 0.25, "exact_bias": -0.002}],
        "no bias shows on these predictions within ±0.4%, but it is not unbiased. Its exact bias is −0.1%, which "
        "passes as within the margin. Its expected weights are off by up to 0.25.",
        *("inconclusive", "biased for other predictions"),
    ),
    "unchecked weights": (
        [SIMULATED, SIMULATED | {"ideal": np.log(2), "bias_high": 0, "bias_low": 0}, {}],
        "no bias shows on these predictions within ±0.4%; others may differ.",
        *("unbiased", "unbiased here"),
    ),
    "nearly one half": (
        [SIMULATED | {"ideal": 0.8}],
        "no bias shows on these predictions within ±1%; others may differ.",
        *("unbiased", "unbiased here"),
    ),
    "signs of exact biases": (
        [undecided(0.3), {"exact_bias": 0.002}],
        "inconclusive in 1 of 2 cases, where its exact bias is +30%; about 12,000 replications would decide. "
        "Its exact bias is +0.1% in 1 of 2 cases, which passes as within the margin.",
        *("inconclusive", "inconclusive in 1 of 2"),
    ),
    "one half": (
        [SIMULATED | {"ideal": np.log(2)}, SIMULATED | {"ideal": 0.25, "loss": "squared"}],
        "no bias shows, but a prediction of 0.5 everywhere hides wrong weights. Audit another prediction.",
        *("inconclusive", "untested"),
    ),
    "one half, right weights": ([{"ideal": 0.25, "loss": "squared"}], "unbiased within ±3.2%.", "unbiased", "unbiased"),
}


@pytest.mark.parametrize(("rows", "text", "tone", "verdict"), CASES.values(), ids=CASES)
def test_the_finding_and_the_table_say_what_the_rows_hold(rows, text, tone, verdict):
    audit = finished(*({"prediction": str(index)} | row for index, row in enumerate(rows)))
    assert [(each.subject, each.text, each.tone) for each in findings(audit)] == [("IPS", text, tone)]
    (table,) = headline_tables(audit)
    assert table.rows[0][1] == verdict
    assert ("“Here”" in table.caption) == ("here" in verdict)


def test_exact_and_simulated_figures_are_marked_apart():
    rows = [{}, SIMULATED | {"estimator": "a"}, {"estimator": "b"}, SIMULATED | {"estimator": "b", "prediction": "q"}]
    (table,) = headline_tables(finished(*rows, SIMULATED | {"estimator": "c", "test": "none"}))
    assert [row[3:] for row in table.rows] == [
        ["0%", "5%", "20%"],
        ["+0.1% (sim.)", "10% (sim.)", "30% (sim.)"],
        ["0% or +0.1% (sim.)", "5% or 10% (sim.)", "20% or 30% (sim.)"],
        ["–", "–", "–"],
    ]
    assert table.caption.startswith(
        "Verdicts over 1 to 2 cases each (2 predictions). Figures are shares of the ideal loss"
    )
    assert "heaviest weights are left out" in table.caption
    assert "heaviest" not in headline_tables(finished(*rows))[0].caption


def test_an_exact_mean_does_not_make_the_spread_exact_and_the_table_says_what_was_given():
    slates = {"exact_variance": NAN, "exact_rmse": NAN, "given": Given.TRUE_THETA}
    (table,) = headline_tables(finished(slates, {"estimator": "naive"}))
    assert [row[2:5] for row in table.rows] == [["true θ", "0%", "10% (sim.)"], ["clicks only", "0%", "5%"]]


def test_a_metrics_finding_names_its_rankers_and_any_other_target():
    def rows(estimator, metric, **figures):
        names = {"estimator": estimator, "metric": metric}
        return [names | {"ranker": "a", "true_metric": 1.5} | figures, names | {"ranker": "b", "true_metric": 1.0}]

    audit = finished(
        *rows("ips", "dcg@5"),
        *rows("ips", "recall@5", ideal=4.0),
        *rows("snips", "dcg@5", **biased(0.1)),
        *rows("snips", "recall@5", **biased(0.1)),
    )
    assert said(audit) == {
        "IPS DCG@5": "no bias shows for ranking by a and b within ±0.4%; others may differ.",
        "IPS Recall@5": "no bias shows for ranking by a and b within ±0.4%; others may differ. "
        "Its target is recall pooled over users (2 to 4), not Recall@5 (1 to 1.5).",
        "Self-normalised IPS DCG@5": "overstates its target by 10% in 1 of 2 cases. "
        "Its target is DCG as a share of each user's total relevance (2), not DCG@5 (1 to 1.5).",
        "Self-normalised IPS Recall@5": "overstates the metric by 10% in 1 of 2 cases.",
    }
    (table,) = headline_tables(audit)
    assert [row[0] for row in table.rows][:2] == ["IPS DCG@5", "IPS Recall@5 (pooled over users)"]
    stored = finished({"estimator": "ips", "metric": "recall@5", "ranker": "a"})
    assert said(stored)["IPS Recall@5"].endswith("pooled over users (2), not Recall@5.")


def test_the_lowest_rmse_counts_only_contests_and_names_who_was_helped_or_left_out():
    rmses = {"p": (0.1, 0.2), "q": (0.3, 0.2), "r": (0.3, 0.2), "s": (0.2, 0.2)}
    rows = [
        {"prediction": prediction, "estimator": label, "exact_rmse": rmse, "given": given}
        for prediction, pair in rmses.items()
        for label, given, rmse in zip(
            ("expomf", "ips"), (Given.TRUE_THETA | Given.TRUE_GAMMA, Given.TRUE_THETA), pair, strict=True
        )
    ]
    alone = {"estimator": "upl", "loss": "pairwise", "given": Given.TRUE_GAMMA}
    assert said(finished(*rows, alone, SIMULATED | {"estimator": "rare", "test": "none"}))["Lowest RMSE"] == (
        "IPS in 2, ExpoMF ≈ IPS in 1 and unknown in 1 of 4 cases. Given γ or a distortion of it: ExpoMF. "
        "Without an RMSE where the heaviest weights were too rare to simulate: rare."
    )
    assert said(finished(*rows[2:4]))["Lowest RMSE"] == "IPS."
    assert said(finished(*rows[2:6]))["Lowest RMSE"] == "IPS in 2 of 2 cases."
    assert "Lowest RMSE" not in said(finished(rows[0], alone))


def test_a_range_says_how_many_cases_it_lacks():
    (table,) = headline_tables(finished(SIMULATED, SIMULATED | {"prediction": "q", "test": "none"}))
    assert table.rows[0][5] == "30% (sim.) in 1 of 2"


def test_findings_say_where_an_estimator_failed():
    audit = finished({}, {"estimator": "wmf", "exact_rmse": 1}, {"point": 1}, asked=["ips", "wmf"])
    assert said(audit) == {
        "IPS": "unbiased within ±0.4%.",
        "WMF": "unbiased within ±0.4%. This leaves out 1 sweep point where it failed.",
        "Lowest RMSE": "IPS. Left out where it failed: WMF.",
    }


def test_only_never_and_always_round_to_0_and_100_percent():
    shares = {"estimator": list("abcdef"), "picks_best": [0, 0.004, 0.01, 0.99, 0.996, 1]}
    choices = pd.DataFrame(shares).assign(point=0, metric="dcg@5", best_ranker="r")
    assert said(finished({"metric": "dcg@5", "ranker": "r"}, ranker_choice=choices))["Choosing by DCG@5"] == (
        "the truly best ranker, r, is picked by a in 0%, b in under 1%, c in 1%, d in 99%, e in over 99% and "
        "f in 100% of draws."
    )


@pytest.mark.slow
class TestKnownWorlds:
    @pytest.fixture
    def world(self, here):
        def written(theta, gamma):
            np.save("theta.npy", np.broadcast_to(theta, np.shape(gamma)))
            np.save("gamma.npy", gamma)
            return {"kind": "arrays", "theta": "theta.npy", "gamma": "gamma.npy"}

        return written

    @pytest.mark.parametrize(
        ("value", "text"), [(0.2, "understates the loss by 47%."), (0.8, "overstates the loss by 750%.")]
    )
    def test_the_naive_loss_errs_towards_irrelevance(self, world, value, text):
        """With γ = 1 and θ = 1/2 it expects ((1 − r)² + r²)/2 = 0.34, where the ideal is 0.64 or 0.04."""
        audit = {"estimators": "naive", "losses": "squared", "predictions": {"kind": "constant", "value": value}}
        assert said(run({"world": world(0.5, np.ones((9, 9))), "audit": audit})._run)["Naive"] == text

    def test_draws_that_miss_the_heaviest_weight_give_no_figure_that_it_would_change(self, world):
        """One click in a million has the weight 10⁶, so IPS has the variance 0.25·(10⁶ − 1)·Δ², with Δ = 0.6."""
        audit = {"estimators": ["naive", "ips", "nonnegative_ips"], "losses": "squared", "replications": 100}
        audit["predictions"] = {"kind": "constant", "value": 0.2}
        results = run({"world": world([1, 1e-6], np.ones((1, 2))), "audit": audit})
        rows = results.audit.set_index("estimator")
        assert rows.mc_se["ips"] == pytest.approx(np.sqrt(0.25 * (1e6 - 1) * 0.36 / 100))
        assert rows.loc["ips", ["mc_variance", "rmse"]].isna().all()
        assert rows.loc["nonnegative_ips", ["mc_mean", "mc_bias", "mc_se", "mc_variance", "rmse"]].isna().all()
        assert not results.lowest_rmse[["lowest", "level_with_lowest"]].any(axis=None)
        assert "smallest" not in results.answer

    def test_more_replications_bring_the_withheld_figures_back(self, world):
        audit = {"estimators": ["naive", "nonnegative_ips"], "losses": "squared", "predictions": "popularity"}
        scenario = {"world": world([1, 0.01], np.full((20, 2), 0.5)), "audit": audit | {"replications": 20}}
        scenario["audit"]["margin"] = 0.5
        few = run(scenario).audit.iloc[1]
        many = run(scenario, overrides={"audit.replications": int(few.replications_needed)})
        assert (np.isnan(few.rmse), many.audit.rmse.notna().all(), many.lowest_rmse.lowest.sum()) == (True, True, 1)

    @pytest.mark.parametrize("estimators", [["nonnegative_ips"], ["naive", "ips", "nonnegative_ips"]])
    def test_the_report_is_drawn_with_figures_withheld(self, here, svg_only, estimators):
        world = {"users": 20, "items": 30, "exposure": {"kind": "log_uniform", "floor": 1e-7}}
        audit = {"estimators": estimators, "losses": "log", "predictions": "popularity", "replications": 100}
        sweep = {"world.users": [20, 21], "world.exposure.floor": [0.5, 1e-7]}
        results = run({"world": world, "audit": audit, "sweep": sweep, "report": {"settings": 1}}, out="out")
        assert_no_missing_figure(results)
        assert ("running_mean" in results.figure_names) == ("naive" in estimators)

    def test_a_test_that_errs_by_chance_gives_no_verdict(self, world):
        """At this level, two in five tests of IPS reject its zero bias."""
        audit = {"estimators": "ips", "losses": "log", "predictions": "random", "alpha": 0.4, "replications": 200}
        scenario = {"world": world(0.5, np.full((9, 9), 0.5)), "audit": audit}
        rows = pd.concat(run(scenario | {"seed": seed}).audit for seed in range(10))
        assert set(rows.verdict[rows.p_holm < 0.4]) == {"inconclusive"}

    def test_ips_recall_aims_at_pooled_recall(self, world):
        """One user's only relevant item is found, and one of the other's three: 2/4 pooled, (1 + 1/3)/2 by user."""
        audit = {"estimators": "ips", "metrics": "recall@1", "rankers": "popularity", "replications": 5}
        results = run({"world": world(1.0, [[1.0, 0, 0], [1, 1, 1]]), "metric_audit": audit})
        assert said(results._run)["IPS Recall@1"].endswith("pooled over users (0.5), not Recall@1 (0.667).")

    def test_a_plugin_that_is_exact_only_at_one_half_is_not_called_unbiased(self):
        class TakesClicks(Estimator):
            def estimate(self, clicks, cells, losses):
                return np.mean(np.where(clicks, *losses))

        audit = {"estimators": TakesClicks(label="mine"), "predictions": "constant", "replications": 200}
        results = run({"world": {"users": 20, "items": 10}, "audit": audit})
        assert findings(results._run)[0].tone == "inconclusive"
        assert headline_tables(results._run)[0].rows[0][1] == "untested"
