"""Full-ranking nDCG against pytrec_eval, and the start-up time."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytrec_eval

from benchmarks.common import Row, faster, timed
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking

TESTBED = str(Path(sys.executable).with_name("testbed"))


def rows(cores: int) -> Iterator[Row]:
    """Both on one core. Building pytrec_eval's dictionaries is not counted."""
    scores, draws = np.random.default_rng(0).random((2, 5400, 1000))
    gains, names = draws < 0.05, [str(item) for item in range(1000)]
    relevant = {str(user): {names[item]: 1 for item in np.flatnonzero(row)} for user, row in enumerate(gains)}
    ranked = {str(user): dict(zip(names, row.tolist(), strict=True)) for user, row in enumerate(scores)}
    theirs, found = timed(lambda: pytrec_eval.RelevanceEvaluator(relevant, {"ndcg_cut.10"}).evaluate(ranked), 2)
    ours, values = timed(lambda: Ranking(scores, gains, np.ones_like(gains), 10).per_user(Metric("ndcg", 10)))
    gap = abs(values.mean() - np.mean([each["ndcg_cut_10"] for each in found.values()]))
    yield faster("Full-ranking nDCG@10, 5,400 × 1,000", theirs, ours, 20, f"means differ by {gap:.0e}")
    seconds, _ = timed(lambda: subprocess.run([TESTBED, "--help"], capture_output=True, check=True), 5)
    yield Row("`testbed --help`", "", f"{seconds:.2f} s", "", "< 0.5 s", seconds < 0.5)
