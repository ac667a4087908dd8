"""The shipped loop as a whole command, and whether a round slows down as its log grows."""

import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from benchmarks.command import ROOT, seconds
from benchmarks.common import Row
from testbed.core.parallel import use_threads
from testbed.models import LikelihoodMF, NaiveMF, RelMF
from testbed.scenario.sweep import load
from testbed.studies.feedback.loop import rounds

SCENARIO = ROOT / "scenarios/feedback.yaml"
# Tuning would vary the number of steps from round to round, which is not the cost of the log.
# The penalty is strong enough that Rel-MF does not run away in 100 rounds.
FIXED = {"l2": 500, "rounds": 10, "tune": False}


def rows(cores: int) -> Iterator[Row]:
    spent = seconds(ROOT, SCENARIO, cores)
    yield Row("`testbed run`: feedback.yaml", "", f"{spent:.0f} s", "", "< 180 s", spent < 180)
    scenario = load(SCENARIO, {"feedback.rounds": 100}).points[0].scenario
    for name, model in ("naive MF", NaiveMF), ("Rel-MF", RelMF), ("likelihood MF", LikelihoodMF):
        with use_threads(1):
            loop = rounds(scenario.source, model(**FIXED), scenario.studies["feedback"], 0)
            spans = [later - earlier for earlier, later in pairwise(time.perf_counter() for _ in loop)]
        early, late = np.median(spans[:10]), np.median(spans[-10:])
        work, ratio = f"A round of {name}: the last ten of 100 against the first ten", late / early
        yield Row(work, f"{early:.2g} s", f"{late:.2g} s", f"{ratio:.2f}× the time", "no growth", ratio < 1.15)
