"""Store a small run of every study as one release wrote it, in tests/stored/COMMIT.zip.

Usage: python -m tools.store_runs COMMIT
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from testbed.core.seeds import Seed
from testbed.worlds import Synthetic
from testbed.worlds.traffic import impression_tables

ROOT = Path(__file__).parents[1]
QUICK = {"factors": 2, "rounds": 2, "trials": 1}
MODELS = [{"kind": "naive_mf"} | QUICK, {"kind": "relmf"} | QUICK, "ips_popularity"]
BENCHMARK = {"replications": 3, "metrics": ["ndcg@5", "log_loss"], "models": MODELS}


def write_inputs(folder: Path) -> None:
    world = Synthetic(users=80, items=12, exposure={"kind": "ranked", "k": 3, "exploration": 0.4}).build()
    log = pa.concat_tables(impression_tables(world, 30, Seed(0))).to_pandas()
    log.to_csv(folder / "impressions.csv", index=False)
    users, items = Synthetic(users=80, items=12).build().observe().clicked_cells
    pd.DataFrame({"user": users, "item": items}).to_csv(folder / "clicks.csv", index=False)
    cells = pd.DataFrame(np.indices(world.shape).reshape(2, -1).T, columns=["user", "item"])
    gamma = world.gamma().ravel()
    liked = np.random.default_rng(0).random(len(gamma)) < gamma
    cells.assign(click=1 * liked).sample(frac=0.5, random_state=0).to_csv(folder / "test.csv", index=False)
    cells.assign(score=gamma).to_csv(folder / "good.csv", index=False)
    cells.assign(score=1 - gamma).to_csv(folder / "poor.csv", index=False)


def scenarios(source: Path) -> Iterator[tuple[str, dict]]:
    """Only the studies that this release has."""
    studies = source / "testbed/studies"
    world = {
        "world": {"users": 30, "items": 12},
        "audit": {"replications": 20, "losses": "log", "predictions": "popularity", "estimators": ["naive", "ips"]},
        "metric_audit": {"replications": 20, "metrics": "dcg@3"},
        "benchmark": BENCHMARK | {"models": [*MODELS, {"kind": "oracle"} | QUICK]},
    }
    if (studies / "feedback").exists():
        world["audit"]["estimators"].append("dr")
        world["benchmark"] |= {"best_by_gamma": True}
        loop = {"rounds": 2, "slate": 3, "replications": 2, "models": ["popularity", "click_rate"]}
        sweep = {"feedback.exploration": [0.1, 0.5]}
        yield "loop", {"world": world["world"], "worlds": 2, "feedback": loop, "sweep": sweep}
    if (studies / "audit/steps").exists():
        world["audit"]["steps"] = "mine:naive"
    if (studies / "advice").exists():
        yield "advice", {"data": {"train": "impressions.csv", "impressions": True}, "advice": {"floors": 0.3}}
    yield "world", world
    yield "held-out", {"data": {"train": "clicks.csv"}, "benchmark": BENCHMARK}
    yield "test-file", {"data": {"train": "clicks.csv", "test": "test.csv"}, "benchmark": BENCHMARK}


def commands(source: Path, folder: Path) -> Iterator[tuple[str, list[str]]]:
    for name, scenario in scenarios(source):
        (folder / f"{name}.yaml").write_text(json.dumps(scenario), "utf-8")
        yield name, ["run", f"{name}.yaml"]
    yield "diagnosis", ["diagnose", "clicks.csv"]
    if (source / "testbed/studies/evaluate").exists():
        yield "evaluate", ["evaluate", "impressions.csv", "good.csv", "poor.csv"]


def main(commit: str) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(ROOT / f"tests/stored/{commit}.zip", "x", zipfile.ZIP_DEFLATED) as stored,
    ):
        folder = Path(scratch)
        (source := folder / "source").mkdir()
        archive = subprocess.run(["git", "archive", commit, "testbed"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "x"], cwd=source, input=archive.stdout, check=True)
        write_inputs(folder)
        (folder / "mine.py").write_text("def naive(scores, clicks, theta): return ((scores - clicks) ** 2).mean()")
        environment = os.environ | {"PYTHONPATH": str(source)}
        for name, arguments in commands(source, folder):
            program = [sys.executable, "-c", "from testbed.cli import app; app()"]
            subprocess.run(
                [*program, *arguments, "--out", name, "--jobs", "1"], cwd=folder, env=environment, check=True
            )
            for file in folder / name / "manifest.json", *sorted((folder / name / "results").iterdir()):
                stored.write(file, file.relative_to(folder))


if __name__ == "__main__":
    main(sys.argv[1])
