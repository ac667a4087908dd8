"""The sentences that open a report: on tables written by hand, and on worlds whose answer is known."""

import pytest
from helpers import run
from test_audit_findings import SIMULATED, biased, finished, undecided
from test_model_findings import STEEP

from testbed import InputError
from testbed.core.given import Given
from testbed.report.overview import answer, findings, headline_tables
from testbed.runs.results import Results

TRUE_THETA = {"given": Given.TRUE_THETA}


def named(label, row=()):
    return {"estimator": label} | dict(row)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([TRUE_THETA], "IPS is right on average (unbiased) to within ±0.4%, given the true chance of exposure."),
        ([biased(0.3)], "IPS is biased: it runs 30% too high."),
        ([biased(-0.3), {"loss": "squared"}], "IPS is biased in 1 of 2 cases: it runs 30% too low."),
        ([biased(-0.3), biased(0.1) | {"loss": "squared"}], "IPS is biased, by up to 30% either way."),
        ([undecided(0.3)], "IPS gets no firm verdict."),
        ([undecided(0)], "IPS is unbiased in theory, but too noisy for these draws to confirm it."),
        ([{"max_weight_error": 0.5}], "IPS shows no bias in the cases tried, but would in others."),
        ([SIMULATED], "(unbiased) to within ±0.4% in the cases tried."),
        ([{}, named("a", biased(-0.5))], "only IPS is right on average (unbiased); a is biased, by up to 50%."),
        (
            [{}, named("a", undecided(0.1))],
            "clicks, IPS is right on average (unbiased); there is no firm verdict on a.",
        ),
        ([biased(0.1), named("a", biased(0.2))], "clicks, all are biased, by up to 20%."),
        ([TRUE_THETA, named("a")], "all are right on average (unbiased), IPS only given the true chance of exposure."),
        (
            [TRUE_THETA, named("a", {"given": Given.TRUE_GAMMA})],
            "IPS only given the true chance of exposure, and a only given the true relevance.",
        ),
        ([{}, named("a, b", biased(0.1)), named("c", biased(0.2))], "; “a, b” and c are biased"),
        ([{}, named("a", {"exact_rmse": 0.1})], "as bias, a has the smallest error."),
    ],
)
def test_the_answer_of_an_audit(rows, words):
    assert words in answer(finished(*rows))


def test_the_focus_is_set_against_the_baseline():
    audit = finished({}, named("mine", biased(0.05) | {"exact_rmse": 0.1}), named("naive", {"exact_rmse": 0.8}))
    audit.manifest["report"] = {"focus": ["Mine"]}
    assert "mine is biased: it runs 5% too high." in answer(audit)
    assert "the error of mine is 0.25 times that of IPS, which is right on average" in answer(audit)
    assert (findings(audit)[0].subject, headline_tables(audit)[0].bold) == ("mine", {(1, 5)})
    audit.manifest["report"]["baseline"] = ["naive"]
    assert "is 0.12 times that of Naive" in answer(audit)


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
        ("ips_popularity", "popularity", "better where exposure skew = 0.8, and not clearly differently where exp"),
        ("popularity", "ips_popularity", "Popularity ranks items worse where exposure skew = 0.8, and not clearly"),
        ("random", "popularity", "Random ranks items worse than Popularity in every setting"),
    ],
)
def test_the_answer_of_a_benchmark_is_about_the_focus(steep, focus, baseline, words):
    results = about(steep, focus=[focus], baseline=[baseline])
    assert words in results.answer
    assert (
        "Of 3 models at exposure skew = 0.8, IPS popularity, given the true chance of exposure, ranks" in results.answer
    )
    assert (results.findings[0].value["model"], results.findings[0].value["baseline"]) == (focus, baseline)


def test_bold_and_marks_follow_the_direction_of_each_metric(steep):
    (table,) = headline_tables(about(steep, baseline=["popularity"])._run)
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
