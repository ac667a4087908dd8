"""No writer replaces or deletes a file that the user made, changed or gave as input."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, command, rating_matrices, run, triples

import testbed
from testbed import InputError
from testbed.runs.folder import open_folder
from testbed.studies.registry import STUDIES

pytestmark = pytest.mark.usefixtures("here", "no_figures")

WORLD = {"world": {"users": 6, "items": 5}, "audit": {"replications": 5}}


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stored_and_computed(result):
    words = result.stderr.partition(" tasks: ")[2].split()
    return int(words[0]), int(words[2])


def diagnose(*arguments):
    triples(rating_matrices()[0] > 2)[["user", "item"]].to_csv("log.csv", index=False)
    return command("diagnose", "log.csv", "--jobs", 1, *arguments)


def test_a_log_saved_over_one_of_our_tables_survives_a_run_on_it():
    log = pd.DataFrame({"request": range(400), "user": range(400), "item": [0, 1] * 200, "random": True})
    log["click"] = (log.item == 1) & (log.user < 200)
    scores = {"new": pd.DataFrame({"user": range(400), "item": 1, "score": 1.0})}
    testbed.evaluate(log, scores, out="out")
    log.to_csv("out/impressions.csv", index=False)
    before = contents()
    with pytest.raises(InputError, match=r"impressions\.csv is an input"):
        testbed.evaluate("out/impressions.csv", scores, out="out")
    assert contents() == before
    Path("out/impressions.csv").rename("out/mine.csv")
    assert testbed.evaluate("out/mine.csv", scores, out="out").ranker_value.clicks.item() == pytest.approx(0.5)
    assert Path("out/mine.csv").read_bytes() == before[Path("out/impressions.csv")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["limits.csv", "report.html", "results/audit.parquet", "tables/old.tex"])
@pytest.mark.parametrize("writer", ["run", "report", "save"])
def test_a_changed_file_stops_every_writer_before_any_work_and_moving_it_is_the_cure(name, writer):
    results = run(WORLD, out="out")
    with open_folder(Path("out")) as folder:
        manifest = folder.manifest()
        folder.publish({"tables/old.tex": b"ours"}, manifest, kept=manifest["files"])
    Path("s.yaml").write_text(json.dumps(WORLD | {"seed": 1}))
    Path("out", name).write_text("mine")

    def succeeds():
        if writer != "save":
            arguments = ("out",) if writer == "report" else ("s.yaml", "--out", "out", "--jobs", 1)
            return command(writer, *arguments).exit_code == 0
        try:
            results.save("out")
        except InputError:
            return False
        return True

    before = contents()
    assert not succeeds()
    assert contents() == before
    Path("out", name).rename("mine")
    # Without its stored table, a report needs the run again.
    writer = "run" if name.startswith("results") else writer
    assert succeeds()


def test_a_strangers_file_under_any_tables_name_is_refused_before_any_work():
    Path("out").mkdir()
    for name in "limits.csv", "clipping.csv", "results":
        Path("out", name).write_text("mine")
    with pytest.raises(InputError) as refusal:
        run(WORLD, out="out")
    assert all(name in str(refusal.value) for name in ("limits.csv", "clipping.csv", "results"))
    assert len(list(Path("out").iterdir())) == 3


def test_every_table_of_the_manual_is_declared():
    section = (ROOT / "docs/reports.md").read_text("utf-8").partition("## The run's folder")[2]
    listed = {word.removesuffix(".csv") for word in section.split("`") if word.endswith(".csv")}
    assert {"audit", "fits"} <= listed <= {"failures", *(name for each in STUDIES.values() for name in each.csv_tables)}


def test_a_stale_table_that_is_now_an_input_is_not_cleared_away():
    with open_folder(Path("out")) as folder:
        folder.publish({"fits.csv": b"0.2,0.3\n0.4,0.5\n", "stale.csv": b"old"}, {})
    run({"world": {"relevance": {"kind": "file", "path": "out/fits.csv"}}}, out="out")
    assert (Path("out/fits.csv").exists(), Path("out/stale.csv").exists()) == (True, False)


def test_a_file_that_is_changed_after_a_kill_between_renames_stays(monkeypatch):
    with open_folder(Path("out")) as folder:
        folder.publish({"a.csv": b"old", "b.csv": b"old", "stale.csv": b"old"}, {})
        with monkeypatch.context() as patch:
            patch.setattr(folder, "finish_publishing", lambda: None)
            folder.publish({"a.csv": b"new", "b.csv": b"new", "c.csv": b"new"}, {})
    for name in "b", "c", "stale":
        Path(f"out/{name}.csv").write_text("mine")
    with open_folder(Path("out")):
        assert [path.read_text() for path in sorted(Path("out").glob("*.csv"))] == ["new", "mine", "mine", "mine"]


@pytest.mark.slow
def test_the_edited_diagnosis_runs_in_its_own_folder_and_is_never_reset():
    first = diagnose()
    scenario = Path("reports/diagnosis-of-log/diagnosis.yaml")
    as_written = scenario.read_text()
    assert command("run", scenario, "--jobs", 1, "--set", "diagnosis.factors=2").exit_code == 0
    assert scenario.read_text() == as_written
    scenario.write_text(edited := as_written + "benchmark: {replications: 1, models: popularity}\n")
    again = command("run", scenario, "--jobs", 1)
    assert stored_and_computed(again) == (sum(stored_and_computed(first)), 2)
    assert set(pd.read_csv(scenario.with_name("benchmark.csv")).model) == {"popularity", "random"}
    assert (command("report", scenario.parent).exit_code, diagnose().exit_code) == (0, 0)
    assert scenario.read_text() == edited


@pytest.mark.slow
def test_an_unedited_diagnosis_follows_the_latest_run_and_a_copy_of_it_runs_beside_the_log():
    diagnose("--out", "out")
    diagnose("--out", "out", "--set", "seed=7")
    command("report", "out")
    shutil.copy("out/diagnosis.yaml", "mine.yaml")
    for scenario in "mine.yaml", "out/diagnosis.yaml":
        assert stored_and_computed(command("run", scenario, "--out", "out", "--jobs", 1))[1] == 0
    assert json.loads(Path("out/manifest.json").read_bytes())["scenario"]["seed"] == 7


def test_a_folder_of_the_first_release_can_be_run_into():
    shutil.copytree(ROOT / "tests/stored/run-1", "out")
    run(WORLD, out="out")
    assert (testbed.load("out").world.users.item(), Path("out/results/fits.parquet").exists()) == (6, False)


def test_an_unfinished_export_replaces_only_what_it_left(monkeypatch):
    Path("s.yaml").write_text("world: {users: 9, items: 7}")
    move = Path.replace

    def interrupted(file, place):
        if file.name == "draws.csv":
            raise KeyboardInterrupt
        move(file, place)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert command("export", "s.yaml", "--out", "out").exit_code == 130
    (clicks,) = Path("out").glob("*/clicks.csv")
    clicks.write_text("mine")
    assert (command("export", "s.yaml", "--out", "out").exit_code, clicks.read_text()) == (2, "mine")
    clicks.rename("mine.csv")
    assert command("export", "s.yaml", "--out", "out").exit_code == 0
    assert list(pd.read_csv(clicks)) == ["user", "item"]


def test_export_and_init_leave_a_users_files_alone():
    Path("out/UNFINISHED").mkdir(parents=True)
    Path("out/UNFINISHED/draft.txt").write_text("mine")
    Path("scenario.yaml").write_text("world: {users: 9, items: 7}")
    before = contents(".")
    assert (command("export", "scenario.yaml", "--out", "out").exit_code, command("init").exit_code) == (2, 2)
    assert contents(".") == before
