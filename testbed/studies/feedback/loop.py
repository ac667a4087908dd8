"""One model's loop: fit to the log, show slates, log the clicks, and repeat."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array, indices
from testbed.core.finished import Tables
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, cell_keys
from testbed.data.observed import Observed
from testbed.estimators import ShownOnly
from testbed.models import MF, MFDU, ClickRate, ExpoMF, JointMF, Model
from testbed.models.fitted import Learned
from testbed.models.scores import scores_to_rank
from testbed.protocols.model_inputs import with_privileges
from testbed.protocols.source import Source
from testbed.studies.feedback.audit import LoopAudit
from testbed.studies.feedback.log import LoopLog, rows_of
from testbed.studies.feedback.options import FeedbackOptions
from testbed.studies.feedback.serving import LOWEST, RoundMeasures, serve
from testbed.worlds.world import World

Rows = dict[str, list[dict[str, Any]]]


def run_loop(source: Source, model: Model, options: FeedbackOptions, replication: int) -> Tables:
    tables: Rows = {}
    for number, found in enumerate(rounds(source, model, options, replication), 1):
        for name, rows in found.items():
            tables.setdefault(name, []).extend({"round": number} | row for row in rows)
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def rounds(source: Source, model: Model, options: FeedbackOptions, replication: int) -> Iterator[Rows]:
    """No stream names the model, so all models meet the same first log, random slates, views and relevance."""
    world = source.world()
    seed = source.stream("feedback", replication)
    first = world.observe(seed, with_impressions=True)
    log = LoopLog(with_privileges(first, model.needs(), source, world, "fresh"))
    audit = LoopAudit(world, options.estimators, options.prediction, options.loss)
    _audit_first_log(audit, world, log.first)
    refitter = Refitter(model, options.retune_every, options.warm_start, seed)
    for number in range(options.rounds):
        observed = log.observed()
        learned = refitter.fit(observed)
        measures = _play(world, learned.values, options, observed.clicks, log, audit, seed.child("round", number))
        fit = model.needs().met_by(observed).given.columns() | {"debiased": is_debiased(model)}
        fit |= {"diverged": learned.diverged, "trials": learned.trials, "chosen": json.dumps(learned.chosen)}
        yield {
            "feedback_runs": [{"metric": name, "value": value} for name, value in measures.values().items()],
            "feedback_audit_runs": audit.rows(),
            "feedback_fits": [fit],
        }


def is_debiased(model: Model) -> bool:
    """A click rate and the loss on what was shown use impressions, but correct for nothing that the policy chose."""
    if isinstance(model, ClickRate) or (isinstance(model, MF) and isinstance(model.estimator, ShownOnly)):
        return False
    if isinstance(model, ExpoMF | JointMF | MFDU):
        # These work out the exposure for themselves.
        return True
    return bool(model.needs().propensity or model.needs().impressions)


def _play(
    world: World,
    learned: CellValues,
    options: FeedbackOptions,
    clicks_so_far: sparse.csr_array,
    log: LoopLog,
    audit: LoopAudit,
    seed: Seed,
) -> RoundMeasures:
    positions = options.positions
    measures = RoundMeasures(world, positions.examination)
    logged = []
    audit.start_round(_mean_theta(options, clicks_so_far))
    for block in map(world.block, world.row_blocks):
        users = indices(block.rows)
        scores = np.empty(block.gamma.shape)
        scores[:] = learned.grid(users, np.arange(world.items))
        # Items that a file of scores leaves out rank last, tied.
        np.fmax(scores, LOWEST, out=scores)
        clicked_before = clicks_so_far[block.rows].toarray() > 0
        served = serve(block, scores, positions, world.click_noise, seed, None if options.repeats else clicked_before)
        measures.add(served, scores, clicked_before, candidates=options.repeats | ~clicked_before)
        filled = served.is_filled
        seen = positions.examination * filled
        theta = np.take_along_axis(served.block.theta, served.shown, 1)
        audit.add(served.block, *(_spread(values, served.shown, world.items) for values in (served.clicks, seen)))
        cells = cell_keys(users[:, None], served.shown, world.items)
        logged.append(rows_of(cells[filled], served.clicks[filled], seen[filled], theta[filled]))
    log.add_round(np.concatenate(logged))
    return measures


def _mean_theta(options: FeedbackOptions, clicks_so_far: sparse.csr_array) -> float:
    """Return the coming round's mean θ over all cells. A user with few items left gets a shorter slate."""
    examination = options.positions.examination
    items = clicks_so_far.shape[1]
    if options.repeats:
        return examination.sum() / items
    lengths = np.minimum(items - np.diff(clicks_so_far.indptr), len(examination))
    return np.append(0, np.cumsum(examination))[lengths].mean() / items


def _spread(by_position: Array, shown: Array, items: int) -> Array:
    by_item = np.zeros((len(shown), items))
    np.put_along_axis(by_item, shown, by_position, 1)
    return by_item


def _audit_first_log(audit: LoopAudit, world: World, first: Observed) -> None:
    shown = first.require_impressions()
    seen = shown.by_cell(shown.seen, world.items)
    audit.start_round(world.mean_theta)
    for rows in world.row_blocks:
        clicks = first.clicks[rows].toarray().astype(float)
        audit.add(world.block(rows), clicks, seen.grid(indices(rows), np.arange(world.items)))


class Refitter:
    """Between two searches for its settings, the model keeps those of the last, and may start from its last fit."""

    def __init__(self, model: Model, retune_every: int, warm_start: bool, seed: Seed) -> None:
        self.model = model
        self.chosen: dict[str, Any] = {}
        self.seed = seed
        self.retune_every = retune_every
        self.warm_start = warm_start
        self.last: Learned | None = None
        self.fits = 0

    def fit(self, observed: Observed) -> Learned:
        if observed.gamma and self.model.kind == "oracle":
            return Learned(observed.gamma)
        retunes = self.fits % self.retune_every == 0
        chosen = None if retunes else self.chosen
        previous = self.last.values if self.last and self.warm_start else None
        learned = scores_to_rank(self.model, replace(observed, previous=previous), self.seed, chosen=chosen)
        if learned.diverged and self.last:
            # The start or the kept settings may be to blame.
            learned = scores_to_rank(self.model, replace(observed, previous=None), self.seed)
        # The slates of a diverged fit would spoil every later round, so its loop fails.
        learned.require_convergence(self.model.name)
        # A fit that was held back from running away passes its stronger penalty on.
        self.chosen |= learned.chosen
        self.last = learned
        self.fits += 1
        return learned
