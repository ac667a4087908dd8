"""A token and a folder's name are planted, and no file that is passed on may hold either."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, command, rating_matrices, run, triples, without_workers
from pypdf import PdfReader

import testbed
from testbed.runs.redaction import by_name

TOKEN, FOLDER = "tok7Q2zebra", "quokka"
PLUGINS = f"""
from pathlib import Path
from testbed import FitError
from testbed.models import Popularity

class InSource(Popularity):
    def learn(self, observed, seed):
        return dict(token="{TOKEN}")["absent"]

class InMessage(Popularity):
    def learn(self, observed, seed):
        raise ConnectionError("no answer with key {TOKEN}")

class Garbled(Popularity):
    def learn(self, observed, seed):
        compile("key = '{TOKEN}' +", __file__, "exec")

class Opens(Popularity):
    def learn(self, observed, seed):
        Path(__file__).with_name("weights.bin").read_bytes()

class Explains(Popularity):
    def learn(self, observed, seed):
        raise FitError(f"There are no weights in {{Path(__file__).with_name('weights.bin')}}. Train them.")

class InDefaults(Popularity):
    key: str = "{TOKEN}"
    cache: Path = Path(__file__).parent
    depth: int = 4321

def step(scores, clicks, theta):
    return int("{TOKEN}")
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / f"my {FOLDER} files").mkdir()
    monkeypatch.chdir(folder)
    triples(rating_matrices()[0] > 2)[["user", "item"]].to_csv("log.csv", index=False)
    return folder


def text_of(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv()
    if path.suffix == ".pdf":
        document = PdfReader(path)
        return "".join("".join([str(document.metadata), *(page.extract_text() for page in document.pages)]).split())
    return path.read_text("utf-8", "replace")


def leaks(folder="out"):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and ".testbed" not in path.parts]
    assert files
    return {path.name for path in files if any(word in text_of(path) for word in (TOKEN, FOLDER, "Traceback"))}


@pytest.mark.slow
def test_failed_plugins_tell_the_terminal_and_the_log_but_not_the_reports(home):
    Path("leaky.py").write_text(PLUGINS)
    models = [f"leaky:{name}" for name in ("InSource", "InMessage", "Garbled", "Opens", "Explains", "InDefaults")]
    scenario = {"data": {"train": "log.csv"}, "benchmark": {"replications": 1, "models": models}}
    Path("s.yaml").write_text(json.dumps(scenario))
    with without_workers():
        result = command("run", home / "s.yaml", "--data-dir", home, "--out", home / "out", "--jobs", 1)
    assert (result.exit_code, leaks()) == (1, set())
    assert command("report", "out").exit_code == 1
    for local in result.stderr, Path("out/.testbed/failures.log").read_text("utf-8"):
        assert all(words in local for words in (f'dict(token="{TOKEN}")', f"key {TOKEN}", f"{home}/weights.bin"))
    report = Path("out/report.html").read_text("utf-8")
    assert all(words in report for words in ("KeyError", "SyntaxError", "in weights.bin. Train them", "4321"))


def test_results_keep_the_traceback_in_memory_and_save_none(home, no_figures):
    Path("leaky.py").write_text(PLUGINS)
    world = {"relevance": {"kind": "file", "path": home / "log.csv", "columns": {"user": "user"}}}
    scenario = {"world": world, "benchmark": {"replications": 1, "models": "leaky:InSource"}}
    with pytest.warns(UserWarning, match="KeyError"):
        results = run(scenario)
    results.save("out")
    assert (TOKEN in results.failures.traceback[0], leaks()) == (True, set())


@pytest.mark.torch
def test_an_error_that_the_audit_of_steps_quotes_is_cut_too(home, no_figures):
    Path("leaky.py").write_text(PLUGINS)
    audit = {"replications": 5, "estimators": "naive", "steps": "leaky:step"}
    with pytest.warns(UserWarning, match=TOKEN):
        run({"world": {"users": 5, "items": 5}, "audit": audit}, out="out")
    assert (TOKEN in Path("out/.testbed/failures.log").read_text("utf-8"), leaks()) == (True, set())


def test_a_diagnosis_holds_no_folder_that_the_user_did_not_write(home, no_figures):
    command("diagnose", "log.csv", "--out", "out", "--jobs", 1)
    assert (Path("out/diagnosis.yaml").exists(), leaks()) == (True, set())


def test_swept_absolute_paths_are_told_apart_by_their_last_folders(home, no_figures):
    paths = [home / part / "gamma.csv" for part in "ab"]
    for value, path in zip((0.2, 0.4), paths, strict=True):
        path.parent.mkdir()
        path.write_text(f"{value},0.5\n0.5,0.5\n")
    scenario = {
        "world": {"relevance": {"kind": "file", "path": str(paths[0])}},
        "sweep": {"world.relevance.path": list(map(str, paths))},
        "audit": {"replications": 5},
    }
    Path("s.yaml").write_text(json.dumps(scenario))
    results = run("s.yaml", out="out")
    assert list(results.world["world.relevance.path"]) == ["a/gamma.csv", "b/gamma.csv"]
    assert command("export", "s.yaml", "--out", "draws").exit_code == 0
    assert leaks() == leaks("draws") == set()


def test_a_pattern_of_draws_keeps_its_placeholder_and_relative_paths_stay(home):
    pattern = f"{home}/out/{{draw}}/scores.csv"
    rename = by_name([f"{home}/log.csv", "old/log.csv"], {"path": pattern})
    assert rename(f"{pattern}, old/log.csv") == "{draw}/scores.csv, old/log.csv"


def test_rebuilding_an_old_folder_cleans_it_and_keeps_its_tracebacks_in_the_log(home, no_figures):
    shutil.copytree(ROOT / "tests/stored/run-1-held-out", "out")
    manifest = json.loads(Path("out/manifest.json").read_text("utf-8").replace("train.csv", f"{home}/train.csv"))
    trace = f'Traceback (most recent call last):\n  File "{home}/mine.py", line 3\n    connect("{TOKEN}")\n'
    tables = {
        "failures": pd.DataFrame([{"point": 0, "task": "t", "message": f"OSError: {home}", "traceback": trace}]),
        "data": pd.DataFrame([{"point": 0, "note": f"{home}/train.csv: 40 users."}]),
    }
    for name, table in tables.items():
        table.to_parquet(path := Path(f"out/results/{name}.parquet"))
        manifest["files"][f"results/{name}.parquet"] = hashlib.sha256(path.read_bytes()).hexdigest()
    Path("out/manifest.json").write_text(json.dumps(manifest))
    assert leaks() == {"manifest.json", "failures.parquet", "data.parquet"}
    assert (command("report", "out").exit_code, leaks()) == (1, set())
    assert list(testbed.load("out").data.note) == ["train.csv: 40 users."]
    assert trace in Path("out/.testbed/failures.log").read_text("utf-8")
