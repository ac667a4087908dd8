"""From scores that we choose, and so whose meaning we know, to the diagnosis table, the advice and its wording."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from benchmarks import diagnosis_calibration
from testbed.core.finished import Run
from testbed.report.answer import answers_to
from testbed.studies.diagnosis.report.evidence import diagnosis_table
from testbed.studies.diagnosis.report.presenter import DiagnosisPresenter
from testbed.studies.diagnosis.result import DiagnosisResult, Recommendation, diagnose
from testbed.studies.diagnosis.scenario import BASELINE, DRAW, IDEAL, METRIC, PRACTICAL, SHARE, scenario_for
from testbed.studies.diagnosis.study import Diagnosis, _skew_p_value

UNCLIPPED, LOW_FLOOR, HIGH_FLOOR = PRACTICAL
LOG = {"clicks": 900, "top_tenth_share": 0.4, "gini": 0.5, "user_clicks_sd": 2.5}
LOG |= {"fitted_clicks": 910, "fitted_top_tenth_share": 0.41, "fitted_user_clicks_sd": 2.6}
WEIGHTS = {"eta": 0.5, "floor": 0, "median_weight": 2, "largest_weight": 7}
WEIGHTS |= {"effective_clicks": 600, "effective_share": 0.67}


def finished(gains, noise=0.001, misfit=(), by_model=None, draws=3, replications=1, seeds=(0,), edit=lambda _: None):
    """A run whose hypotheses, evenly spaced, have these mean gains. Seed 1 reverses their signs."""
    shares = np.linspace(0, 1, len(gains))
    sweep = [{SHARE: share, DRAW: draw, "seed": seed} for seed, share, draw in product(seeds, shares, range(draws))]
    means = dict.fromkeys(PRACTICAL, gains) | {IDEAL: [0.2] * len(gains)} | (by_model or {})
    runs, fits = [], []
    for point, values in enumerate(sweep):
        hypothesis = list(shares).index(values[SHARE])
        fits += [(point, group, -100 - 5 * (values[SHARE] in misfit)) for group in range(4)]
        for replication in range(replications):
            baseline, error = 0.5 + point / 100, np.broadcast_to(noise, len(gains))[hypothesis]
            error = error * (values[DRAW] + replication - (draws + replications - 2) / 2)
            runs.append((point, replication, BASELINE, baseline))
            for model, own in means.items():
                runs.append((point, replication, model, baseline + own[hypothesis] * (-1) ** values["seed"] + error))
    scores = pd.DataFrame(runs, columns=["point", "replication", "model", "value"]).assign(metric=METRIC, slice="all")
    decoys = scores.assign(slice="rare", value=0.0), scores.assign(metric="recall@5", value=0.0)
    tables = {
        "benchmark_runs": pd.concat([scores, *decoys], ignore_index=True),
        "fits": scores[["point", "model"]].assign(status="ok"),
        "log_fit": pd.DataFrame(fits, columns=["point", "group", "log_likelihood"]),
        "log": pd.DataFrame([LOG] * len(sweep)).assign(point=range(len(sweep)), skew_p_value=0.0),
        "log_weights": pd.DataFrame([WEIGHTS]).assign(point=0),
        "log_notes": pd.DataFrame({"note": ["Read."], "point": 0}),
    }
    edit(tables)
    if len(table := diagnose(tables, sweep)):
        tables["diagnosis"] = table.join(pd.DataFrame(sweep), on="point")
    scenario = scenario_for("log", {}) | {"worlds": 1}
    return Run(tables, {"report": {}, "points": [{"values": values, "scenario": scenario} for values in sweep]})


def presenter(run):
    return DiagnosisPresenter(DiagnosisResult(run), run)


def answers(run):
    return answers_to(list(presenter(run).questions()))


def notes(run):
    return " ".join(finding.note for question in presenter(run).questions() for finding in question.findings)


def test_a_verdict_needs_holms_correction_over_the_floors_and_a_gain_worth_having():
    gains = {UNCLIPPED: [0.03], LOW_FLOOR: [0.001], HIGH_FLOOR: [-0.2], IDEAL: [0.03]}
    rows = finished([0], noise=0.01, by_model=gains).tables["diagnosis"]
    plain = [stats.ttest_1samp(gain + 0.01 * np.arange(-1, 2), 0).pvalue for (gain,) in gains.values()]
    assert list(rows.p_holm) == pytest.approx([*multipletests(plain[:3], method="holm")[1], plain[3]])
    assert rows.ci_low[0] > 0
    assert list(rows.verdict) == ["unclear", "unclear", "worse", "better"]
    assert list(rows.effect) == ["no clear effect", "no clear effect", "hurts", "helps"]
    sure = finished([0.004, 0.006], noise=0).tables["diagnosis"].query("model == @UNCLIPPED")
    assert list(sure.verdict) == ["unclear", "better"]


USE, AVOID, DEPENDS = Recommendation


@pytest.mark.parametrize(
    ("gains", "options", "advice", "model", "helps", "hurts"),
    [
        ([0, 0.03, 0.05], {}, USE, UNCLIPPED, (0.5, 1), ()),
        ([-0.003, 0, 0.05], {}, USE, UNCLIPPED, (1,), ()),
        ([-0.0045, 0, 0.05], {}, DEPENDS, UNCLIPPED, (1,), ()),
        ([-0.05, 0.03, 0.05], {"misfit": [0]}, DEPENDS, UNCLIPPED, (0.5, 1), (0,)),
        ([-0.05, 0.05], {"by_model": {HIGH_FLOOR: [0, 0.02]}}, USE, HIGH_FLOOR, (1,), ()),
        ([0.02, 0.02], {"by_model": {LOW_FLOOR: [0.03, 0.03]}}, USE, LOW_FLOOR, (0, 1), ()),
        ([-0.05, -0.02, 0], {}, AVOID, UNCLIPPED, (), (0, 0.5)),
        ([-0.05, 0.05], {"misfit": [1]}, DEPENDS, UNCLIPPED, (1,), (0,)),
        ([-0.05, 0.007], {"noise": 0}, DEPENDS, UNCLIPPED, (1,), (0,)),
        ([-0.05, 0], {"noise": 0.004}, DEPENDS, UNCLIPPED, (), (0,)),
        ([-0.05, -0.02, 0, 0.02, 0.05], {}, DEPENDS, UNCLIPPED, (0.75, 1), (0, 0.25)),
        ([-0.05, -0.05, 0.05], {"by_model": {HIGH_FLOOR: [-0.02, 0, 0]}}, DEPENDS, UNCLIPPED, (1,), (0,)),
    ],
)
def test_advice(gains, options, advice, model, helps, hurts):
    run = finished(gains, **options)
    (found,) = DiagnosisResult(run).conclusions
    assert (found.advice, found.model, found.helps, found.hurts) == (advice, model, helps, hurts)
    assert set(run.tables["diagnosis"].conclusion) == {advice}
    (answer,) = answers(run)
    assert ("better than Naive MF" in answer, "log what was shown" in answer) == (bool(helps), advice == DEPENDS)
    assert notes(run).count("One world for each hypothesis") == 0


@pytest.mark.parametrize("samples", [{"draws": 3}, {"draws": 1, "replications": 3}, {"draws": 2}])
def test_intervals_are_students_with_the_variance_of_neighbours_and_no_padding(samples):
    run = finished([0.01, 0.02, 0.03, 0.04], noise=[0.001, 0.002, 0.004, 0.1], **samples)
    size = max(samples.values())
    rows = run.tables["diagnosis"].query("model == @UNCLIPPED")
    for hypothesis, noises in (0, [0.001, 0.002]), (1, [0.001, 0.002, 0.004]):
        variance = np.mean([np.var(noise * np.arange(size), ddof=1) for noise in noises])
        row, freedom, mean = rows.iloc[hypothesis], len(noises) * (size - 1), 0.01 * (hypothesis + 1)
        of_mean, of_world = (stats.t.interval(0.95, freedom, mean, np.sqrt(variance * (1 / size + n))) for n in (0, 1))
        assert (row.ci_low, row.ci_high, row.range_low, row.range_high) == pytest.approx((*of_mean, *of_world))
    assert ("One world for each hypothesis" in notes(run)) == (samples["draws"] == 1)


def test_the_answer_and_the_table_count_every_hypothesis():
    run = finished([-0.05, 0, 0.04], noise=0, misfit=[0], by_model={HIGH_FLOOR: [-0.01, -0.02, 0.01]})
    (question,) = presenter(run).questions()
    assert {each.verdict: each.where.split()[1] for each in question.findings} == {
        "better": "100%",
        "worse": "0%",
        "unclear": "50%",
    }
    rows = diagnosis_table(DiagnosisResult(run)).rows
    assert [row[:2] for row in rows] == [["0%", "−0.050 hurts"], ["50%", "+0.000"], ["100%", "+0.040 helps"]]
    texts = " ".join(each.text for each in presenter(run).section() if each.type == "text")
    assert "deviation of 2.5. The last world drawn has 910, 41% and 2.6" in texts


@pytest.mark.parametrize(("estimated", "ideal", "inside"), [(0.039, 0.2, True), (0.041, 0.21, False)])
def test_the_calibration_takes_its_ranges_over_every_floor_and_hypothesis(estimated, ideal, inside):
    run = finished([-0.05, 0, 0.04], noise=1e-6, by_model={HIGH_FLOOR: [-0.01, -0.02, 0.01]})
    truth = pd.Series(dict.fromkeys(PRACTICAL, -0.049) | {UNCLIPPED: estimated, IDEAL: ideal})
    found = diagnosis_calibration.judge(run.tables["diagnosis"], truth, share=1)
    assert [found[f"The range holds the truth, {theta} θ"] for theta in ("estimated", "true")] == [inside] * 2


def test_each_value_of_a_second_key_has_its_own_advice():
    run = finished([0.03, 0.05], seeds=(0, 1))
    found = DiagnosisResult(run).conclusions
    assert [(each.point, each.advice) for each in found] == [(0, Recommendation.USE), (6, Recommendation.AVOID)]
    first, second = answers(run)
    assert (first.startswith("On this log at seed = 0"), "Use IPS" in first, "Do not use IPS" in second) == (True,) * 3
    assert diagnosis_table(DiagnosisResult(run)).rows[2][:2] == ["0%, seed = 1", "−0.030 hurts"]


def without(query, *names):
    return lambda tables: tables.update({name: tables[name].query(f"not ({query})") for name in names})


def failing(model):
    def edit(tables):
        tables["fits"].loc[(tables["fits"].model == model) & (tables["fits"].point == 0), "status"] = "failed"
        without(f"model == '{model}' and point == 0", "benchmark_runs")(tables)

    return edit


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"edit": failing(BASELINE)}, "failed"),
        ({"edit": without("point == 1", "log_fit")}, "failed"),
        ({"edit": without(f"model == '{LOW_FLOOR}'", "fits", "benchmark_runs")}, "models labelled"),
        ({"edit": without(f"metric == '{METRIC}'", "benchmark_runs")}, "needs ndcg@10"),
        ({"edit": lambda tables: tables.pop("fits")}, "`benchmark` section"),
        ({"draws": 1}, "no interval"),
    ],
)
def test_a_missing_diagnosis_is_explained(options, reason):
    assert reason in notes(finished([0.03, 0.05], **options))


def test_a_failure_costs_only_what_needed_it():
    first, second = answers(finished([0.03, 0.05], seeds=(0, 1), edit=failing(LOW_FLOOR)))
    assert ("not judged" in first, "Do not use IPS" in second) == (True, True)
    assert "Use IPS" in answers(finished([0.03, 0.05], edit=failing(IDEAL)))[0]


def test_a_log_whose_share_is_not_swept_is_told_so_and_other_runs_hear_nothing():
    points = {"report": {}, "points": [{"values": {}}]}
    tables = {name: table for name, table in finished([0, 0]).tables.items() if name.startswith("log")}
    assert "Sweep that key" in notes(Run(tables, points))
    assert Diagnosis.result(Run({}, {"points": [{"scenario": {"world": {"kind": "synthetic"}}}]})) is None


@pytest.mark.parametrize(
    ("gains", "opening"),
    [([0, 0.03, 0.05], "Use IPS"), ([-0.05, -0.02, 0], "Do not use IPS"), ([-0.05, 0, 0.05], "This log cannot tell")],
)
def test_the_answer_ends_with_the_advice(gains, opening):
    assert opening in answers(finished(gains))[0]


def test_the_test_of_skew_is_pearsons_on_the_users_who_click_each_item():
    counts = np.array([30, 42, 25, 38, 35])
    assert _skew_p_value(counts, 60) == pytest.approx(stats.chi2_contingency([counts, 60 - counts]).pvalue)


@pytest.mark.parametrize(("skew", "least", "most"), [(0, 0.02, 0.08), (1, 0.99, 1)])
def test_the_test_of_skew_allows_for_the_unclicked_items_that_a_sparse_log_lacks(skew, least, most):
    rates = np.arange(20, 1020) ** -float(skew)
    logs = np.random.default_rng(0).binomial(40, 0.012 * rates / rates.mean(), (400, 1000))
    found = [_skew_p_value(counts[counts > 0], 40) < 0.05 for counts in logs]
    assert least <= np.mean(found) <= most
