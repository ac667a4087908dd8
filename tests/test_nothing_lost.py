"""Faults, and the same tables after each."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import TESTBED, assert_same_tables, command, run

from testbed import InputError
from testbed.runs import identity, memory
from testbed.runs.folder import open_folder
from testbed.runs.plan import allocate, plan
from testbed.scenario.sweep import load

FAULTS = """
import os, pathlib, time
from testbed.models import Popularity

class Faulty(Popularity):
    folder: str
    def learn(self, observed, seed):
        folder = pathlib.Path(self.folder)
        if seed.path[-1] == 1:
            if (folder / "die once").exists():
                (folder / "die once").unlink()
                os._exit(1)
            if (folder / "always die").exists():
                os._exit(1)
            while (folder / "hang").exists():
                (folder / "pid").write_text(str(os.getpid()))
                (folder / "hanging").touch()
                time.sleep(0.05)
        return super().learn(observed, seed)
"""


@pytest.fixture
def scenario(here, no_figures):
    """Several blocks, an input file and a plug-in."""
    (here / "faults.py").write_text(FAULTS)
    pd.DataFrame([[0.3] * 300] * 500).to_csv("r.csv", header=False, index=False)
    estimators = ["ips", "nonnegative_ips", {"kind": "ips", "propensity": "popularity", "label": "estimated"}]
    models = [{"kind": kind, "rounds": 2, "trials": 1} for kind in ("relmf", "wmf", "expomf")]
    content = {
        "world": {"users": 500, "items": 300},
        "audit": {
            "replications": 20,
            "losses": "log",
            "estimators": estimators,
            "predictions": {"kind": "file", "path": "r.csv"},
        },
        "benchmark": {"replications": 2, "models": [*models, {"kind": "faults:Faulty", "folder": str(here)}]},
    }
    (here / "s.yaml").write_text(json.dumps(content))
    return here / "s.yaml"


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def counts(*arguments):
    """Tasks found stored, and tasks computed."""
    words = command("run", "s.yaml", "--jobs", 1, "--out", "out", *arguments).stderr.split()
    return int(words[2]), int(words[4])


def published(folder="out"):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and ".testbed" not in path.parts
    }


def test_workers_threads_and_a_dead_worker_change_nothing(scenario, here):
    unbroken = run(scenario)
    (here / "die once").touch()
    assert_same_tables(run(scenario, jobs=2), unbroken)
    assert not (here / "die once").exists()
    one_task = {"benchmark": False, "audit.replications": 1000}
    allocation = allocate(plan(load(scenario, one_task)), 2)
    assert (allocation.workers, allocation.threads) == (1, 2)
    assert_same_tables(run(scenario, jobs=2, overrides=one_task), run(scenario, overrides=one_task))


def test_a_task_that_always_kills_its_worker_is_reported_and_the_others_finish(scenario, here):
    (here / "always die").touch()
    with pytest.warns(UserWarning, match="replication 1.*worker died every time"):
        assert list(run(scenario, jobs=2, out="out").fits.status) == ["ok"] * 7 + ["failed"]
    (here / "always die").unlink()
    assert counts() == (10, 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_an_interrupted_run_resumes(scenario, here, stop):
    (here / "hang").touch()
    arguments = [TESTBED, "run", "s.yaml", "--out", "out", "--jobs", "2"]
    with (here / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            arguments, stderr=stderr, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
    try:
        wait_for((here / "hanging").exists)
        workers = psutil.Process(process.pid).children()
        with pytest.raises(InputError, match="Another run is writing"):
            run(scenario, out="out")
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -9)
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers))
    finally:
        process.kill()
        (here / "hang").unlink()
    assert "Traceback" not in (here / "stderr").read_text()
    stored, computed = counts()
    assert min(stored, computed) > 0
    assert_same_tables(run(scenario, out="out"), run(scenario))


@pytest.mark.parametrize("writes", [2, 14], ids=["while storing", "while publishing"])
def test_a_full_disk_loses_nothing(scenario, monkeypatch, writes):
    run(scenario, out="out", overrides={"seed": 1})
    before, left = published(), iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = command("run", "s.yaml", "--jobs", 1, "--out", "out")
    assert (result.exit_code, "No space left" in result.stderr) == (1, True)
    assert published() == before
    assert counts()[0] == min(writes, 11)
    assert_same_tables(run(scenario, out="out"), run(scenario))


def test_a_kill_between_renames_is_completed_by_the_next_command(here):
    with open_folder(here / "out") as folder:
        folder.publish({"report.html": b"old", "report.pdf": b"old", "stale.csv": b"old"}, {})
    script = """
import os, pathlib
from testbed.runs.folder import open_folder
replace, calls = pathlib.Path.replace, []
pathlib.Path.replace = lambda *paths: os._exit(9) if len(calls) == 2 else calls.append(replace(*paths))
with open_folder(pathlib.Path("out")) as folder:
    folder.publish({"report.html": b"new", "report.pdf": b"new"}, {})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    with open_folder(here / "out"):
        assert {path.name: content for path, content in published().items() if path.suffix != ".json"} == {
            "report.html": b"new",
            "report.pdf": b"new",
        }


def test_only_what_is_new_is_computed(scenario, here, monkeypatch):
    assert counts() == (0, 11)
    assert counts("--set", "audit.alpha=0.01", "--set", "audit.expect.ips=unbiased") == (11, 0)
    assert counts("--set", "benchmark.models=[popularity, {kind: wmf, rounds: 2, trials: 1}]") == (5, 2)
    assert counts("--set", "sweep.audit.replications=[20, 30]") == (11, 2)
    (here / "r.csv").write_text((here / "r.csv").read_text().replace("0.3", "0.4", 1))
    assert counts() == (9, 2)
    for stored in (here / "out/.testbed/tasks").iterdir():
        stored.write_bytes(stored.read_bytes()[:100])
    assert counts() == (0, 11)
    upgraded = identity.environment() | {"numpy": "99"}
    monkeypatch.setattr(identity, "environment", lambda: upgraded)
    assert counts() == (0, 11)


def test_files_that_are_not_ours_are_never_deleted_or_replaced(scenario, here):
    run(scenario, out="out")
    for name in "notes.txt", "fits.csv", "results/mine.parquet":
        (here / "out" / name).write_text("mine")
    run(scenario, out="out", overrides={"benchmark": False})
    assert not (here / "out/benchmark.csv").exists()
    assert [content for content in published().values() if content == b"mine"] == [b"mine"] * 3
    for name in "report.html", "manifest.json":
        (here / name.upper()).mkdir()
        (here / name.upper() / name).write_text("{}")
        with pytest.raises(InputError, match="not ours"):
            run(scenario, out=name.upper())
        assert [path.name for path in (here / name.upper()).iterdir()] == [name]


def test_less_memory_means_fewer_workers(scenario, monkeypatch):
    tasks = plan(load(scenario, {"benchmark.replications": 20}))
    roomy = allocate(tasks, 4)
    monkeypatch.setattr(memory, "available_memory", lambda: roomy.memory * 0.7)
    tight = allocate(tasks, 4)
    assert (roomy.workers, roomy.threads, tight.workers, tight.threads) == (4, 1, 2, 2)


def test_a_cluster_gives_the_same_tables_though_a_worker_is_killed(scenario, here, tmp_path_factory):
    elsewhere, processes = tmp_path_factory.mktemp("cluster"), []
    listing = elsewhere / "scheduler.json"

    def start(*arguments):
        local = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            listing,
        ]
        dask = [sys.executable, "-m", "dask", *arguments, *local]
        processes.append(subprocess.Popen(dask, cwd=elsewhere, stderr=subprocess.DEVNULL))

    unbroken = run(scenario)
    try:
        start("scheduler", "--port", "0")
        wait_for(lambda: listing.exists() and listing.read_text().endswith("}"))
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        (here / "hang").touch()
        address = json.loads(listing.read_text())["address"]
        processes.append(
            subprocess.Popen(
                [TESTBED, "run", "s.yaml", "--out", "out", "--scheduler", address], stderr=subprocess.DEVNULL
            )
        )
        wait_for((here / "hanging").exists)
        # From here on the workers could not read these even if they shared our disk.
        for name in "r.csv", "faults.py":
            (here / name).rename(here / f"{name}.away")
        wait_for(lambda: bool(pid := (here / "pid").read_text()) and os.kill(int(pid), signal.SIGKILL) is None)
        (here / "hang").unlink()
        assert processes[-1].wait(180) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for name in "r.csv", "faults.py":
        (here / f"{name}.away").rename(here / name)
    assert counts() == (11, 0)
    assert_same_tables(run(scenario, out="out"), unbroken)
