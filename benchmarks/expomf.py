"""ExpoMF against a dense solve for each row, as published."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import Row, faster, standard_clicks, timed
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.data import Factored
from testbed.models.folds import Fold
from testbed.models.solvers.exposure_em import ExposureEM
from testbed.models.solvers.least_squares import random_factors

FACTORS, ITERATIONS, L2, EXPOSURE = 200, 10, 5.0, 0.1


def density(residuals: np.ndarray) -> np.ndarray:
    return np.exp(-(residuals**2) / 2) / np.float32(np.sqrt(2 * np.pi))


def objective(y: np.ndarray, model: Factored, mu: np.ndarray) -> float:
    scores = (model.user_factors @ model.item_factors.T).astype(float)
    likelihood = np.log(mu * density(y - scores) + (1 - y) * (1 - mu)).sum()
    return likelihood - L2 / 2 * sum(np.square(table, dtype=float).sum() for table in vars(model).values())


def published(y: np.ndarray, model: Factored, mu: np.ndarray, pool: ThreadPoolExecutor) -> tuple[Factored, np.ndarray]:
    def exposure(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        joint = mu * density(users @ items.T)
        return np.where(y, 1, joint / (joint + 1 - mu)).astype(np.float32)

    def solve(weights: np.ndarray, clicks: np.ndarray, other: np.ndarray) -> np.ndarray:
        ridge = L2 * np.eye(FACTORS, dtype=np.float32)
        return np.array(
            list(pool.map(lambda a, own: np.linalg.solve(other.T * a @ other + ridge, own @ other), weights, clicks))
        )

    users = solve(exposure(model.user_factors, model.item_factors), y, model.item_factors)
    items = solve(exposure(users, model.item_factors).T, y.T, users)
    return Factored(users, items), exposure(users, items).mean(axis=0, dtype=float)


def rows(cores: int) -> Iterator[Row]:
    observed = standard_clicks()
    y = observed.clicks.toarray()
    start = Factored(*random_factors(observed.shape, FACTORS, L2, Seed(0))), np.full(observed.shape[1], EXPOSURE)
    solver = ExposureEM(observed, Fold.everything(observed.shape, Seed(0)), L2, 1.0, (1, 1))
    with use_threads(cores):
        ours, state = timed(lambda: next(islice(solver.iterations(*start), ITERATIONS - 1, None)), 2)
    began, reference = time.perf_counter(), start
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        for _ in range(ITERATIONS):
            reference = published(y, *reference, pool)
    theirs = time.perf_counter() - began
    gap = abs(objective(y, *state) / objective(y, *reference) - 1)
    check = f"objectives differ by {gap:.4%} after 10 iterations (limit 0.1%)"
    yield faster("ExpoMF: 200 factors, one EM iteration", theirs / ITERATIONS, ours / ITERATIONS, 30, check)
