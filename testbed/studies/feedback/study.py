"""The `feedback` section: its checks and tasks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from testbed.core.costs import Cost, Size
from testbed.core.errors import InputError
from testbed.core.finished import Run, Tables
from testbed.estimators.propensities import KnownPropensity
from testbed.models import Model, Scores
from testbed.models.costs import fitting_cost
from testbed.models.imputing import why_no_imputation, with_matched_imputation
from testbed.protocols.model_inputs import why_unusable
from testbed.protocols.scoring import Scoring
from testbed.protocols.source import Source
from testbed.studies.audit.simulation.replay import is_imputed_anew
from testbed.studies.base import Estimate, Mistake, Outputs, Task
from testbed.studies.benchmark.given_scores import why_no_scores
from testbed.studies.feedback.loop import run_loop
from testbed.studies.feedback.options import FeedbackOptions
from testbed.studies.feedback.result import FeedbackResult
from testbed.studies.feedback.tables import summaries


class Feedback(FeedbackOptions):
    """What happens when each model chooses what its next training data will show?"""

    presenter = "testbed.studies.feedback.report.presenter:FeedbackPresenter"
    csv_tables = (
        "feedback",
        "feedback_totals",
        "feedback_differences",
        "feedback_total_differences",
        "feedback_exploration",
        "feedback_audit",
        "feedback_runs",
        "feedback_audit_runs",
        "feedback_fits",
    )
    estimates = {"feedback_totals": Estimate(("model",), "clicks")}

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if source.data:
            yield (), "A loop needs to know what users would click, which real data lack. Use a `world`."
            return
        if self.slate > (items := source.shape()[1]):
            yield ("slate",), f"The world has only {items} items. Lower it."
        for index, model in enumerate(self.models):
            if text := _why_unusable(model, source) or why_no_scores(model, source, _scoring(self)):
                yield ("models", index), text
        for index, estimator in enumerate(self.estimators):
            if not isinstance(estimator.propensity, KnownPropensity) or is_imputed_anew(estimator):
                yield ("estimators", index), "Here θ is logged and ĝ fixed. Remove `propensity` or `imputed_from`."
            elif text := why_no_imputation(estimator.needs(), source.recipe):
                yield ("estimators", index, "imputation"), text
        try:
            self.prediction.check(source.shape(), takes_logs=self.loss == "log")
            self.prediction.matched(source.recipe)
        except InputError as error:
            yield ("prediction",), str(error)

    def compared(self) -> list[str]:
        return [model.name for model in self.models]

    def completed(self, source: Source) -> Self:
        estimators = [with_matched_imputation(each, source.recipe) for each in self.estimators]
        return self.model_copy(update={"estimators": estimators, "prediction": self.prediction.matched(source.recipe)})

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        # Without these, a further model or replication repeats no other loop.
        shared = self.model_copy(update={"models": [], "replications": 1})
        rows = size.impressions + self._distinct_rows(size)
        logged = replace(
            size, clicks=min(size.cells, size.clicks + rows / 2), known_impressions=rows, theta_by_cell=True
        )
        for model in self.models:
            fit = fitting_cost(model, logged)
            work = self.rounds * (20 * size.cells + fit.work * (0.2 + 1 / self.retune_every))
            cost = Cost(fit.memory + 64 * size.cells + 120 * rows + 20_000 * self.rounds, work)
            for replication in range(self.replications):
                title = f"loop of model {model.name}, replication {replication}"
                tags = {"model": model.name, "replication": replication}
                yield Task(run_loop, (source, model, shared, replication), cost, title, tags)

    def _distinct_rows(self, size: Size) -> float:
        """The log counts like rows. A cell's differ in the click, the place in the slate and the policy's own place."""
        shown = size.users * self.slate * self.rounds
        # Without repeats, the chance of a random slot changes as a user's items run out.
        if not self.repeats and self.exploration:
            return shown
        places = self.slate if self.examination else 1
        in_random_slates = min(self.exploration * shown, 2 * places * (places + 1) * size.cells)
        return min(shown, 2 * places * size.cells + in_random_slates)

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        tables = outputs.joined("feedback_runs", "feedback_audit_runs", "feedback_fits")
        return tables and tables | summaries(tables["feedback_runs"], tables["feedback_audit_runs"], outputs)

    @classmethod
    def result(cls, run: Run) -> FeedbackResult | None:
        return FeedbackResult(run) if "feedback" in run.tables else None


def _scoring(options: FeedbackOptions) -> Scoring:
    """A file of scores must fill a slate, as in a benchmark it must reach the metric's cut-off."""
    return Scoring(metrics=[f"ndcg@{options.slate}"])


def _why_unusable(model: Model, source: Source) -> str | None:
    if model.needs().prior:
        return "The ceiling is for one draw of clicks. In a loop, `oracle` shows the most that could be earned."
    if model.needs().random_share:
        return "A loop logs its own θ, and sets no random sample aside. Remove what reads one."
    if isinstance(model, Scores) and model.is_by_draw:
        return "A loop's draws cannot be exported. Give one file of scores, or make the model a plug-in."
    return why_unusable(model, source)
