"""The audit against vectorised float32 NumPy that draws O and R densely."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.common import Row, faster, standard, timed
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.studies.audit.losses.routes import audit_losses
from testbed.studies.audit.losses.study import Audit
from testbed.worlds.predictions import NoisyTruth

REPLICATIONS, BASELINE_REPLICATIONS = 1000, 20


def dense_audit(cores: int, estimated: bool) -> tuple[float, np.ndarray]:
    """Seconds, scaled to all replications, and the draws. Setting up is not counted."""
    world = standard().build()
    theta, gamma, r = (
        matrix.astype(np.float32) for matrix in (world.theta(), world.gamma(), NoisyTruth().whole(world))
    )
    up, down = -np.log(r), -np.log1p(-r)
    posterior = theta * (1 - gamma) / (1 - theta * gamma)

    def replicate(index: int) -> list[float]:
        generator = np.random.default_rng(index)
        exposed, relevant = (generator.random(world.shape, np.float32) < chance for chance in (theta, gamma))
        y = (exposed & relevant).astype(np.float32)
        used = theta[:1]
        if estimated:
            counts = np.maximum(y.sum(axis=0), 1)
            used = np.sqrt(counts / counts.max())
        unclicked, inverse, clipped = 1 - y, y / used, y / np.maximum(used, np.float32(0.1))
        weights = (
            (y, unclicked),
            (5 * y, unclicked),
            (y, unclicked * posterior),
            (inverse, 1 - inverse),
            (clipped, 1 - clipped),
        )
        return [float((first * up + second * down).mean()) for first, second in weights]

    with ThreadPoolExecutor(cores) as pool:
        seconds, draws = timed(lambda: list(pool.map(replicate, range(BASELINE_REPLICATIONS))), 1)
    return seconds * REPLICATIONS / BASELINE_REPLICATIONS, np.array(draws)


def our_audit(cores: int, estimated: bool = False, users: int = 15_400, repeats: int = 3) -> tuple[float, np.ndarray]:
    """Generating the world and the exact moments are counted."""
    propensity = {"propensity": "popularity"} if estimated else {}
    estimators = ["naive", "wmf", "expomf", {"kind": "ips"} | propensity, {"kind": "clipped_ips"} | propensity]
    options = Audit(replications=REPLICATIONS, losses="log", predictions="noisy_truth", estimators=estimators)
    with use_threads(cores):
        seconds, tables = timed(lambda: audit_losses(standard(users).build(), options, Seed(0)), repeats)
    return seconds, tables["audit_draws"].value.to_numpy().reshape(5, -1).T


def rows(cores: int) -> Iterator[Row]:
    for estimated, work, target in (
        (False, "Audit: 5 estimators, 1,000 replications", 100),
        (True, "The same, with θ estimated in each", 50),
    ):
        (theirs, literal), (ours, draws) = dense_audit(cores, estimated), our_audit(cores, estimated)
        gap = np.abs(literal.mean(axis=0) - draws.mean(axis=0)) / draws.std(axis=0) * np.sqrt(BASELINE_REPLICATIONS)
        yield faster(work, theirs, ours, target, f"means agree within {gap.max():.1f} standard errors")
