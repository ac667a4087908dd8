"""Growth with users, and whole runs at large sizes with their peak memory."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from benchmarks.audit import our_audit
from benchmarks.common import Row, standard, timed
from benchmarks.small import TESTBED
from testbed.core.parallel import use_threads
from testbed.models import WMF, RelMF

SCENARIOS = Path(__file__).parents[1] / "scenarios"


class Measured(NamedTuple):
    """Memory is in GB: the resident size of all the run's processes together, sampled every 20 ms."""

    succeeded: bool
    seconds: float
    peak: float
    predicted: float

    def row(self, work: str, gigabytes: float, seconds: float = np.inf) -> Row:
        is_within = self.peak < gigabytes and self.seconds < seconds and 0.5 <= self.predicted / self.peak <= 2
        target = f"< {gigabytes} GB" + (f", < {seconds:.0f} s" if seconds < np.inf else "")
        check = f"`check` predicted {self.predicted:.2f} GB"
        return Row(
            work, "", f"{self.seconds:.0f} s", f"{self.peak:.2f} GB", target, self.succeeded and is_within, check
        )


def measured_run(scenario: Path, folder: Path, cores: int) -> Measured:
    options = [str(scenario), "--jobs", str(cores), "--data-dir", str(folder)]
    plan = subprocess.run([TESTBED, "check", *options], capture_output=True, text=True, check=True).stdout
    began = time.perf_counter()
    peak = 0.0
    process = psutil.Popen([TESTBED, "run", *options, "--out", str(folder / "out")], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]) / 1e9)
        time.sleep(0.02)
    predicted = float(re.findall(r"about ([\d.]+) GB", plan)[0])
    return Measured(process.returncode == 0, time.perf_counter() - began, peak, predicted)


def whole_run(work: str, scenario: Path, folder: Path, cores: int, gigabytes: float, seconds: float = np.inf) -> Row:
    return measured_run(scenario, folder, cores).row(work, gigabytes, seconds)


def random_pairs(users: int, items: int, count: int, skew: float, tastes: float = 0.3) -> pd.DataFrame:
    """Distinct pairs with long-tailed items and twenty groups of taste, ids from 1."""
    generator = np.random.default_rng(count)
    chances = np.arange(1.0, items + 1) ** -skew
    user, item = (
        generator.integers(users, size=int(1.3 * count)),
        generator.choice(items, int(1.3 * count), p=chances / chances.sum()),
    )
    item = np.where(generator.random(len(item)) < tastes, item - item % 20 + user % 20, item)
    user, item = np.divmod(generator.permutation(np.unique(user * items + item))[:count], items)
    return pd.DataFrame({"user": user + 1, "item": item + 1})


def growth(cores: int) -> Iterator[Row]:
    def fit(model: WMF | RelMF, users: int) -> float:
        observed = standard(users).build().observe()
        with use_threads(cores):
            return timed(lambda: model.fit(observed), 2)[0]

    for work, seconds in (
        ("audit", lambda users: our_audit(cores, users=users, repeats=2)[0]),
        ("WMF", lambda users: fit(WMF(factors=64, l2=30, rounds=15, tune=False), users)),
        ("log-loss Rel-MF", lambda users: fit(RelMF(l2=1000, rounds=4, tune=False), users)),
    ):
        few, many = seconds(15_400), seconds(154_000)
        yield Row(
            f"Ten times the users: {work}",
            f"{few:.3g} s",
            f"{many:.3g} s",
            f"{many / few:.1f}× the time",
            "≤ 12×",
            many <= 12 * few,
        )


def rows(cores: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenario = folder / "scenario.yaml"
        audit = {"replications": 1000, "losses": "log", "predictions": "noisy_truth"}
        scenario.write_text(json.dumps({"world": {"users": 100_000, "items": 10_000}, "audit": audit}))
        yield whole_run("Audit of 100,000 × 10,000, with reports", scenario, folder, cores, 2)

        (folder / "yahoo-r3").mkdir()
        for part, users, count, skew in ("train", 15_400, 311_704, 0.7), ("test", 5400, 54_000, 0):
            pairs = random_pairs(users, 1000, count, skew)
            pairs["rating"] = np.random.default_rng(0).integers(1, 6, len(pairs))
            path = folder / f"yahoo-r3/ydata-ymusic-rating-study-v1_0-{part}.txt"
            pairs.to_csv(path, sep="\t", header=False, index=False)
        yield whole_run(
            "yahoo_r3.yaml on generated files of that size", SCENARIOS / "yahoo_r3.yaml", folder, cores, 2, 600
        )

        scenario = on_a_large_log(folder, [{"kind": "wmf", "weight": 5}, {"kind": "relmf", "link": "identity"}])
        yield whole_run("20 million clicks: read, tune WMF and squared-loss Rel-MF", scenario, folder, cores, 4)


def diagnosis_rows(cores: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenario = on_a_large_log(folder, [])
        sample = random_pairs(200_000, 30_000, 600_000, 0, tastes=0)
        sample.assign(click=1 * (np.arange(len(sample)) % 5 == 0)).to_csv(folder / "random.csv", index=False)
        for work, test in ("alone", {}), ("with 600,000 random rows", {"test": "random.csv"}):
            scenario.write_text(json.dumps({"data": {"train": "log.csv"} | test, "diagnosis": {}}))
            yield whole_run(f"20 million clicks: diagnose them {work}", scenario, folder, cores, 4)


def on_a_large_log(folder: Path, models: list) -> Path:
    """Write 20 million clicks, and return a scenario that fits these models to them."""
    random_pairs(200_000, 30_000, 20_000_000, 0.6).to_csv(folder / "log.csv", index=False)
    random_pairs(2000, 30_000, 40_000, 0).assign(click=np.arange(40_000) % 2).to_csv(folder / "test.csv", index=False)
    benchmark = {"replications": 1, "metrics": "ndcg@10", "models": models}
    scenario = folder / "scenario.yaml"
    scenario.write_text(json.dumps({"data": {"train": "log.csv", "test": "test.csv"}, "benchmark": benchmark}))
    return scenario
