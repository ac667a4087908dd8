import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from joblib import Memory, Parallel, delayed

from testbed.data import Observed
from testbed.runs.identity import environment
from testbed.worlds import Synthetic

STORE = Path(__file__).parents[1] / "reports/results"


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    ours: str
    result: str
    target: str
    met: bool
    check: str = ""


def standard(users: int = 15_400, items: int = 1000) -> Synthetic:
    """About 130,000 clicks at the default size."""
    return Synthetic(users=users, items=items, relevance={"mean": 0.137})


@cache
def standard_clicks() -> Observed:
    return standard().build().observe()


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least time of several runs, so that compilation does not count."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
    return best, result


def faster(work: str, theirs: float, ours: float, target: float, check: str) -> Row:
    return Row(
        work,
        f"{theirs:.3g} s",
        f"{ours:.3g} s",
        f"{theirs / ours:.3g}× faster",
        f"≥ {target}×",
        theirs / ours >= target,
        check,
    )


def each_case(work: Callable[..., Any], cases: list[tuple[Any, ...]]) -> list[Any]:
    """Run on all cores. A case is stored until the package or a benchmark's source changes."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(b"\0".join([repr(environment()).encode(), *sources])).hexdigest()[:16]
    stored = Memory(STORE / f"cases-{digest}", verbose=0).cache(work)
    return Parallel(-1)(delayed(stored)(*case) for case in cases)
