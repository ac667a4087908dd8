"""Every file in scenarios/ runs at a small size, meets its `expect`, and can be reported."""

import pytest
from helpers import ROOT, assert_no_missing_figure, case, run
from small_sizes import SMALL

from testbed.report.terminal import summary

SCENARIOS = [
    case(path, needs_torch="needs PyTorch" in path.read_text("utf-8"), id=path.stem)
    for path in sorted(ROOT.glob("scenarios/*.yaml"))
]


@pytest.mark.slow
@pytest.mark.parametrize("path", SCENARIOS)
def test_it_meets_its_expectations(path, stand_ins):
    results = run(path, overrides=SMALL[path.stem], data_dir=stand_ins)
    assert results.problems == []
    assert summary(results._run).startswith(results.answer[:40])
    assert_no_missing_figure(results)
    if "benchmark" in results:
        rows = results.benchmark.query("metric != 'log_loss' and slice == 'all' and note != 'its scores only rank'")
        assert rows["mean"].notna().all()
    elif "feedback" in results:
        assert results.feedback["mean"].notna().all()
    else:
        assert (results.get("audit", results.get("metric_audit")).expected != "").any()


def test_the_yahoo_scenario_gives_the_papers_two_tables(stand_ins, tmp_path):
    overrides = {"benchmark.replications": 1, "benchmark.models": "wmf"}
    run(ROOT / "scenarios/yahoo_r3.yaml", overrides=overrides, data_dir=stand_ins, out=tmp_path)
    for part in "all", "rare":
        assert r"Model & DCG@5 & Recall@5 & MAP@5 \\" in (tmp_path / f"tables/models_{part}.tex").read_text()
    assert "convention saito2020" in (tmp_path / "report.html").read_text("utf-8")
