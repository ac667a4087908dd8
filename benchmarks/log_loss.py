"""Log-loss Rel-MF against full-batch dense Adam in NumPy, each timed until it reaches the same held-out loss."""

import time
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import Row, faster, standard_clicks
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.data import Factored
from testbed.models import RelMF
from testbed.models.folds import Fold
from testbed.models.objective import Objective

LEARNING_RATES = 0.03, 0.1, 0.3
ROUNDS = 12


def dense_adam(targets: np.ndarray, mask: np.ndarray, l2: float, rate: float) -> Iterator[Factored]:
    """The same model and penalty, from the best constant; yields every five steps."""
    generator, mean = np.random.default_rng(0), targets[mask > 0].mean()
    users, items = (0.05 * generator.standard_normal((size, 18), np.float32) for size in targets.shape)
    users[:, 16:], items[:, 16:] = (0, 1), (1, np.log(mean / (1 - mean)))
    moments = [np.zeros((2, *table.shape), np.float32) for table in (users, items)]
    for step in count(1):
        slopes = (1 / (1 + np.exp(-(users @ items.T))) - targets) * mask
        gradients = slopes @ items, slopes.T @ users
        for table, gradient, moment, bias in zip((users, items), gradients, moments, (16, 17), strict=True):
            gradient[:, :16] += 2 * l2 * table[:, :16]
            gradient[:, bias] += 0.2 * l2 * (table[:, bias] - table[:, bias].mean())
            gradient[:, 33 - bias] = 0
            moment[0], moment[1] = 0.9 * moment[0] + 0.1 * gradient, 0.999 * moment[1] + 0.001 * gradient**2
            table -= rate * moment[0] / (1 - 0.9**step) / (np.sqrt(moment[1] / (1 - 0.999**step)) + 1e-8)
        if step % 5 == 0:
            yield Factored(users, items)


def curve(rounds: Iterator[Factored], held_out: Objective) -> list[tuple[float, float]]:
    """Seconds of training so far, and the held-out loss, whose evaluation is not counted."""
    points, spent, began = [], 0.0, time.perf_counter()
    for model in islice(rounds, ROUNDS):
        spent += time.perf_counter() - began
        points.append((spent, held_out.value(model)))
        began = time.perf_counter()
    return points


def rows(cores: int) -> Iterator[Row]:
    observed, model = standard_clicks(), RelMF()
    training, validation = Fold.everything(observed.shape, Seed(0)).split(0.2)
    held_out = Objective(model.cell_loss(observed), observed, validation)
    with use_threads(cores):
        l2 = model.fit(observed).chosen["l2"]
        ours = curve(model.train(observed, training, l2, Seed(0)), held_out)
    mask = training.contains(np.arange(observed.shape[0])[:, None], np.arange(observed.shape[1])).astype(np.float32)
    targets = (observed.clicks.toarray() / observed.require_theta().matrix).astype(np.float32)
    with threadpool_limits(cores):
        theirs = [point for rate in LEARNING_RATES for point in curve(dense_adam(targets, mask, l2, rate), held_out)]
    goal = max(min(loss for _, loss in points) for points in (ours, theirs)) * 1.0001
    seconds = [min(spent for spent, loss in points if loss <= goal) for points in (theirs, ours)]
    yield faster(
        "Rel-MF, log loss, to the same held-out loss", *seconds, 5, "within 0.01%; the baseline's best of 3 step sizes"
    )
