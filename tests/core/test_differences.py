"""Each difference has one verdict, and the sentences and marks of a report follow it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run
from statsmodels.stats.multitest import multipletests

import testbed
from testbed.core.differences import Verdict, decide, each_against_all
from testbed.core.intervals import interval
from testbed.report.overview import findings
from testbed.runs.migration import BIASED_WEIGHT, from_format_1
from testbed.studies.benchmark.report.tables import MARKS, score_tables
from testbed.studies.benchmark.result import BenchmarkResult


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ((1, 0.049), "better"),
        ((-1, 0.049), "worse"),
        ((1, 0.05), "unclear"),
        ((1, 0.001, True), "worse"),
        ((-1, 0.001, True), "better"),
        ((1, 0.001, False, 1), "unclear"),
        ((1, np.nan), ""),
    ],
)
def test_the_rule(arguments, verdict):
    assert decide(*arguments) == verdict


def test_a_pair_has_one_verdict_from_either_side_and_it_holds_in_both_families():
    values = pd.DataFrame(np.random.default_rng(0).normal([0, 0.1, 0.2, 1.4, 9], 1, (8, 5)), columns=list("abcde"))
    found = each_against_all(values, lambda model, rival: interval((values[model] - values[rival]).to_numpy()))
    rows = pd.DataFrame(each.row("p_value") for each in found)
    own = rows.groupby("model").p_value.transform(lambda p_values: multipletests(p_values, method="holm")[1])
    rows = rows.assign(own=own).merge(
        rows.assign(own=own), left_on=["model", "baseline"], right_on=["baseline", "model"]
    )
    assert (rows.own_x != rows.own_y).any()
    assert list(rows.p_holm_x) == pytest.approx(list(np.maximum(rows.own_x, rows.own_y)))
    assert [Verdict(each).reversed for each in rows.verdict_x] == list(rows.verdict_y)


@pytest.fixture(scope="module")
def compared():
    quick = {"rounds": 2, "trials": 1}
    models = [{"kind": "naive_mf"} | quick, {"kind": "relmf"} | quick]
    options = {"models": models, "metrics": "ndcg@5", "replications": 3}
    return run({"world": {"users": 100, "items": 20}, "benchmark": options})._run


@pytest.mark.parametrize("verdict", [Verdict.BETTER, Verdict.WORSE, Verdict.UNCLEAR])
def test_findings_and_marks_read_the_column_and_no_interval(compared, verdict):
    rows = compared.tables["differences"]
    rows = rows.assign(verdict=np.where(rows.model == "relmf", verdict, verdict.reversed))
    result = BenchmarkResult(replace(compared, tables=compared.tables | {"differences": rows}))
    (table,) = score_tables(result, "all")
    assert findings(result.run)[0].verdict == verdict
    assert table.marks.get((1, 1)) == MARKS.get(verdict)
    leads = result.ranking[0] == "relmf"
    assert bool(table.bold) == (verdict == (Verdict.BETTER if leads else Verdict.WORSE))


def test_a_run_without_the_column_gets_the_same_verdicts(compared):
    loops = {"models": ["popularity", "random", "oracle"], "rounds": 3, "replications": 4}
    sweep = {"feedback.exploration": [0.1, 0.9]}
    feedback = run({"world": {"users": 100, "items": 30}, "feedback": loops, "sweep": sweep})._run
    for whole in compared, feedback:
        names = [name for name, rows in whole.tables.items() if "verdict" in rows]
        stripped = {name: whole.tables[name].drop(columns="verdict") for name in names}
        found = from_format_1(replace(whole, tables=whole.tables | stripped)).tables
        assert names and all(list(found[name].verdict) == list(whole.tables[name].verdict) for name in names)
    assert set(feedback.tables["feedback_differences"].verdict) >= {"better", "worse"}


def test_a_stored_run_with_a_biased_weight_names_no_winner():
    assert set(testbed.load(ROOT / "tests/stored/run-1-held-out").differences.withheld) == {BIASED_WEIGHT}
