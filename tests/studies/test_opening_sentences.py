"""The sentences that open a report: on tables written by hand, and on worlds whose answer is known."""

import pytest
from helpers import run
from test_audit_findings import SIMULATED, biased, finished, undecided
from test_model_findings import STEEP

from testbed import InputError
from testbed.core.given import Given
from testbed.report.overview import answer, findings
from testbed.runs.results import Results
from testbed.studies.benchmark.report.tables import score_tables
from testbed.studies.benchmark.result import BenchmarkResult

TRUE_THETA = {"given": Given.TRUE_THETA}


def named(label, row=()):
    return {"estimator": label} | dict(row)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([TRUE_THETA], "clicks, IPS (given the true chance of exposure) is unbiased."),
        ([TRUE_THETA | biased(0.3)], "clicks, IPS is biased."),
        ([biased(-0.3), {"loss": "squared"}], "IPS is biased."),
        ([undecided(0.3) | {"max_weight_error": 0.5}], "IPS is without a firm verdict."),
        ([undecided(0)], "IPS is unbiased in theory but unconfirmed."),
        ([{"max_weight_error": 0.5}], "IPS is within the margin only for these predictions."),
        ([SIMULATED], "IPS is unbiased in the cases tried."),
        ([named("a", biased(-0.5)), {}], "IPS is unbiased; a is biased."),
        ([biased(0.1), named("a", biased(0.2))], "clicks, IPS and a are biased."),
        ([TRUE_THETA, named("a")], "IPS (given the true chance of exposure) and a are unbiased."),
        ([{}, named("a, b", biased(0.1)), named("c", biased(0.2))], "; “a, b” and c are biased"),
        ([{}, named("a", {"exact_rmse": 0.1})], "as bias, a is the most accurate."),
        ([{}, biased(0.1) | {"point": 1}], "IPS is unbiased where k = 0, and biased where k = 1."),
        ([named(f"e{index}", biased(0.1)) for index in range(9)], "e0, e1, e2, e3, e4 and 4 others are biased."),
    ],
)
def test_the_answer_of_an_audit(rows, words):
    assert words in answer(finished(*rows))


def test_the_focus_is_set_against_the_baseline():
    audit = finished({}, named("mine", biased(0.05) | {"exact_rmse": 0.1}), named("naive", {"exact_rmse": 0.8}))
    audit.manifest["report"] = {"focus": ["Mine"]}
    assert "clicks, mine is biased. Counting noise as well as bias, mine is better than IPS." in answer(audit)
    assert (findings(audit)[0].subject, findings(audit)[-1].figure) == ("mine", "0.25")
    for baseline, rmse, verdict in ("naive", 0.8, "better"), ("naive", 0.1, "unclear"), ("naive", 0.05, "worse"):
        audit = finished({}, named("mine", {"exact_rmse": 0.1}), named(baseline, {"exact_rmse": rmse}))
        audit.manifest["report"] = {"focus": ["mine"], "baseline": [baseline]}
        found = findings(audit)[-1]
        assert (found.rival, found.verdict, float(found.figure)) == ("Naive", verdict, pytest.approx(0.1 / rmse, 0.05))


def test_simulated_errors_within_their_noise_have_no_winner():
    audit = finished(SIMULATED | {"rmse": 0.62}, named("mine", SIMULATED))
    audit.manifest["report"] = {"focus": ["mine"]}
    assert (findings(audit)[-1].verdict, findings(audit)[-1].figure) == ("unclear", "0.97 (simulated)")


@pytest.fixture(scope="module")
def steep():
    """True propensities must help at the second setting, and can change nothing at the first."""
    models = ["popularity", "ips_popularity", "random"]
    scenario = {"world": STEEP, "benchmark": {"models": models, "metrics": ["ndcg@10", "gini@10"]}}
    return run(scenario | {"sweep": {"world.exposure.power": [0, 0.8]}})._run


def about(finished, **report):
    return Results(type(finished)(finished.tables, finished.manifest | {"report": report}, finished.large))


@pytest.mark.parametrize(
    ("focus", "baseline", "words"),
    [
        ("ips_popularity", "popularity", "better than Popularity where exposure skew = 0.8, and not clearly different"),
        ("popularity", "ips_popularity", "Popularity is worse than IPS popularity where exposure skew = 0.8, and not"),
        ("random", "popularity", "By nDCG@10, Random is worse than Popularity."),
    ],
)
def test_the_answer_of_a_benchmark_is_about_the_focus(steep, focus, baseline, words):
    results = about(steep, focus=[focus], baseline=[baseline])
    assert words in results.answer
    assert (results.findings[0].value["model"], results.findings[0].value["baseline"]) == (focus, baseline)


def test_bold_and_marks_follow_the_direction_of_each_metric(steep):
    (table,) = score_tables(BenchmarkResult(about(steep, baseline=["popularity"])._run), "all")
    # Random lists spread most evenly, and a low Gini is the better one.
    assert table.bold == {(1, 1), (2, 2)}
    assert [table.marks.get(cell) for cell in [(0, 1), (1, 1), (2, 1), (2, 2)]] == [None, "△", "▽", "△"]


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"focus": "relfm"}, "report.focus: No study compares .* Did you mean 'relmf'"),
        ({"focus": "Rel-MF", "baseline": "relmf"}, "also the `focus`"),
        ({"figure_width": 85}, "as in 3.3, 8.5cm or 241pt"),
    ],
)
def test_a_wrong_report_section_is_refused(report, message):
    with pytest.raises(InputError, match=message):
        run({"benchmark": {}, "report": report})
