"""Fit and score one model once."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from testbed.core.arrays import indices
from testbed.core.given import Given
from testbed.core.seeds import Seed
from testbed.data.observed import Observed
from testbed.estimators.needs import Needs
from testbed.estimators.propensities import Auto, KnownPropensity, NaiveBayes, Propensity
from testbed.models import Model
from testbed.models.fitted import Learned
from testbed.models.scores import scores_to_rank
from testbed.models.selection import Rule
from testbed.models.tuning import as_chosen
from testbed.protocols.heavy_weights import weight_tails
from testbed.protocols.model_inputs import observe_for, with_privileges
from testbed.protocols.scoring import Scoring, UserScores, evaluate, item_slices, why_no_value
from testbed.protocols.source import Source, draw_seed
from testbed.protocols.splits import Split, world_split
from testbed.studies.base import Output
from testbed.studies.benchmark.given_scores import require_coverage
from testbed.studies.benchmark.model_error import sampled_predictions
from testbed.studies.benchmark.rivals import measured_share
from testbed.studies.benchmark.without_factors import scores_without_factors
from testbed.worlds.world import World

NO_USER = "`of_user` returned None or NaN for every user"


def fit(
    source: Source, model: Model, scoring: Scoring, replication: int, rule: Rule | None = None, set_aside: float = 0.0
) -> Output:
    seed = draw_seed(source, replication)
    world, split = draw(source, model, scoring, seed, rule, set_aside)
    require_coverage(model, source, scoring, split)
    learned = scores_to_rank(model, split.observed, seed, rule.selection(split.observed, seed) if rule else None)
    slices = item_slices(split, scoring.convention)
    scores = evaluate(learned, split, scoring, slices)
    needs = model.needs().met_by(split.observed)
    winner = as_chosen(model, learned.chosen)
    propensity = winner.needs().met_by(split.observed).propensity
    facts = {
        "status": _status(learned),
        "propensity": _propensity_used(propensity, split.observed, real_data=world is None),
        **_given(needs, rule, real_data=world is None).columns(),
        "trials": learned.trials,
        "chosen": json.dumps(learned.chosen),
        "propensity_log_rmse": _propensity_error(winner, split.observed, world, seed) if world else np.nan,
        "sample_rows": _sample_rows(winner, split.observed),
    }
    runs = metric_rows(scores, learned, split)
    alike = scores_without_factors(learned, split, scoring)
    runs["without_factors"] = runs.metric.map(alike).where(runs["slice"] == "all").astype(float)
    output: Output = {"benchmark_runs": runs, "fits": pd.DataFrame([facts])}
    # The ceiling estimates the gain, which is γ only if that is fresh.
    if world and (scoring.gain == "fresh" or not needs.prior):
        output |= sampled_predictions(learned, world, with_truth=replication == 0)
    if not world:
        # Real users are a sample, so intervals need each user's value.
        output |= {
            f"{each.name} {part}": values
            for part, slice_scores in scores.items()
            for each, values in slice_scores.values.items()
        }
    tails = [
        row | {"slice": part}
        for part, slice_scores in scores.items()
        for row in weight_tails(learned.values, split, slices[part], slice_scores)
    ]
    return output | ({"weight_tails": pd.DataFrame(tails)} if tails else {})


def draw(
    source: Source, model: Model, scoring: Scoring, seed: Seed, rule: Rule | None = None, set_aside: float = 0.0
) -> tuple[World | None, Split]:
    if source.data:
        return None, source.protocol.split(seed, set_aside)
    world = source.world()
    of_rule = rule.needs() if rule else Needs()
    observed = observe_for(model.needs(), world, seed, with_theta=bool(of_rule.given))
    sample = world.random_sample(max(model.needs().random_share, of_rule.random_share), seed)
    observed = replace(observed, random_sample=sample)
    observed = with_privileges(observed, model.needs(), source, world, scoring.gain)
    return world, world_split(world, observed, scoring.gain)


def metric_rows(scores: dict[str, UserScores], learned: Learned, split: Split) -> pd.DataFrame:
    rows = pd.concat(
        [slice_scores.means().assign(slice=part) for part, slice_scores in scores.items()], ignore_index=True
    )
    rows["note"] = rows.metric.map(
        {each.name: why_no_value(each.metric, learned, split) for each in scores["all"].values}
    )
    own = [each.name for each in scores["all"].values if each.metric.measure == "own"]
    rows.loc[rows.metric.isin(own) & rows.value.isna(), "note"] = NO_USER
    return rows[["metric", "slice", "value", "users", "users_left_out", "note"]]


def _given(needs: Needs, rule: Rule | None, real_data: bool) -> Given:
    """What the rule of selection knew, the model knew. On real data a θ is logged, and no secret."""
    of_rule = rule.needs().given if rule else Given.NOTHING
    given = needs.given | (of_rule & ~Given.THETA if needs.given & Given.THETA else of_rule)
    return given & ~Given.THETA if real_data else given


def _sample_rows(model: Model, observed: Observed) -> int:
    """The random rows on which its θ, or its item means, were measured."""
    share = measured_share(model)
    return len(observed.random_sample.first(share).ratings.users) if share and observed.random_sample else 0


def _status(learned: Learned) -> str:
    if learned.diverged:
        return "diverged"
    return "ok" if learned.converged else "unconverged"


def _propensity_used(propensity: Propensity | None, observed: Observed, real_data: bool) -> str:
    if propensity is None:
        return ""
    if isinstance(propensity, Auto) and observed.theta is None:
        return "popularity"
    if isinstance(propensity, KnownPropensity) and propensity.name in ("auto", "true"):
        return "logged" if real_data else "true"
    return propensity.name


def _propensity_error(model: Model, observed: Observed, world: World, seed: Seed) -> float:
    """The root mean square of log(θ̂/θ) over the cells that can be exposed; NaN unless the model has a θ̂."""
    propensity = model.needs().propensity
    if propensity is None or propensity.kind in ("auto", "true") or isinstance(propensity, NaiveBayes):
        return np.nan
    estimate = propensity.resolve(propensity.own_copy(observed), Seed(seed.root))
    squares = 0.0
    cells = 0
    for block in map(world.block, world.row_blocks):
        used = estimate.grid(indices(block.rows), np.arange(world.items))
        used, truth, _ = np.broadcast_arrays(used, block.theta, block.gamma)
        errors = np.log(np.maximum(used[truth > 0], 1e-100) / truth[truth > 0])
        squares += errors @ errors
        cells += len(errors)
    return float(np.sqrt(squares / cells)) if cells else np.nan
