"""Bayes MF's time against that of a tuned Rel-MF."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Row, timed
from testbed.core.parallel import use_threads
from testbed.models import BayesMF, RelMF
from testbed.scenario.sweep import load


def rows(cores: int) -> Iterator[Row]:
    """On one core, summed over one world of each regime."""
    points = load(Path(__file__).parents[1] / "scenarios/regimes.yaml").points
    draws = [point.scenario.source.world().observe() for point in points]
    with use_threads(1):
        theirs, ours = (timed(lambda own=own: [own.fit(each) for each in draws], 2)[0] for own in (RelMF(), BayesMF()))
    result = f"{ours / theirs:.1f}× its time"
    yield Row(
        "Bayes MF against tuned Rel-MF, seven regimes",
        f"{theirs:.3g} s",
        f"{ours:.3g} s",
        result,
        "≤ 10×",
        ours <= 10 * theirs,
    )
