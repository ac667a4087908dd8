"""Faults, and the same tables after each."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import TESTBED, assert_same_tables, command, run, without_workers

from testbed import InputError
from testbed.runs import identity, memory
from testbed.runs.folder import open_folder
from testbed.runs.plan import allocate, plan
from testbed.runs.store import StoredOutput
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


def write_scenario(here, users, items):
    """It has an input file and a plug-in."""
    (here / "faults.py").write_text(FAULTS)
    pd.DataFrame([[0.3] * items] * users).to_csv("r.csv", header=False, index=False)
    estimators = ["ips", "nonnegative_ips", {"kind": "ips", "propensity": "popularity", "label": "estimated"}]
    models = [{"kind": "relmf", "trials": 1}, {"kind": "wmf", "tune": False}, {"kind": "expomf", "tune": False}]
    models = [model | {"rounds": 2, "factors": 4} for model in models]
    content = {
        "world": {"users": users, "items": items},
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


@pytest.fixture
def scenario(here, no_figures):
    return write_scenario(here, 40, 20)


@pytest.fixture
def in_blocks(here, no_figures):
    """Several blocks of users, whose sums must not depend on who computes them."""
    return write_scenario(here, 500, 300)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def counts(*arguments):
    """Tasks found stored, and tasks computed."""
    with without_workers():
        words = command("run", "s.yaml", "--jobs", 1, "--out", "out", *arguments).stderr.split()
    return int(words[2]), int(words[4])


def published(folder="out"):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and ".testbed" not in path.parts
    }


@pytest.mark.slow
def test_workers_threads_and_a_dead_worker_change_nothing(in_blocks, here):
    unbroken = run(in_blocks)
    (here / "die once").touch()
    assert_same_tables(run(in_blocks, jobs=2), unbroken)
    assert not (here / "die once").exists()
    one_task = {"benchmark": False, "audit.replications": 1000}
    allocation = allocate(plan(load(in_blocks, one_task)), 2)
    assert (allocation.workers, allocation.threads) == (1, 2)
    assert_same_tables(run(in_blocks, jobs=2, overrides=one_task), run(in_blocks, overrides=one_task))


# Only a fork inherits the change to `perform`.
DIES_ONCE_IN_A_FORK = """
import contextlib, os
from testbed.cli import app
from testbed.runs import execute

def perform(*arguments, original=execute.perform):
    with contextlib.suppress(FileNotFoundError):
        os.unlink("die once")
        os._exit(1)
    return original(*arguments)

execute.perform = perform
app()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forked_workers_and_the_death_of_one_change_nothing(scenario, here):
    content = json.loads(scenario.read_text())
    del content["benchmark"]["models"][-1]
    scenario.write_text(json.dumps(content))
    (here / "die once").touch()
    subprocess.run([sys.executable, "-c", DIES_ONCE_IN_A_FORK, "run", "s.yaml", "--out=out", "--jobs=2"], check=True)
    assert not (here / "die once").exists()
    assert counts()[1] == 0
    assert_same_tables(run(scenario, out="out"), run(scenario))


@pytest.mark.slow
def test_a_task_that_always_kills_its_worker_is_reported_and_the_others_finish(scenario, here):
    (here / "always die").touch()
    with pytest.warns(UserWarning, match="replication 1.*worker died every time"):
        assert list(run(scenario, jobs=2, out="out").fits.status) == ["ok"] * 7 + ["failed"]
    (here / "always die").unlink()
    assert counts() == (10, 1)


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("writes", [2, 14], ids=["while storing", "while publishing"])
def test_a_full_disk_loses_nothing(scenario, monkeypatch, writes):
    run(scenario, out="out", overrides={"seed": 1})
    before, left = published(), iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, without_workers():
        patch.setattr(os, "fsync", fsync)
        result = command("run", "s.yaml", "--jobs", 1, "--out", "out")
    assert (result.exit_code, "No space left" in result.stderr) == (1, True)
    assert published() == before
    assert counts()[0] == min(writes, 11)
    assert_same_tables(run(scenario, out="out"), run(scenario))


@pytest.mark.slow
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


@pytest.mark.slow
def test_only_what_is_new_is_computed(scenario, here, monkeypatch):
    assert counts() == (0, 11)
    assert counts("--set", "audit.alpha=0.01", "--set", "audit.expect.ips=unbiased") == (11, 0)
    assert counts("--set", "benchmark.models=[popularity, {kind: wmf, tune: false, rounds: 2, factors: 4}]") == (5, 2)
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


def test_less_memory_means_fewer_workers(in_blocks, monkeypatch):
    tasks = plan(load(in_blocks, {"benchmark.replications": 20}))
    roomy = allocate(tasks, 4)
    monkeypatch.setattr(memory, "available_memory", lambda: roomy.memory * 0.7)
    tight = allocate(tasks, 4)
    assert (roomy.workers, roomy.threads, tight.workers, tight.threads) == (4, 1, 2, 2)


@pytest.mark.slow
def test_a_cluster_gives_the_same_tables_though_a_worker_is_killed(in_blocks, here, tmp_path_factory):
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

    unbroken = run(in_blocks)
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
    assert_same_tables(run(in_blocks, out="out"), unbroken)


SMALL = {"world": {"users": 5, "items": 4}, "audit": {"replications": 9}, "sweep": {"seed": [0, 1, 2]}}


def test_any_flipped_bit_in_a_stored_task_is_noticed(tmp_path):
    stored = StoredOutput(tmp_path / "task.zip")
    stored.write({"table": pd.DataFrame({"a": [1.5]}), "array": np.arange(3)})
    assert (stored.is_whole(), stored["table"].a[0], list(stored["array"])) == (True, 1.5, [0, 1, 2])
    whole = stored.path.read_bytes()
    for place, byte in enumerate(whole):
        stored.path.write_bytes(whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :])
        assert not stored.is_whole()


def test_following_the_advice_mends_a_truncated_manifest(here, no_figures):
    (here / "s.yaml").write_text(json.dumps(SMALL))
    counts()
    (here / "out/manifest.json").write_bytes((here / "out/manifest.json").read_bytes()[:99])
    for arguments in ("run", "s.yaml", "--out", "out"), ("report", "out"):
        assert "Move everything but .testbed out" in command(*arguments).stderr
    for path in (here / "out").glob("[!.]*"):
        path.rename(here / path.name)
    assert counts() == (9, 0)


def test_a_stale_lock_without_flock_names_the_file_to_delete(here, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with warnings.catch_warnings(action="ignore"):
        with open_folder(here / "out"), pytest.raises(InputError, match="delete") as refusal, open_folder(here / "out"):
            pass
        lock = Path(str(refusal.value).rpartition("delete ")[2].rstrip("."))
        lock.write_text("1\nanother-host\n")
        with pytest.raises(InputError, match="delete"), open_folder(here / "out"):
            pass
        lock.unlink()
        with open_folder(here / "out") as folder:
            folder.publish({"report.html": b"new"}, {})
    assert (here / "out/report.html").exists()


@pytest.mark.slow
def test_outputs_on_disk_give_the_same_tables_and_outlive_the_folder(here, monkeypatch, no_figures):
    in_memory = run(SMALL)
    monkeypatch.setattr("testbed.runs.store.HELD_BYTES", 0)
    monkeypatch.setattr("testbed.core.spooled.IN_MEMORY_BYTES", 1)
    stored = run(SMALL, out="out")
    assert len(pd.read_csv("out/clipping.csv")) == len(in_memory.clipping)
    run(SMALL | {"sweep": {}}, out="out")
    for results in run(SMALL), stored, pickle.loads(pickle.dumps(run(SMALL))):
        assert_same_tables(results, in_memory)
    assert list(in_memory.audit_draws.groupby("seed").size()) == [9 * 20] * 3


@pytest.mark.slow
def test_memory_does_not_grow_with_the_draws_of_a_sweep(monkeypatch):
    monkeypatch.setattr("testbed.runs.store.HELD_BYTES", 0)
    monkeypatch.setattr("testbed.core.spooled.IN_MEMORY_BYTES", 2**16)
    audit = {"replications": 20_000, "estimators": "naive", "losses": "log"}
    run(SMALL)
    peaks = []
    for points in 2, 12:
        tracemalloc.start()
        run(SMALL | {"audit": audit, "sweep": {"seed": range(points)}})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
