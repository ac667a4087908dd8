"""One model's loop: fit to the log, show slates, log the clicks, and repeat."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from testbed.arrays import Array, indices
from testbed.data.cells import CellValues, cell_keys
from testbed.data.observed import Observed
from testbed.finished import Tables
from testbed.models import Model
from testbed.seeds import Seed
from testbed.sources.source import Source
from testbed.studies.feedback.audit import LoopAudit
from testbed.studies.feedback.log import LoopLog, rows_of
from testbed.studies.feedback.measures import RoundMeasures, best_clicks
from testbed.studies.feedback.refitting import Refitter
from testbed.studies.feedback.serving import appeal_of, serve
from testbed.worlds.positions import Positions
from testbed.worlds.world import World

if TYPE_CHECKING:
    from testbed.studies.feedback.study import Feedback

Rows = dict[str, list[dict[str, Any]]]
LOWEST = np.finfo(float).min


def run_loop(source: Source, model: Model, options: "Feedback", replication: int) -> Tables:
    tables: Rows = {}
    for number, found in enumerate(rounds(source, model, options, replication), 1):
        for name, rows in found.items():
            tables.setdefault(name, []).extend({"round": number} | row for row in rows)
    return {name: pd.DataFrame(rows) for name, rows in tables.items()}


def rounds(source: Source, model: Model, options: "Feedback", replication: int) -> Iterator[Rows]:
    """No stream names the model, so all models meet the same first log, random slates, looks and relevance."""
    world, seed, positions = source.world(), source.stream("feedback", replication), options.positions
    first = world.observe(seed, with_impressions=True)
    log = LoopLog(model.briefed(first, source.recipe, source.world_seed, "fresh"))
    audit = LoopAudit(world, options.estimators, options.prediction, options.loss)
    _audit_first_log(audit, world, log.first)
    refitter = Refitter(model, source, options.retune_every, options.warm_start, seed)
    appeals = (appeal_of(world.block(rows), world.click_noise) for rows in world.row_blocks)
    best = sum(best_clicks(appeal, positions.looks) for appeal in appeals)
    for number in range(options.rounds):
        learned = refitter.fit(log.observed())
        measures = _play(world, learned.values, positions, log, audit, seed.child("round", number))
        fit = {"privileges": model.privileges(), "debiased": bool(model.needs()[0] or model.needs_impressions)}
        fit |= {"diverged": learned.diverged, "trials": learned.trials, "chosen": json.dumps(learned.chosen)}
        yield {
            "feedback_runs": [{"metric": name, "value": value} for name, value in measures.values(best).items()],
            "feedback_audit_runs": audit.rows(),
            "feedback_fits": [fit],
        }


def _play(
    world: World, learned: CellValues, positions: Positions, log: LoopLog, audit: LoopAudit, seed: Seed
) -> RoundMeasures:
    measures, logged = RoundMeasures(world, positions.k), []
    audit.start_round(positions.looks.sum() / world.items)
    for block in map(world.block, world.row_blocks):
        users, scores = indices(block.rows), np.empty(block.gamma.shape)
        scores[:] = learned.grid(users, np.arange(world.items))
        # Items that a file of scores leaves out rank last, tied.
        np.fmax(scores, LOWEST, out=scores)
        served = serve(block, scores, positions, world.click_noise, seed)
        measures.add(served, scores)
        seen, theta = np.tile(positions.looks, (len(users), 1)), np.take_along_axis(served.block.theta, served.shown, 1)
        audit.add(served.block, *(_spread(own, served.shown, world.items) for own in (served.clicks, seen)))
        cells = cell_keys(users[:, None], served.shown, world.items)
        logged.append(rows_of(cells.ravel(), served.clicks.ravel(), seen.ravel(), theta.ravel()))
    log.add_round(np.concatenate(logged))
    return measures


def _spread(by_position: Array, shown: Array, items: int) -> Array:
    by_item = np.zeros((len(shown), items))
    np.put_along_axis(by_item, shown, by_position, 1)
    return by_item


def _audit_first_log(audit: LoopAudit, world: World, first: Observed) -> None:
    shown = first.shown()
    seen = shown.by_cell(shown.seen, world.items)
    audit.start_round(world.mean_theta)
    for rows in world.row_blocks:
        clicks = first.clicks[rows].toarray().astype(float)
        audit.add(world.block(rows), clicks, seen.grid(indices(rows), np.arange(world.items)))
