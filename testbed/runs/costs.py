"""What a task will need: its peak memory, and a rough amount of work by which tasks are ordered."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from testbed.arrays import BLOCK_CELLS
from testbed.audit.losses import needs_whole_matrix
from testbed.audit.monte_carlo import BATCH_REPLICATIONS, REPLAY_BYTES
from testbed.audit.options import Audit, MetricAudit
from testbed.audit.pointwise import has_item_weights
from testbed.benchmark import dataset
from testbed.diagnosis.readings import FromLog
from testbed.estimators.base import PairwiseEstimator
from testbed.estimators.propensities import Distorted, KnownPropensity
from testbed.models import MF, LikelihoodMF, Model
from testbed.models.pairwise import HELD_OUT_SAMPLES, PairwiseMF
from testbed.models.tuning import TunedModel
from testbed.scenario.schema import Scenario
from testbed.worlds.recipes import Synthetic

# Python with NumPy, pandas and Numba loaded.
PROCESS_BYTES = 300e6
SAMPLE_USERS = 64


@dataclass(frozen=True)
class Cost:
    memory: float
    work: float


@dataclass(frozen=True)
class Size:
    """`resident` bytes stay in memory throughout a task; `reading` is the peak while its files are parsed."""

    users: int
    items: int
    clicks: float
    resident: float
    theta_by_cell: bool
    reading: float = 0.0

    @property
    def cells(self) -> int:
        return self.users * self.items

    @property
    def block(self) -> int:
        return min(self.cells, max(BLOCK_CELLS, self.items))

    @classmethod
    def of(cls, scenario: Scenario) -> "Size":
        users, items = scenario.shape
        if scenario.data:
            clicks = dataset.load(scenario.data).observed.clicks.nnz
            files = [file for file in (scenario.data.train, scenario.data.test) if file]
            return cls(users, items, clicks, 10 * clicks, False, 3 * sum(file.size for file in files))
        recipe = scenario.recipe
        if isinstance(recipe, FromLog):
            clicks = recipe.clicks()[0].clicks.nnz
            return cls(users, items, clicks, 3 * recipe.log.size + 100 * clicks + 500 * (users + items), True)
        if not isinstance(recipe, Synthetic):
            return cls(users, items, users * items / 10, 32 * users * items, True)
        resident = 8 * (users + items) * getattr(recipe.relevance, "rank", 0)
        if ":" in recipe.exposure.kind + recipe.relevance.kind or resident > 1e9:
            return cls(users, items, users * items / 10, resident, True)
        # The first users stand for all; they are the most active, so this errs on the high side.
        sample = recipe.model_copy(update={"users": min(users, SAMPLE_USERS)}).build()
        block = sample.block(slice(0, max(min(2, sample.users), sample.row_blocks[0].stop)))
        return cls(users, items, float(np.mean(block.click_chance)) * users * items, resident, len(block.theta) > 1)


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


def fitting(size: Size, model: Model) -> Cost:
    propensity, sees_relevance = model.needs()
    memory = size.resident + 200 * size.block + 20 * size.clicks + 200 * size.users + 12 * size.cells * sees_relevance
    if isinstance(propensity, KnownPropensity) and size.theta_by_cell:
        memory += size.cells * (8 + 8 * isinstance(model, LikelihoodMF | MF))
    if isinstance(propensity, Distorted) and (propensity.noise or size.theta_by_cell):
        memory += 8 * size.cells
    if ":" in model.kind:
        memory += 8 * size.cells
    if not isinstance(model, TunedModel):
        return Cost(max(memory, size.reading), size.cells)
    memory += 30 * size.clicks + 32 * model.factors * (size.users + size.items) + 40 * model.factors**2
    if isinstance(model, PairwiseMF):
        memory += 60 * size.clicks * max(model.samples, HELD_OUT_SAMPLES * model.holdout)
    return Cost(max(memory, size.reading), size.cells * (1 if model.tune is False else model.trials) * 20)


def available_memory() -> float:
    """The least of the machine's free memory, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
