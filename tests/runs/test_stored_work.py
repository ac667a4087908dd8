"""What users stored with an earlier release still opens. Never regenerate tests/stored; add a new format beside it."""

import ast
import io
import json
import re
import runpy
import shutil
import zipfile

import pandas as pd
import pytest
from helpers import ROOT, assert_no_missing_figure, assert_same_tables, command

import testbed
from testbed.core.given import Given
from testbed.models import load_model
from testbed.report.outline import outline
from testbed.runs.folder import RUN_FORMAT
from testbed.runs.ownership import digest

STORED = ROOT / "tests/stored"
PROGRAM = STORED / "public_names_1.py"
# The first release wrote no CSV of these either.
PARQUET_ONLY = {"audit_draws", "metric_audit_draws", "world_histograms", "long_tail", "protocol", "log_notes"}
RELEASED = {
    "testbed": "FitError InputError run",
    "data": "ClickNoise Factored Observed read_log",
    "estimators": "BPR IPS UBPR UPL WMF AffineIPS Cells ClippedIPS EstimatedPropensity Estimator ExpoMF LocalLosses "
    "Naive NonNegativeIPS PairwiseEstimator PointwiseEstimator",
    "models": "BPR MF MFDU UBPR UPL WMF ClippedRelMF ExpoMF Fitted IPSPopularity LikelihoodMF Model NaiveMF Popularity "
    "Random RelMF Scores load_model",
    "worlds": "Arrays Audience Exposure SemiSynthetic Synthetic World",
    "testing": "assert_unbiased worlds",
}


def reopen(name, tmp_path, status=0):
    """Rebuild a stored run's report, check that every table came back, and return what the command printed."""
    copy = shutil.copytree(STORED / name, tmp_path / "run")
    result = command("report", copy)
    assert result.exit_code == status
    for path in (STORED / name / "results").glob("*.parquet"):
        stored = pd.read_parquet(path)
        pd.testing.assert_frame_equal(pd.read_parquet(copy / "results" / path.name)[stored.columns], stored)
        if path.stem not in PARQUET_ONLY:
            expected = pd.read_csv(io.StringIO(stored.drop(columns="point").to_csv(index=False)))
            written = pd.read_csv(copy / f"{path.stem}.csv")[expected.columns]
            pd.testing.assert_frame_equal(written, expected, check_exact=True, obj=path.stem)
    assert (copy / "report.pdf").read_bytes().startswith(b"%PDF")
    assert "</html>" in (copy / "report.html").read_text("utf-8")
    return result


@pytest.mark.slow
def test_a_run_of_format_1(tmp_path, svg_only):
    assert re.search(r"WMF +biased +data only +\+164", reopen("run-1", tmp_path).stdout)


@pytest.mark.parametrize("name", ["run-1-test-file", "run-1-held-out"])
def test_a_run_on_data_of_format_1(name, tmp_path, no_figures):
    assert "WMF" in reopen(name, tmp_path).stdout


def test_a_sweep_with_failed_tasks_of_format_1(tmp_path, no_figures):
    assert "Too few users." in reopen("run-1-sweep", tmp_path, status=1).stderr


@pytest.mark.slow
def test_a_diagnosis_of_format_1(tmp_path, svg_only):
    printed = reopen("run-1-diagnosis", tmp_path).stdout
    # The first release's click model was faulty, so its tables are kept but no verdict rests on them.
    assert "+0.045" in printed
    assert set(pd.read_parquet(tmp_path / "run/results/differences.parquet").verdict) == {""}
    assert "Run `testbed diagnose` again" in printed


def folders_by_release():
    """`python -m tools.store_runs COMMIT` adds a release."""
    for archive in sorted(STORED.glob("*.zip")):
        for folder in zipfile.Path(archive).iterdir():
            yield pytest.param(archive, folder.name, id=f"{archive.stem}-{folder.name}")


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "study"), list(folders_by_release()))
def test_each_study_as_each_release_wrote_it_opens_whole(archive, study, tmp_path):
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path, [name for name in files.namelist() if name.startswith(f"{study}/")])
    results = testbed.load(tmp_path / study)
    # These notes named the log by its absolute path, which is taken out.
    for name in set(results) - {"log_notes"}:
        stored = pd.read_parquet(tmp_path / study / f"results/{name}.parquet").drop(columns="point")
        pd.testing.assert_frame_equal(results[name][stored.columns], stored, obj=name)
    assert {path.stem for path in (tmp_path / study).glob("results/*")} - set(results) <= PARQUET_ONLY
    for name, rows in results._run.tables.items():
        assert "verdict" in rows or "differences" not in name
        if "privileges" in rows:
            assert [str(Given(given).privileges) for given in rows.given] == list(rows.privileges)
    assert outline(results._run)
    assert_no_missing_figure(results)


def test_what_a_method_was_given_is_lifted_from_words_to_flags(tmp_path):
    with zipfile.ZipFile(STORED / "6096455.zip") as files:
        files.extractall(tmp_path)
    audit = testbed.load(tmp_path / "world")._run.tables["audit"]
    expected = {"naive": Given.NOTHING, "ips": Given.TRUE_THETA, "dr": Given.TRUE_THETA | Given.IMPRESSIONS}
    assert dict(zip(audit.estimator, audit.given, strict=True)) == expected


def test_a_stored_loop_gives_no_verdict_on_a_model_whose_fits_diverged(tmp_path):
    with zipfile.ZipFile(STORED / "6096455.zip") as files:
        files.extractall(tmp_path)
    folder = tmp_path / "loop"
    file = "results/feedback_fits.parquet"
    fits = pd.read_parquet(folder / file)
    fits.assign(diverged=(fits.model == "popularity") & (fits.point == 1)).to_parquet(folder / file)
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest["files"][file] = digest(folder / file)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    results = testbed.load(folder)
    for name in "feedback_differences", "feedback_total_differences":
        rows = results[name]
        assert list(rows.verdict == "") == list(rows["feedback.exploration"] == 0.5)
    assert any("'popularity'" in each.text for each in results.findings)
    shares = results["feedback_exploration"]
    assert dict(zip(shares.model, shares.verdict, strict=True)) == {"popularity": "", "click_rate": "unclear"}
    judged = [each.value for each in results.findings if each.verdict in ("better", "worse", "unclear") and each.rival]
    assert judged
    assert not [each for each in judged if "popularity" in (each["model"], each["baseline"]) and each["point"] == 1]
    assert {each.verdict for each in results.findings if each.name.startswith("Popularity with")} == {"withheld"}


def test_a_lifted_run_is_saved_in_the_present_format_and_reads_the_same(tmp_path, no_figures):
    lifted = testbed.load(STORED / "run-1-diagnosis")
    lifted.save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text("utf-8"))["format"] == RUN_FORMAT
    saved = testbed.load(tmp_path)
    assert_same_tables(saved, lifted)
    assert [each.text for each in saved.findings] == [each.text for each in lifted.findings]


@pytest.mark.parametrize(
    ("name", "items", "scores"),
    [
        ("model-1", ["007", "NA"], [3, 2]),
        ("model-1-factored", ["b", "c"], [0.27518994, -0.23293015]),
        ("model-1-listed", ["c"], [0.25]),
    ],
)
def test_a_model_of_format_1(name, items, scores):
    top = load_model(STORED / f"{name}.npz").recommend("ann", 3)
    assert list(top.item) == items
    assert list(top.score) == pytest.approx(scores)


def test_a_program_written_for_the_first_release(here):
    runpy.run_path(str(PROGRAM), run_name="__main__")


def test_that_program_uses_every_name_of_the_first_release():
    used = {
        ast.unparse(node) for node in ast.walk(ast.parse(PROGRAM.read_text("utf-8"))) if isinstance(node, ast.Attribute)
    }
    assert {f"{package}.{name}" for package, names in RELEASED.items() for name in names.split()} <= used


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    copy = shutil.copytree(STORED / "run-1", tmp_path / "run")
    newer = json.dumps(json.loads((copy / "manifest.json").read_text("utf-8")) | {"format": RUN_FORMAT + 1})
    (copy / "manifest.json").write_text(newer)
    result = command("report", copy)
    assert (result.exit_code, "newer" in result.stderr, (copy / "manifest.json").read_text()) == (2, True, newer)
