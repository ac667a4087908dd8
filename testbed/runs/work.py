"""What tasks do. Each is a pure function of its arguments, and returns tables."""

import numpy as np
import pandas as pd

from testbed.data.observed import item_clicks
from testbed.evaluation.scoring import Scoring
from testbed.evaluation.splits import world_split
from testbed.models import Model
from testbed.seeds import Seed
from testbed.sources import dataset
from testbed.sources.data import Data
from testbed.sources.protocols import data_protocol, data_split, observe_for
from testbed.studies.audit.insights import insights
from testbed.studies.audit.losses import audit_losses
from testbed.studies.audit.options import Audit, MetricAudit
from testbed.studies.benchmark.replication import run_model
from testbed.studies.diagnosis.from_log import FromLog
from testbed.studies.diagnosis.log_profile import profile_log
from testbed.studies.metric_audit.draws import audit_metrics
from testbed.worlds.profile import long_tail, profile
from testbed.worlds.recipes import Recipe

Tables = dict[str, pd.DataFrame]


def describe_world(recipe: Recipe, seed: int) -> Tables:
    world = recipe.build(seed)
    tables = profile(world)
    return tables | (profile_log(recipe, world) if isinstance(recipe, FromLog) else {})


def describe_data(data: Data) -> Tables:
    loaded = dataset.load(data)
    return {
        "data": pd.DataFrame({"note": loaded.notes}),
        "protocol": data_protocol(loaded, data).table(),
        "long_tail": long_tail(np.sort(item_clicks(loaded.observed.clicks))[::-1]),
    }


def audit(recipe: Recipe, seed: int, options: Audit) -> Tables:
    return audit_losses(recipe.build(seed), options, Seed(seed, ("audit",)))


def explain_audit(recipe: Recipe, seed: int, options: Audit) -> Tables:
    return insights(recipe.build(seed), options, Seed(seed, ("audit",)))


def metric_audit(recipe: Recipe, seed: int, options: MetricAudit) -> Tables:
    return audit_metrics(recipe.build(seed), options, Seed(seed, ("audit",)))


def fit(source: Recipe | Data, seed: int, model: Model, scoring: Scoring, replication: int) -> Tables:
    """The stream names no model, so all models get the same clicks, held-out cells and starting noise."""
    own = Seed(seed, ("benchmark", replication))
    if isinstance(source, Data):
        return run_model(model, data_split(dataset.load(source), source, own), scoring, own, None)
    world = source.build(seed)
    return run_model(model, world_split(world, observe_for(model, world, own), scoring.gain), scoring, own, world)
