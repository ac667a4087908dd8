"""The `benchmark` section: its options, checks and tasks."""

import math
from collections.abc import Iterator
from typing import Annotated, Self

import pandas as pd
from pydantic import Field

from testbed.core.costs import Size
from testbed.core.errors import InputError
from testbed.core.finished import Run, Tables
from testbed.core.given import Given
from testbed.core.kinds import Distinct
from testbed.estimators.needs import Needs
from testbed.estimators.propensities import KnownPropensity
from testbed.metrics.names import ERRORS, AnyMetric, Metric
from testbed.models import WMF, ExpoMF, IPSPopularity, Model, NaiveMF, Popularity, Random, RelMF, Scores
from testbed.models.costs import fitting_cost
from testbed.models.selection import Rule
from testbed.models.tuning import is_tuned
from testbed.protocols.log_protocols import TestedItems, WeightedClicks
from testbed.protocols.model_inputs import NO_RANDOM_ROWS, why_no_propensity, why_unusable
from testbed.protocols.scoring import Scoring
from testbed.protocols.source import Source, draw_name, draw_seed
from testbed.protocols.validity import fault_of_propensities
from testbed.studies.base import Estimate, Mistake, Output, Outputs, Study, Task
from testbed.studies.benchmark.at_best import at_best_tables, deciding_metric, fit_at_best
from testbed.studies.benchmark.comparison import compare, without_faulty_weights, without_unsound_fits
from testbed.studies.benchmark.given_scores import why_no_scores
from testbed.studies.benchmark.model_error import error_tables
from testbed.studies.benchmark.replication import fit
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.studies.benchmark.rivals import with_sample_rivals, with_shifted_rivals

FAILED_FIT = {
    "status": "failed",
    "propensity": "",
    **Given.NOTHING.columns(),
    "trials": 0,
    "chosen": "{}",
    "propensity_log_rmse": math.nan,
    "sample_rows": 0,
}
FAILED: Output = {"fits": pd.DataFrame([FAILED_FIT])}


class Benchmark(Scoring, Study):
    """Do the fitted models rank better?"""

    presenter = "testbed.studies.benchmark.report.presenter:BenchmarkPresenter"
    csv_tables = (
        "benchmark",
        "benchmark_runs",
        "differences",
        "fits",
        "model_error",
        "predicted_relevance",
        "benchmark_at_best",
        "differences_at_best",
    )
    estimates = {"benchmark": Estimate(("model", "metric", "slice"), "mean")}

    replications: Annotated[int, Field(ge=1, le=1000)] = 5
    """Each redraws the clicks (in a world), the held-out cells and the initial factors."""
    models: Annotated[list[Model], Distinct] = [Popularity(), IPSPopularity(), NaiveMF(), WMF(), ExpoMF(), RelMF()]
    """What to fit. On real data `random` and `popularity` are always added, and on ratings
    [plain and shifted MF](real-data.md#ratings). A θ from `random_sample` adds `sample_means` and `rescaled_mf`."""

    select: Rule | None = None
    """One rule by which all models choose their settings, in place of each one's own."""

    best_by_gamma: bool = False
    """In a world, also report each model at the setting that the true γ would choose. It doubles the work."""

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if self.best_by_gamma and (source.data or deciding_metric(self) is None):
            yield ("best_by_gamma",), "This needs a world, and a metric such as ndcg@10 among `metrics`. Remove it."
        if source.data:
            if self.select and (text := why_no_propensity(self.select.needs().propensity, source.dataset)):
                yield ("select",), text
            elif self.select and self.select.needs().random_share and not source.dataset.can_spare_random_rows:
                yield ("select",), NO_RANDOM_ROWS
            elif self.select and (text := _why_not_weighted(self.select.needs(), source)):
                yield ("select",), text
            if self.convention == "saito2020" and not isinstance(source.protocol, TestedItems):
                yield ("convention",), "This convention ranks test items. Give `data.test`, or remove the key."
            if "gain" in self.model_fields_set and self.gain != (gain := source.protocol.gain):
                yield ("gain",), f"On these data the protocol sets the gain, to `{gain}`. Remove the key."
        for index, model in enumerate(self.models):
            if (
                text := why_unusable(model, source)
                or _why_not_weighted(model.needs(), source)
                or why_no_scores(model, source, self)
                or self._why_too_few(model, source)
            ):
                yield ("models", index), text

    @property
    def _set_aside(self) -> float:
        """The share of the random test that some method is given. No model is scored on it."""
        return max(method.needs().random_share for method in [*self.models, self.select] if method)

    def _why_too_few(self, model: Model, source: Source) -> str | None:
        """Say if the sample of some replication lacks an outcome."""
        propensity = model.needs().propensity
        if not (source.data and propensity and propensity.random_share):
            return None
        try:
            for seed in (draw_seed(source, replication) for replication in range(self.replications)):
                propensity.resolve(source.protocol.split(seed, self._set_aside).observed, seed)
        except InputError as error:
            return f"{source.data.test}: {error}"
        return None

    def compared(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def draws_to_export(self) -> int:
        return self.replications

    def completed(self, source: Source) -> Self:
        if not source.data:
            return self.model_copy(update={"models": with_sample_rivals(self.models)})
        taken = {name for model in self.models for name in (model.kind, model.name)}
        baselines = [model for model in (Random(), Popularity()) if model.kind not in taken]
        models = [*baselines, *self.models]
        if source.data.has_ratings and any(metric.measure in ERRORS for metric in self.named):
            models = with_shifted_rivals(models)
        models = with_sample_rivals(models)
        metrics = _with_dcg(self.metrics) if isinstance(source.protocol, WeightedClicks) else self.metrics
        return self.model_copy(update={"models": models, "metrics": metrics, "gain": source.protocol.gain})

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        scoring = Scoring(**{name: getattr(self, name) for name in Scoring.model_fields})
        set_aside = self._set_aside if source.data else 0.0
        pooled = 0
        if Metric("pooled_auc") in self.named:
            pooled = source.dataset.most_candidates if source.data else size.cells
        for model in self.models:
            cost = fitting_cost(model, size, pooled)
            rule = self.select if is_tuned(model) else None
            for replication in range(self.replications):
                title = f"model {model.name}, replication {replication}"
                tags = {"model": model.name, "replication": replication}
                entrant = model
                if isinstance(model, Scores) and model.is_by_draw:
                    entrant = model.for_draw(draw_name(source, replication))
                yield Task(fit, (source, entrant, scoring, replication, rule, set_aside), cost, title, tags, FAILED)
                if self.best_by_gamma and is_tuned(model) and not model.needs().relevance:
                    yield Task(fit_at_best, (source, model, scoring, replication), cost, f"{title}, at its best", tags)

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        tables = outputs.joined("benchmark_runs", "fits", "weight_tails")
        if "benchmark_runs" in tables:
            tables["benchmark_runs"] = without_unsound_fits(tables["benchmark_runs"], tables["fits"])
            if "protocol" in outputs.earlier:
                tables["benchmark_runs"] = without_faulty_weights(tables["benchmark_runs"], outputs.earlier["protocol"])
            tables |= compare(tables["benchmark_runs"], tables["fits"], tables.pop("weight_tails", None), outputs)
            tables |= error_tables(tables["fits"], outputs)
            for searched in outputs.joined("runs_at_best").values():
                tables |= at_best_tables(tables["benchmark_runs"], searched, tables["fits"], outputs)
        return tables

    @classmethod
    def result(cls, run: Run) -> BenchmarkResult | None:
        return BenchmarkResult(run) if "fits" in run.tables else None


def _why_not_weighted(needs: Needs, source: Source) -> str | None:
    if source.data and isinstance(needs.propensity, KnownPropensity) and (fault := fault_of_propensities(source.data)):
        return f"{source.data.train}: {fault}"
    return None


def _with_dcg(metrics: list[AnyMetric]) -> list[AnyMetric]:
    """Held-out clicks cannot estimate the best order's DCG, so nDCG has no IPS form. DCG stands in for it."""
    found = []
    for metric in metrics:
        if isinstance(metric, Metric) and metric.measure == "ndcg" and Metric("dcg", metric.k) not in metrics:
            found.append(Metric("dcg", metric.k))
        found.append(metric)
    return found
