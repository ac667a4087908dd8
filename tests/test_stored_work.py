"""What users stored with an earlier release still opens. Never regenerate tests/stored; add a new format beside it."""

import json
import shutil

import pandas as pd
import pytest
from helpers import ROOT, command

from testbed.models import load_model

STORED = ROOT / "tests/stored"


def test_a_run_of_format_1(tmp_path):
    copy = shutil.copytree(STORED / "run-1", tmp_path / "run")
    result = command("report", copy)
    assert (result.exit_code, "WMF: overstates the loss" in result.stdout) == (0, True)
    for name in "audit", "benchmark", "metric_audit":
        stored = pd.read_parquet(STORED / f"run-1/results/{name}.parquet").drop(columns="point").select_dtypes("number")
        pd.testing.assert_frame_equal(pd.read_csv(copy / f"{name}.csv")[stored.columns], stored, check_dtype=False)
    assert (copy / "report.pdf").read_bytes().startswith(b"%PDF")


def test_a_model_of_format_1():
    top = load_model(STORED / "model-1.npz").recommend("ann", 3)
    assert list(top.item) == ["007", "NA"]
    assert list(top.score) == pytest.approx([3, 2])


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    copy = shutil.copytree(STORED / "run-1", tmp_path / "run")
    newer = json.dumps(json.loads((copy / "manifest.json").read_text("utf-8")) | {"format": 2})
    (copy / "manifest.json").write_text(newer)
    result = command("report", copy)
    assert (result.exit_code, "newer" in result.stderr, (copy / "manifest.json").read_text()) == (2, True, newer)
