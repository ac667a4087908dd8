"""Each model at the setting that the true γ would choose, which shows how much a finding owes to tuning."""

import math

import pandas as pd

from testbed.core.errors import InputError
from testbed.core.finished import Tables, with_world
from testbed.data.cells import CellValues
from testbed.metrics.names import BY_GAIN, Metric
from testbed.models import Model
from testbed.models.fitted import Learned
from testbed.models.folds import Fold
from testbed.models.selection import Selection
from testbed.models.tuning import tune
from testbed.protocols.scoring import Scoring, evaluate, item_slices
from testbed.protocols.source import Source, draw_seed
from testbed.studies.base import Output, Outputs
from testbed.studies.benchmark.comparison import compare
from testbed.studies.benchmark.replication import draw, metric_rows

PRIVILEGE = "settings chosen by the true γ"


def deciding_metric(scoring: Scoring) -> Metric | None:
    return next((metric for metric in scoring.named if metric.measure in BY_GAIN), None)


def fit_at_best(source: Source, model: Model, scoring: Scoring, replication: int) -> Output:
    """The usual search, but on all the clicks, and judged by the very score that is reported."""
    seed = draw_seed(source, replication)
    _, split = draw(source, model, scoring, seed)
    slices = item_slices(split, scoring.convention)
    deciding = scoring.model_copy(update={"metrics": [deciding_metric(scoring)]})

    def loss(scores: CellValues) -> float:
        try:
            return -evaluate(Learned(scores), split, deciding, {"all": slices["all"]})["all"].means().value[0]
        except InputError:
            return math.nan  # Some scores are not finite.

    selection = Selection(Fold.everything(split.observed.shape, seed), loss)
    learned = tune(model, split.observed, seed, selection)
    return {"runs_at_best": metric_rows(evaluate(learned, split, scoring, slices), learned, split)}


def at_best_tables(runs: pd.DataFrame, searched: pd.DataFrame, fits: pd.DataFrame, outputs: Outputs) -> Tables:
    """The tuned setting is a candidate too, and the only one of a model that has nothing to tune."""
    both = pd.concat([runs.assign(searched=False), searched.assign(searched=True)], ignore_index=True)
    both = both[both.point.isin(searched.point)]
    deciding = both.point.map({point: str(deciding_metric(outputs.options[point])) for point in both.point.unique()})
    keys = with_world(both, "point", "model", "replication")
    scores = both[(both.metric == deciding) & (both["slice"] == "all")].sort_values(
        "value", ascending=False, kind="stable"
    )
    best = both.merge(scores.drop_duplicates(keys)[[*keys, "searched"]]).sort_values("point", kind="stable")
    tables = compare(best, fits, None, outputs)
    return {f"{name}_at_best": table.assign(privileged=PRIVILEGE) for name, table in tables.items()}
