"""The whole command, from start to reports: against an earlier release, and on a new installation."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Row

ROOT, EARLIER_RELEASE = Path(__file__).parents[1], "6096455"
TURNS = 7
STANDARD = "world: {users: 15400, items: 1000, relevance: {mean: 0.137}}\naudit: {replications: 1000}\n"


def seconds(source: Path, scenario: Path, cores: int, *flags: str, **environment: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from testbed.cli import app; app()", "run", str(scenario), *flags]
        # An installed package has its bytecode.
        environment = {**os.environ, "PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "", **environment}
        start = time.perf_counter()
        subprocess.run([*command, "--jobs", str(cores)], cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def against_release(cores: int) -> Iterator[Row]:
    """The two releases take turns, after a run each that compiles."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.run(
            ["git", "archive", EARLIER_RELEASE, "testbed"], cwd=ROOT, capture_output=True, check=True
        )
        subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
        (standard := folder / "standard.yaml").write_text(STANDARD)
        runs = ("the default audit", standard, 0.75), ("the quickstart", ROOT / "scenarios/quickstart.yaml", 0.7)
        for work, scenario, most in runs:
            _, *turns = ([seconds(source, scenario, cores) for source in (folder, ROOT)] for _ in range(1 + TURNS))
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            figures = f"{theirs:.3g} s", f"{ours:.3g} s", f"{ours / theirs:.2f}× its time"
            check = f"commit {EARLIER_RELEASE}; the median of {TURNS}"
            yield Row(f"`testbed run`: {work}, with reports", *figures, f"≤ {most}×", ours / theirs <= most, check)


def quickstart(cores: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for state in "with its first compilation", "again":
            spent = seconds(ROOT, ROOT / "scenarios/quickstart.yaml", cores, NUMBA_CACHE_DIR=cache)
            yield Row(f"`testbed run`: the quickstart, {state}", "", f"{spent:.0f} s", "", "< 60 s", spent < 60)
