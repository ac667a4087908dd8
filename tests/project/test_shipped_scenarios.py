"""Every file in scenarios/ runs at a small size, meets its `expect`, and has a page that agrees with its tables."""

from dataclasses import replace

import pytest
from helpers import ROOT, assert_no_missing_figure, case, run
from page_reader import Page, disagreements, misdrawn
from small_sizes import SMALL

from testbed.report.terminal import summary

SCENARIOS = [
    case(path, needs_torch="needs PyTorch" in path.read_text("utf-8"), id=path.stem)
    for path in sorted(ROOT.glob("scenarios/*.yaml"))
]


@pytest.mark.slow
@pytest.mark.parametrize("path", SCENARIOS)
def test_it_meets_its_expectations_and_its_page_agrees_with_its_verdicts(path, stand_ins, tmp_path, svg_only):
    results = run(path, overrides=SMALL[path.stem] | {"report.settings": 1}, data_dir=stand_ins, out=tmp_path)
    assert results.problems == []
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    wrong, checked = disagreements(page, results._run)
    assert (wrong, list(misdrawn(results))) == ([], [])
    assert checked or results.get("benchmark", results.get("feedback")).model.nunique() <= 2
    assert [link for link in page.links if not (tmp_path / link).is_file()] == []
    assert summary(results._run).startswith(results.answer[:40])
    assert_no_missing_figure(results)
    if "benchmark" in results:
        rows = results.benchmark.query("metric != 'log_loss' and slice == 'all' and note != 'its scores only rank'")
        assert rows["mean"].notna().all()
    elif "feedback" in results:
        assert results.feedback["mean"].notna().all()
    else:
        assert (results.get("audit", results.get("metric_audit")).expected != "").any()


@pytest.mark.slow
def test_that_reading_sees_each_verdict_that_is_flipped(tmp_path, svg_only):
    audit = {"estimators": ["naive", "ips"], "margin": 0.1}
    benchmark = {"models": ["popularity", "ips_popularity", "random"], "metrics": "ndcg@5"}
    world = {"users": 300, "items": 40, "relevance": {"quality": 2}, "exposure": {"power": 0.8}}
    results = run({"world": world, "audit": audit, "benchmark": benchmark}, out=tmp_path)
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    opposite = {"biased": "unbiased", "unbiased": "biased", "better": "worse", "worse": "better"}
    tables = results._run.tables
    flipped = {name: tables[name].replace({"verdict": opposite}) for name in ("audit", "differences")}
    assert disagreements(page, results._run)[0] == []
    wrong = disagreements(page, replace(results._run, tables=tables | flipped))[0]
    # Each claim stands once in the answer and once in its table.
    for claim in ("IPS", "", "unbiased", ""), ("Naive", "", "biased", ""), ("IPS popularity", "Random", "better", ""):
        assert wrong.count(claim) == 2
    assert ("models_all", "random", "nDCG@5") in wrong
    all_unbiased = tables | {"audit": tables["audit"].assign(verdict="unbiased")}
    assert list(misdrawn(type(results)(replace(results._run, tables=all_unbiased)))) == ["audit_bias"]


def test_the_yahoo_scenario_gives_the_papers_two_tables(stand_ins, tmp_path):
    overrides = {"benchmark.replications": 1, "benchmark.models": "wmf"}
    run(ROOT / "scenarios/yahoo_r3.yaml", overrides=overrides, data_dir=stand_ins, out=tmp_path)
    for part in "all", "rare":
        assert r"Model & DCG@5 & Recall@5 & MAP@5 \\" in (tmp_path / f"tables/models_{part}.tex").read_text()
    assert "convention saito2020" in (tmp_path / "report.html").read_text("utf-8")
