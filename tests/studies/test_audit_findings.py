"""What the first screen says of an audit: on tables written by hand, and on worlds whose answer is known."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_no_missing_figure, by_subject, run

from testbed.core.finished import Run
from testbed.core.given import Given
from testbed.estimators import Estimator
from testbed.report.overview import findings
from testbed.studies.audit.losses.result import lowest_rmse

NAN = np.nan
# With a true value of 2, every figure is twice its share.
ROW = {
    **{"point": 0, "prediction": "p", "loss": "log", "estimator": "ips", "given": 0, "expected": ""},
    **{"ideal": 2.0, "exact_bias": 0.0, "exact_variance": 0.01, "exact_rmse": 0.4, "max_weight_error": 1e-15},
    **{"mc_bias": 0.002, "mc_variance": 0.04, "rmse": 0.6, "rmse_se": 0.01, "bias_low": -0.004, "bias_high": 0.008},
    **{"mc_mean": 2.002, "mc_se": 0.002, "mc_variance_se": 0.001, "replications": 2500, "margin": 0.01},
    "alpha": 0.001,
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
    points = [{"values": {"k": point}, "scenario": scenario} for point in range(audit.point.max() + 1)]
    return Run({name: rows.assign(k=rows.point) for name, rows in tables.items()}, {"report": {}, "points": points})


def said(finished):
    return {finding.subject: finding for finding in reversed(findings(finished))}


def rows_of(finished, *verdicts):
    return [
        (each.subject, each.verdict, each.where, each.figure) for each in findings(finished) if each.verdict in verdicts
    ]


WRONG_WEIGHTS = {"max_weight_error": 0.25, "exact_bias": -0.002}
# The cases of one estimator, and its verdict, its worst bias and words of its note.
CASES = {
    "unbiased": ([{}], "unbiased", "0%", ""),
    "nothing to lose": ([{"ideal": 0.0}], "unbiased", "", "true value is 0"),
    "over": ([biased(0.1), biased(0.3)], "biased", "+30%", ""),
    "under": ([biased(-0.1), {}], "biased", "−10%", "in 1 of these 2 cases"),
    "both ways": ([biased(-0.4), biased(0.3)], "biased", "−40%", ""),
    "true value 0": ([biased(0.1) | {"ideal": 0.0}, biased(0.3)], "biased", "+30%", "true value is 0"),
    "false alarm": (
        [{"verdict": "biased", "exact_bias": 1e-15, "replications_needed": 5000}, {}],
        *("unconfirmed", "0%", "About 5,000 replications"),
    ),
    "simulated": ([biased(0.1), SIMULATED | {"verdict": "biased", "mc_bias": 0.5}], "biased", "+25% (simulated)", ""),
    "larger where inconclusive": (
        [biased(-0.023), undecided(-0.36, 5000), undecided(-0.42)],
        *("biased", "−42%", "in 1 of these 3 cases. About 12,000 replications"),
    ),
    "at the limit": (
        [undecided(0, 10**6), undecided(0) | SIMULATED],
        "inconclusive",
        "+0.1% (simulated)",
        "About 1,000,000",
    ),
    "past the limit": ([undecided(0, 10**6 + 1) | SIMULATED], "inconclusive", "+0.1% (simulated)", "may not decide"),
    "wrong weights": ([WRONG_WEIGHTS], "biased for other predictions", "−0.1%", "off by up to 0.25"),
    "unchecked weights": ([SIMULATED, {}], "unbiased here", "+0.1% (simulated)", "may differ"),
    "nearly one half": ([SIMULATED | {"ideal": 0.8}], "unbiased here", "+0.25% (simulated)", "may differ"),
    "one half": (
        [SIMULATED | {"ideal": 0.25, "loss": "squared"}],
        "untested",
        "+0.8% (simulated)",
        "another prediction",
    ),
    "one half, right weights": ([{"ideal": 0.25, "loss": "squared"}], "unbiased", "0%", ""),
    "too rare in one case": (
        [SIMULATED | {"verdict": "biased", "mc_bias": 0.5}, SIMULATED | {"test": "none", "verdict": "inconclusive"}],
        *("biased", "", "heaviest weights"),
    ),
    "too rare": ([SIMULATED | {"test": "none", "verdict": "inconclusive"}], "inconclusive", "", "heaviest weights"),
}


@pytest.mark.parametrize(("rows", "verdict", "figure", "note"), CASES.values(), ids=CASES)
def test_a_finding_has_the_verdict_and_the_worst_bias_of_its_cases(rows, verdict, figure, note):
    (found,) = findings(finished(*({"prediction": str(index)} | row for index, row in enumerate(rows))))
    assert (found.subject, found.verdict, found.figure) == ("IPS", verdict, figure)
    assert note in found.note if note else not found.note


def test_the_interval_is_that_of_the_case_shown_and_the_row_says_what_was_given():
    wide = {"prediction": "q", "bias_low": -0.01}
    (found,) = findings(finished({"given": Given.TRUE_THETA}, {"given": Given.TRUE_THETA} | wide))
    assert (found.interval, found.given) == ("−0.5% to +0.4%", "true θ")
    narrow = {"exact_bias": -1.8797, "bias_low": -1.8799, "bias_high": -1.8793}
    (found,) = findings(finished(biased(-0.1) | {"prediction": "q"}, biased(0) | narrow))
    assert (found.figure, found.interval) == ("−93.98%", "−93.99% to −93.97%")


def test_a_metrics_finding_names_any_other_target():
    pairs = [(estimator, metric) for estimator in ("ips", "snips") for metric in ("dcg@5", "recall@5")]
    audit = finished(
        *({"estimator": each, "metric": metric, "ranker": "a", "true_metric": 1.5} for each, metric in pairs)
    )
    assert {subject: "(2), not the plain metric (1.5)" in each.note for subject, each in said(audit).items()} == {
        "IPS DCG@5": False,
        "IPS Recall@5 (pooled over users)": True,
        "Self-normalised IPS DCG@5 (as a share)": True,
        "Self-normalised IPS Recall@5": False,
    }


def test_the_least_error_counts_only_contests_and_names_who_was_helped_or_tied():
    rmses = {"p": (0.1, 0.2), "q": (0.3, 0.2), "r": (0.3, 0.2), "s": (0.2, 0.2), "t": (0.1, 0.4)}
    rows = [
        {"prediction": prediction, "estimator": label, "exact_rmse": rmse, "given": given}
        for prediction, pair in rmses.items()
        for label, given, rmse in zip(("expomf", "ips"), (Given.TRUE_GAMMA, Given.NOTHING), pair, strict=True)
    ]
    alone = {"estimator": "upl", "loss": "pairwise"}
    audit = finished(*rows, alone, SIMULATED | {"estimator": "rare", "test": "none"})
    assert rows_of(audit, "most accurate", "withheld") == [
        ("IPS", "most accurate", "in 3 of 5 cases", "10%"),
        ("accuracy", "withheld", "in 1 of 5 cases", ""),
        ("ExpoMF", "most accurate", "in 1 of 5 cases", "5%"),
    ]
    ips, expomf = (each for each in findings(audit) if each.verdict == "most accurate")
    assert (ips.value["tied"], expomf.given) == (["expomf"], "true γ")
    assert rows_of(finished(*rows[6:8]), "most accurate", "joint most accurate")[0][1] == "joint most accurate"
    assert rows_of(finished(rows[0], alone), "most accurate", "joint most accurate") == []


def test_findings_say_where_an_estimator_failed():
    audit = finished({}, {"estimator": "wmf", "exact_rmse": 1}, {"point": 1}, asked=["ips", "wmf"])
    assert [row[:3] for row in rows_of(audit, "unbiased", "failed")] == [
        ("IPS", "unbiased", ""),
        ("WMF", "unbiased", "where k = 0"),
        ("WMF", "failed", "where k = 1"),
    ]


def test_only_never_and_always_round_to_0_and_100_percent():
    shares = {"estimator": list("abcdef"), "picks_best": [0, 0.004, 0.01, 0.99, 0.996, 1]}
    choices = pd.DataFrame(shares).assign(point=0, metric="dcg@5", best_ranker="r", picks_best_se=0)
    found = findings(finished({"metric": "dcg@5", "ranker": "r"}, ranker_choice=choices))[1:]
    assert [each.figure.removesuffix(" ± 0%") for each in found] == ["0%", "under 1%", "1%", "99%", "over 99%", "100%"]


@pytest.mark.slow
class TestKnownWorlds:
    @pytest.fixture
    def world(self, here):
        def written(theta, gamma):
            np.save("theta.npy", np.broadcast_to(theta, np.shape(gamma)))
            np.save("gamma.npy", gamma)
            return {"kind": "arrays", "theta": "theta.npy", "gamma": "gamma.npy"}

        return written

    @pytest.mark.parametrize(("value", "bias"), [(0.2, 0.34 / 0.64 - 1), (0.8, 0.34 / 0.04 - 1)])
    def test_the_naive_loss_errs_towards_irrelevance(self, world, value, bias):
        """With γ = 1 and θ = 1/2 it expects ((1 − r)² + r²)/2 = 0.34, where the ideal is 0.64 or 0.04."""
        audit = {"estimators": "naive", "losses": "squared", "predictions": {"kind": "constant", "value": value}}
        found = by_subject(run({"world": world(0.5, np.ones((9, 9))), "audit": audit}))["Naive"]
        assert found.verdict == "biased"
        assert float(found.figure.replace("−", "-").removesuffix("%")) == pytest.approx(100 * bias, abs=0.5)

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
        assert "most accurate" not in results.answer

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
        assert (here / "out/figures/distributions.svg").exists()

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
        assert results.findings[0].note.endswith("pooled over users (0.5), not the plain metric (0.667).")

    def test_a_plugin_that_is_exact_only_at_one_half_is_not_called_unbiased(self):
        class TakesClicks(Estimator):
            def estimate(self, clicks, cells, losses):
                return np.mean(np.where(clicks, *losses))

        audit = {"estimators": TakesClicks(label="mine"), "predictions": "constant", "replications": 200}
        results = run({"world": {"users": 20, "items": 10}, "audit": audit})
        assert results.findings[0].verdict == "untested"
