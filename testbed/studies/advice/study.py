"""The `advice` section: its options, checks and task."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np

from testbed.core.costs import Cost, Size
from testbed.core.finished import Run, Tables
from testbed.core.given import Given
from testbed.core.kinds import Distinct, PositiveProbability
from testbed.estimators import DR
from testbed.models import MF, ClippedRelMF, LikelihoodMF, Model, NaiveMF, RelMF
from testbed.models.costs import fitting_cost
from testbed.models.scores import Scores
from testbed.protocols.assumptions import FEWEST_USERS, OF_CLICKS, Assumption, Assumptions, Obstacle
from testbed.protocols.model_inputs import why_unusable
from testbed.protocols.propensity_checks import Fit
from testbed.protocols.ranker_value import Jackknife
from testbed.protocols.source import Source
from testbed.studies.advice.cross_validation import FOLDS, cross_validate, evaluation_rows
from testbed.studies.advice.result import FLOOR, OVERALL, TRAINING, AdviceResult, floor_label
from testbed.studies.advice.tables import FEWEST_CLICKS, comparison_tables, exploration_table, judged_counts
from testbed.studies.base import Estimate, Mistake, Outputs, Study, Task

# Least squares, so that the cost follows the rows of the log and not users × items.
SOLVER: dict[str, Any] = {"link": "identity", "rounds": 15, "by_requests": True}
UNCLIPPED = RelMF(label="IPS", **SOLVER)


class Advice(Study):
    """On a log of impressions: which training ranks best, how much to clip, and what is exploration worth?"""

    presenter = "testbed.studies.advice.report:AdvicePresenter"
    csv_tables = ("advice", "advice_differences", "exploration")
    estimates = {"advice": Estimate(("question", "model"), "dcg")}

    models: Annotated[list[Model], Distinct] = [
        NaiveMF(label="naive training", **SOLVER),
        UNCLIPPED,
        MF(estimator=DR(), label="DR", **SOLVER),
        LikelihoodMF(label="logistic MF", impressions=True, rounds=20),
    ]
    """The ways to train. The first is the baseline."""
    floors: Annotated[list[PositiveProbability], Distinct] = [0.003, 0.01, 0.03, 0.1, 0.3]
    """Clipping floors to try for IPS. Those below every propensity are skipped."""
    exploration: Annotated[list[PositiveProbability], Distinct] = [0.01, 0.02, 0.05, 0.1, 0.2]
    """Shares of random traffic to put a price on."""

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if not (source.data and source.dataset.log and source.dataset.propensities):
            yield (), "Advice needs `data` with `impressions: true`, and with random rows or propensities."
            return
        if len(self.models) < 2:
            yield ("models",), "List at least two, or remove the key."
        for index, model in enumerate(self.models if "models" in self.model_fields_set else []):
            if isinstance(model, Scores):
                yield ("models", index), "Fixed scores cannot be cross-validated. Remove them."
            elif text := why_unusable(model, source):
                yield ("models", index), text

    def completed(self, source: Source) -> Self:
        """Drop the models that this log cannot train: a log of nothing but clicks allows no DR or logistic MF."""
        return self.model_copy(update={"models": [model for model in self.models if not why_unusable(model, source)]})

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        costs = [fitting_cost(model, size) for model in self.models]
        work = FOLDS * (len(costs) + len(self.floors)) * max(cost.work for cost in costs)
        yield Task(advise, (source, self), Cost(max(cost.memory for cost in costs), work), "advice")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.joined("advice", "advice_differences", "exploration")

    @classmethod
    def result(cls, run: Run) -> AdviceResult | None:
        return AdviceResult(run) if "advice" in run.tables else None


def advise(source: Source, advice: Advice) -> Tables:
    loaded = source.dataset
    assumptions = loaded.assumptions
    log = assumptions.usable_log
    cause = _why_no_judge(assumptions)
    theta = log.impressions().theta
    floors = [floor for floor in sorted(advice.floors) if theta is not None and floor > theta[log.clicks].min()]
    del theta
    clipped = [UNCLIPPED, *(ClippedRelMF(floor=floor, **SOLVER) for floor in floors)]
    models = advice.models + [model for model in clipped if model not in advice.models]
    questions = {
        TRAINING: {model.name: place for place, model in enumerate(advice.models)},
        FLOOR: {floor_label(floor): models.index(model) for floor, model in zip([0, *floors], clipped, strict=True)},
    }
    questions[OVERALL] = questions[TRAINING] | {
        f"IPS, {floor_label(floor)}": questions[FLOOR][floor_label(floor)] for floor in floors
    }
    observed = loaded.observed if log is loaded.log else log.observed()
    if cause:
        chosen: list[dict[str, Any]] = [{}] * len(models)
        dcgs = [Jackknife(np.full(3, np.nan))] * len(models)
    else:
        seed = source.stream("advice")
        chosen = [model.fit(observed, seed).chosen for model in models]
        dcgs = cross_validate(evaluation_rows(log), models, chosen, seed)
    tables = comparison_tables(dcgs, questions, log)
    places = [place for candidates in questions.values() for place in candidates.values()]
    tables["advice"]["chosen"] = [json.dumps(chosen[place]) for place in places]
    # A log's propensities are no secret, so only the impressions are marked.
    given = [models[place].needs().met_by(observed).given & Given.IMPRESSIONS for place in places]
    tables["advice"]["given"] = list(map(int, given))
    tables["advice"]["impressions"] = list(map(bool, given))
    tables["advice"]["withheld"] = cause or ""
    tables["advice"]["ranks_unshown"] = log.lists_pairs_once
    clicks = judged_counts(log)[1], log.counts[log.clicks & ~log.is_random].sum()
    if assumptions.knows_policy_clicks and (log.has_random_rows or not cause) and min(clicks) >= FEWEST_CLICKS:
        compared = dcgs[: len(advice.models)]
        table = exploration_table(compared, advice.exploration, evaluation_rows(log), assumptions.open_to_chance)
        if table is not None:
            tables["exploration"] = table
    return tables


def _why_no_judge(assumptions: Assumptions) -> str | None:
    log = assumptions.log
    if np.count_nonzero(log.requests) < FEWEST_USERS:
        return Obstacle.FEW_USERS.value
    if log.has_random_rows and not (log.clicks & log.is_random).any():
        return Obstacle.FEW_RANDOM_CLICKS.value
    # The policy's top rows are examined most, which would favour the models that copy it.
    if log.lacks_positions and not (log.has_random_rows or log.lists_pairs_once):
        return Obstacle.NO_POSITIONS.value
    if not log.has_random_rows and assumptions.propensity_fit not in (None, Fit.CONSISTENT):
        return (Obstacle.PARTLY_COVERED if assumptions.trusts_propensities else Obstacle.FAULTY_PROPENSITIES).value
    failed = assumptions.failed(Assumption.FILLED_SLATES, Assumption.KNOWN_POSITIONS, *OF_CLICKS)
    return failed[0].value if failed else None
