"""The audit of DR against dense NumPy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.audit import BASELINE_REPLICATIONS, REPLICATIONS
from benchmarks.common import Row, faster, standard, timed
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.models import ClickRate
from testbed.models.imputing import on_another_draw
from testbed.studies.audit.losses.routes import audit_losses
from testbed.studies.audit.losses.study import Audit
from testbed.worlds.predictions import NoisyTruth


def audit_rows(cores: int) -> Iterator[Row]:
    """Setting up is counted for us, and not for NumPy."""
    world = standard().build()
    guess = on_another_draw(ClickRate(), world).matrix
    theta, gamma, r, guess = (
        each.astype(np.float32) for each in (world.theta()[:1], world.gamma(), NoisyTruth().whole(world), guess)
    )
    up, down = -np.log(r), -np.log1p(-r)

    def replicate(index: int) -> float:
        generator = np.random.default_rng(index)
        seen, relevant = (generator.random(world.shape, np.float32) < chance for chance in (theta, gamma))
        weight = guess + ((seen & relevant) - seen * guess) / theta
        return float((weight * up + (1 - weight) * down).mean())

    with ThreadPoolExecutor(cores) as pool:
        theirs, literal = timed(lambda: list(pool.map(replicate, range(BASELINE_REPLICATIONS))), 1)
    options = Audit(replications=REPLICATIONS, losses="log", predictions="noisy_truth", estimators="dr")
    with use_threads(cores):
        ours, tables = timed(lambda: audit_losses(standard().build(), options, Seed(0)), 2)
    draws = tables["audit_draws"].value
    gap = abs(np.mean(literal) - draws.mean()) / draws.std() * np.sqrt(BASELINE_REPLICATIONS)
    check = f"means agree within {gap:.1f} standard errors"
    yield faster(
        "Audit of DR alone, 1,000 replications", theirs * REPLICATIONS / BASELINE_REPLICATIONS, ours, 20, check
    )
