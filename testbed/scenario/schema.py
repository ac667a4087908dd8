"""One point of a scenario: its sections, and the rules that span them."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from testbed.errors import InputError
from testbed.estimators.base import PairwiseEstimator
from testbed.estimators.propensities import Auto, KnownPropensity, Propensity
from testbed.evaluation.scoring import require_scores
from testbed.evaluation.splits import Split, split_before_clicks
from testbed.kinds import Label, Options, mistake, refuse
from testbed.models import Model, Popularity, Random, Scores
from testbed.seeds import Seed
from testbed.sources import dataset
from testbed.sources.data import Benchmark, Data
from testbed.sources.protocols import data_split
from testbed.studies.audit.options import Audit, MetricAudit
from testbed.studies.diagnosis import from_log as readings  # noqa: F401 - registers the world `from_log`
from testbed.worlds.recipes import Recipe, Synthetic

Problem = tuple[tuple[str | int, ...], str]


class Scenario(Options):
    name: Label = "scenario"
    """The report's title and its folder's name; by default the file's name."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Every random stream derives from this."""
    world: Recipe | None = None
    """Known θ and γ; the default `synthetic` world unless there is `data`."""
    data: Data | None = None
    """Real data, in place of a world."""
    sweep: dict[str, Any] = {}
    """Keys, each with the values to try; several keys make a grid."""
    audit: Audit | None = None
    """Are the losses unbiased, and how noisy?"""
    metric_audit: MetricAudit | None = None
    """Do ranking metrics computed from clicks match the true ones?"""
    benchmark: Benchmark | None = None
    """Do the fitted models rank better?"""

    @field_validator("audit", "metric_audit", "benchmark", mode="before")
    @classmethod
    def _switched(cls, section: Any) -> Any:
        """A heading with nothing under it asks for the defaults, and `false` turns the section off."""
        return None if section is False else {} if section is None or section is True else section

    @property
    def recipe(self) -> Recipe:
        return self.world or Synthetic()

    @property
    def shape(self) -> tuple[int, int]:
        return dataset.load(self.data).observed.shape if self.data else self.recipe.shape()

    @property
    def models(self) -> list[Model]:
        listed = self.benchmark.models if self.benchmark else []
        taken = {name for model in listed for name in (model.kind, model.name)}
        floor = [model for model in (Random(), Popularity()) if self.data and listed and model.kind not in taken]
        return [*floor, *listed]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        problems = self._data_problems(self.data) if self.data else self._world_problems()
        refuse([mistake(*problem) for problem in problems])
        return self

    def _world_problems(self) -> Iterator[Problem]:
        checks = []
        if self.audit:
            pairwise = any(isinstance(estimator, PairwiseEstimator) for estimator in self.audit.estimators)
            if pairwise and self.shape[1] < 2:
                yield ("audit", "estimators"), "Pairwise estimators need at least two items. Remove them."
            logs = pairwise or "log" in self.audit.losses
            checks += [(("audit", "predictions", n), part, logs) for n, part in enumerate(self.audit.predictions)]
        if self.metric_audit:
            checks += [
                (("metric_audit", "rankers", n), part, False) for n, part in enumerate(self.metric_audit.rankers)
            ]
        for index, model in enumerate(self.models):
            if isinstance(model, Scores) and (problem := _scores_problem(model, split_before_clicks(self.shape))):
                yield ("benchmark", "models", index), problem
        for place, prediction, takes_logs in checks:
            try:
                prediction.check(self.shape, takes_logs)
            except InputError as error:
                yield place, str(error)

    def _data_problems(self, data: Data) -> Iterator[Problem]:
        if self.world:
            yield ("data",), "Give either `world` or `data`, not both."
        for section in ("audit", "metric_audit"):
            if getattr(self, section):
                yield (section,), "An audit needs known θ and γ, which real data lack. Try `testbed diagnose`."
        try:
            loaded = dataset.load(data)
        except InputError as error:
            yield ("data",), str(error)
            return

        def unavailable(propensity: Propensity | None) -> bool:
            needs_truth = isinstance(propensity, KnownPropensity) and not isinstance(propensity, Auto)
            return needs_truth and loaded.observed.theta is None

        no_truth = "This data has no logged propensities. Use `propensity: popularity`."
        if unavailable(data.propensity) and loaded.test_theta is None:
            yield ("data", "propensity"), no_truth
            return
        if self.benchmark and self.benchmark.convention == "saito2020" and loaded.tested is None:
            yield ("benchmark", "convention"), "This convention ranks test items. Give `data.test`, or remove the key."
        if self.benchmark and "gain" in self.benchmark.model_fields_set and self.benchmark.gain != data.gain:
            yield ("benchmark", "gain"), f"On these data the protocol sets the gain, to `{data.gain}`. Remove the key."
        for index, model in enumerate(self.benchmark.models if self.benchmark else []):
            place, (propensity, sees_relevance) = ("benchmark", "models", index), model.needs()
            if sees_relevance:
                yield place, f"'{model.name}' needs the true relevance, which real data lack. Remove it."
            elif unavailable(propensity):
                yield place, no_truth
            elif isinstance(model, Scores) and not data.test:
                yield (
                    place,
                    "These scores may have seen the clicks that would be held out. Split the log and give `data.test`.",
                )
            elif isinstance(model, Scores) and (problem := _scores_problem(model, data_split(loaded, data, Seed(0)))):
                yield place, problem


def _scores_problem(model: Scores, split: Split) -> str | None:
    try:
        scores = model.listed(split.observed)
        for rows in split.blocks:
            items, _, candidates = split.judgements(rows)
            require_scores(scores, candidates, split, rows, items)
    except InputError as error:
        return f"{model.path}: {error}"
    return None
