"""What a task will need: its peak memory, and a rough amount of work by which tasks are ordered."""

from pathlib import Path

import psutil

from testbed.costs import Cost, Size
from testbed.estimators.base import PairwiseEstimator
from testbed.estimators.propensities import KnownPropensity
from testbed.scenario.schema import Scenario
from testbed.simulation.monte_carlo import BATCH_REPLICATIONS, REPLAY_BYTES
from testbed.sources import dataset
from testbed.studies.audit.losses import needs_whole_matrix
from testbed.studies.audit.options import Audit, MetricAudit
from testbed.studies.audit.pointwise import has_item_weights
from testbed.studies.diagnosis.from_log import FromLog

# Python with NumPy, pandas and Numba loaded.
PROCESS_BYTES = 300e6


def size_of(scenario: Scenario) -> Size:
    users, items = scenario.shape
    if scenario.data:
        clicks = dataset.load(scenario.data).observed.clicks.nnz
        files = [file for file in (scenario.data.train, scenario.data.test) if file]
        return Size(users, items, clicks, 10 * clicks, False, 3 * sum(file.size for file in files))
    recipe = scenario.recipe
    if isinstance(recipe, FromLog):
        clicks = recipe.clicks()[0].clicks.nnz
        return Size(users, items, clicks, 3 * recipe.log.size + 100 * clicks + 500 * (users + items), True)
    return recipe.estimated_size()


def describing(size: Size) -> Cost:
    return Cost(max(size.reading, size.resident + 200 * size.block), size.cells)


def auditing(size: Size, audit: Audit) -> Cost:
    targets, batch = len(audit.predictions) * len(audit.losses), min(audit.replications, BATCH_REPLICATIONS)
    rows = targets * len(audit.estimators)
    memory = size.resident + 16 * size.block * (12 + 3 * targets + rows) + 100 * rows * audit.replications
    memory += 250 * rows * size.items
    work = rows * (size.cells + audit.replications * size.clicks / 4)
    if by_item := sum(map(has_item_weights, audit.estimators)):
        memory += size.items * batch * (40 + 32 * by_item)
    if not all(isinstance(estimator.propensity, KnownPropensity) for estimator in audit.estimators):
        memory += 50 * size.clicks
    if slow := sum(map(needs_whole_matrix, audit.estimators)):
        memory += 8 * size.cells * (10 + 2 * targets + 2 * slow) + 2 * min(REPLAY_BYTES, size.cells * batch)
        work += slow * targets * size.cells * audit.replications
    if pairwise := sum(isinstance(estimator, PairwiseEstimator) for estimator in audit.estimators):
        memory += 100 * size.items**2 + 60 * audit.replications * size.block * size.clicks / size.cells
        work += pairwise * len(audit.predictions) * size.cells * size.items * (1 + audit.replications / 50)
    return Cost(memory, work)


def auditing_metrics(size: Size, audit: MetricAudit) -> Cost:
    matrices = 10 + len(audit.rankers) * len(audit.metrics)
    replay = 2 * min(REPLAY_BYTES, size.cells * audit.replications)
    return Cost(size.resident + 8 * size.cells * matrices + replay, size.cells * audit.replications)


def available_memory() -> float:
    """The least of the machine's free memory, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
