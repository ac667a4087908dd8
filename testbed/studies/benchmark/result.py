"""From a benchmark's tables to its conclusions. The report only words them."""

import json
import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any

import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import label_of
from testbed.core.given import Given
from testbed.metrics.names import ERRORS, OF_ORDER, stored_metric
from testbed.metrics.weighted import Reported, reported_by_name
from testbed.studies.base import Result
from testbed.studies.benchmark.conclusions import (
    Comparison,
    ErrorSplit,
    FailedModel,
    Gap,
    Headroom,
    IdleFactors,
    Leader,
    Limit,
    Overtaking,
    Reversal,
    ShiftShare,
)
from testbed.studies.benchmark.without_factors import find_idle_factors

CAPPED = (*OF_ORDER, "log_loss", "mse")
# As a share of the ceiling's score.
NEAR_CEILING = 0.03
SIZE_KEYS = ("world.users", "world.items", "world.exposure.level", "world.max_users")


class BenchmarkResult(Result):
    """Findings about one sweep point take the one in focus. If every fit failed, only `fits` has rows."""

    @property
    def fits(self) -> pd.DataFrame:
        return self.run.tables["fits"]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The `benchmark` rows at the point in focus."""
        return self.run.at_focus("benchmark")

    @cached_property
    def scenario(self) -> dict[str, Any]:
        return self.run.scenario("fits" if self.scores.empty else "benchmark")

    @property
    def gain(self) -> str:
        return self.scenario["benchmark"]["gain"]

    @cached_property
    def protocol(self) -> dict[str, Any]:
        """How real data were split; empty in a world."""
        return dict(self.run.at_focus("protocol").iloc[0]) if "data" in self.scenario else {}

    @cached_property
    def given(self) -> dict[str, set[Given]]:
        by_model = self.fits.groupby("model", sort=False)
        return {str(label): set(map(Given, fits.given)) for label, fits in by_model}

    @cached_property
    def named_metrics(self) -> dict[str, Reported]:
        listed = [text for section in self.run.sections("benchmark").values() for text in section["metrics"]]
        return reported_by_name(list(map(stored_metric, [*self.scenario["benchmark"]["metrics"], *listed])))

    @cached_property
    def metrics(self) -> list[Reported]:
        """The metrics that some model has a value for."""
        valued = set() if self.scores.empty else set(self.scores.dropna(subset="mean").metric)
        return [each for name, each in self.named_metrics.items() if name in valued]

    @cached_property
    def lead(self) -> Reported | None:
        """The first metric; from held-out clicks the first IPS one, since the other weightings are biased."""
        return next((each for each in self.metrics if each.weighting == "ips"), next(iter(self.metrics), None))

    @cached_property
    def withheld(self) -> dict[int, str]:
        """By sweep point, why no difference in the leading metric has a verdict there."""
        if self.lead is None or (rows := self.run.tables.get("differences")) is None:
            return {}
        causes = rows[(rows.metric == self.lead.name) & (rows["slice"] == "all")].groupby("point").withheld
        return {int(point): here.iloc[0] for point, here in causes if (here != "").all()}

    @property
    def lead_weightings(self) -> list[Reported]:
        """The leading metric, then its other weightings."""
        if self.lead is None:
            return []
        return [self.lead, *(each for each in self.metrics if each.metric == self.lead.metric and each != self.lead)]

    def score(self, model: str, metric: Reported) -> float:
        rows = self.scores
        return rows[(rows.model == model) & (rows.metric == metric.name) & (rows["slice"] == "all")]["mean"].mean()

    def scores_by_point(self, model: str) -> pd.Series:
        """A contestant's leading metric at each sweep point, the best first."""
        assert self.lead
        rows = self._contestants(self.run.tables["benchmark"], self.lead, "all")
        return rows[rows.model == model].set_index("point")["mean"]

    def best(self, rows: pd.DataFrame, metric: Reported) -> tuple[str | None, bool]:
        """Among rows of one point and slice: the contestant with the best mean, and whether it beats every other."""
        point, part = rows.point.iloc[0], rows["slice"].iloc[0]
        labels = list(self._contestants(rows, metric, part).model)
        if len(labels) < 2:
            return None, False
        verdicts = self.against(labels[0], point, metric, part)
        return labels[0], all(verdicts[label] == Verdict.WORSE for label in labels[1:])

    def against(self, baseline: str, point: int, metric: Reported, part: str) -> dict[str, Verdict]:
        """Each other model's verdict."""
        if (rows := self.run.tables.get("differences")) is None:
            return {}
        rows = rows[(rows.point == point) & (rows.baseline == baseline)]
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part)]
        return {row.model: Verdict(row.verdict) for row in rows.itertuples()}

    def gaps(self, model: str, baseline: str, metric: Reported, part: str = "all") -> list[Gap]:
        if (rows := self.run.tables.get("differences")) is None:
            return []
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part)]
        rows = rows[(rows.model == model) & (rows.baseline == baseline)]
        return [_gap(row) for row in rows.itertuples()]

    def gap(self, model: str, baseline: str, metric: Reported, part: str) -> Gap | None:
        focus = self.run.focus("benchmark")
        return next((gap for gap in self.gaps(model, baseline, metric, part) if gap.point == focus), None)

    def leader(self, metric: Reported, part: str, among: Collection[str] | None = None) -> Leader | None:
        rows = self._contestants(self.scores, metric, part)
        if among is not None:
            rows = rows[rows.model.isin(among)]
        if rows.empty:
            return None
        best, *others = rows.itertuples()
        rivals = {other.model: self.gap(best.model, other.model, metric, part) for other in others}
        return Leader(
            metric,
            part,
            best.model,
            best.mean,
            Given(best.given),
            {label: gap for label, gap in rivals.items() if gap},
        )

    @property
    def headrooms(self) -> list[Headroom]:
        """The room below each ceiling, for metrics that the posterior mean is best at."""
        if self.lead is None or self.lead.metric.measure not in CAPPED:
            return []
        ceilings = [row for row in self.scores.drop_duplicates("model").itertuples() if Given.PRIOR & row.given]
        found = [self._headroom(row.model, Given(row.given).impressions, self.lead) for row in ceilings]
        return [room for room in found if room]

    @property
    def unmatched_ceilings(self) -> list[str]:
        """The ceilings that saw impressions where no contestant did, or the other way round."""
        given = {row.model: Given(row.given) for row in self.scores.itertuples()}
        seen = {each.impressions for each in given.values() if not each.is_reference}
        return [label for label, each in given.items() if seen and Given.PRIOR in each and each.impressions not in seen]

    def _headroom(self, ceiling: str, impressions: bool, metric: Reported) -> Headroom | None:
        # An imputation that was not fitted to this very draw knows more than the ceiling does.
        imputed_from = self.fits.chosen.map(lambda text: json.loads(text).get("imputed_from"))
        knew_more = set(self.fits.model[imputed_from.isin(["another_draw", "prediction"])])
        alike = [row.model for row in self.scores.itertuples() if Given(row.given).impressions == impressions]
        leader = self.leader(metric, "all", among=set(alike) - knew_more)
        if leader is None or (gap := self.gap(ceiling, leader.model, metric, "all")) is None:
            return None
        score = leader.score + gap.difference
        least, most = sorted(end * (-1 if metric.metric.lower_is_better else 1) for end in (gap.low, gap.high))
        near = NEAR_CEILING * abs(score)
        if gap.verdict == Verdict.WORSE:
            limit = Limit.PASSED
        elif gap.verdict and most < near:
            limit = Limit.DATA
        elif gap.verdict == Verdict.BETTER and least > near:
            # Once it is known what was shown, θ tells nothing more.
            knew_as_much = impressions or Given.TRUE_THETA in leader.given
            limit = Limit.METHOD if knew_as_much else Limit.METHOD_OR_THETA
        else:
            limit = Limit.UNCLEAR
        return Headroom(leader, score, gap, limit, impressions)

    @cached_property
    def idle_factors(self) -> list[IdleFactors]:
        """The contestants whose factors add nothing to the leading metric, at any point of the sweep."""
        if self.lead is None:
            return []
        rows = self.run.tables["benchmark"]
        rows = rows[~rows.point.isin(self.withheld)]
        return find_idle_factors(self._contestants(rows, self.lead, "all").sort_index(), self.kinds)

    @cached_property
    def plain_mf(self) -> str | None:
        """On ratings, the MF that corrects nothing."""
        models = self.run.parts("benchmark", "models") if self.protocol.get("trained_on") == "ratings" else {}
        estimators = {label: model["estimator"]["kind"] for label, model in models.items() if model["kind"] == "mf"}
        return next((label for label, kind in estimators.items() if kind == "shown_only"), None)

    @cached_property
    def shift_shares(self) -> list[ShiftShare]:
        """Set each model that beats plain MF against that MF shifted by the same propensity."""
        metric = next((each for each in self.metrics if each.metric.measure in ERRORS), None)
        if not (metric and (plain := self.plain_mf)):
            return []
        found = []
        for propensity, rows in self.scores.groupby("propensity", sort=False):
            labels = list(rows.model.unique()) if propensity else []
            for shifted in [label for label in labels if self.kinds[label] == "shifted_mf"][:1]:
                for label in (label for label in labels if self.kinds[label] != "shifted_mf"):
                    gain, rest = (self.gap(label, rival, metric, "all") for rival in (plain, shifted))
                    if gain and rest and gain.verdict == Verdict.BETTER:
                        found.append(
                            ShiftShare(label, plain, shifted, metric, 1 - rest.difference / gain.difference, rest)
                        )
        return found

    @property
    def failed_models(self) -> list[FailedModel]:
        """The models that the opening sentence would have compared, but that have a fit without a score."""
        named = self.in_focus or [label for label, kind in self.kinds.items() if kind == "relmf"][:1]
        statuses = {label: self.fits.status[self.fits.model == label] for label in [*named, self.baseline] if label}
        found = [FailedModel(label, int((fits != "ok").sum()), len(fits)) for label, fits in statuses.items()]
        return [model for model in found if model.failed]

    @property
    def in_focus(self) -> list[str]:
        return self.run.named("focus", self.given)

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {label: model["kind"] for label, model in self.run.parts("benchmark", "models").items()}

    @cached_property
    def baseline(self) -> str | None:
        """The baseline is the model named, else plain or naive MF, else the best rival of the models in focus."""
        choices = self.run.named("baseline", self.given)
        choices += [self.plain_mf] if self.plain_mf else []
        choices += [label for label, kind in self.kinds.items() if kind == "naive_mf"]
        if self.in_focus and self.lead:
            choices += list(self._contestants(self.scores, self.lead, "all").model)
        return next((label for label in choices if label not in self.in_focus), None)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Compare the models in focus with the baseline, or else each Rel-MF and any model that loses with a θ̂."""
        if self.baseline is None or self.lead is None:
            return []
        found = [self._comparison(label, self.baseline, self.lead) for label in self.in_focus or self.kinds]
        debiased = ("mf", "relmf") if self.plain_mf else ("relmf",)
        wanted = self.in_focus or [label for label, kind in self.kinds.items() if kind in debiased]
        found = [each for each in found if each.gaps and (each.model in wanted or each.propensity_errors)]
        return sorted(found, key=lambda each: each.model not in wanted)

    @cached_property
    def at_best(self) -> "BenchmarkResult | None":
        """The same result, had the true γ chosen every model's settings."""
        tables = self.run.tables
        if "benchmark_at_best" not in tables:
            return None
        best = {name: tables[f"{name}_at_best"] for name in ("benchmark", "differences") if f"{name}_at_best" in tables}
        return BenchmarkResult(replace(self.run, tables=tables | best))

    @property
    def owed_to_tuning(self) -> list[Reversal]:
        """The findings' pairs of models whose verdict differs at the best settings, at any point of the sweep."""
        if not (self.at_best and self.lead and (leader := self.leader(self.lead, "all"))):
            return []
        compared = [(each.model, each.baseline, gap) for each in self.comparisons for gap in each.gaps]
        compared += [(leader.model, rival, gap) for rival, gap in leader.rivals.items()]
        found = [
            Reversal(model, rival, tuned, best)
            for model, rival, tuned in compared
            for best in self.at_best.gaps(model, rival, self.lead)
            if best.point == tuned.point and best.verdict != tuned.verdict
        ]
        return list({(each.model, each.rival, each.tuned.point): each for each in found}.values())

    @property
    def leaders_by_point(self) -> dict[int, list[str]]:
        """The models that have or share the best score at each point of the sweep that has verdicts."""
        assert self.lead
        rows = self._contestants(self.run.tables["benchmark"], self.lead, "all")
        rows = rows[~rows.point.isin(self.withheld)]
        best = rows[rows["mean"] == rows.groupby("point")["mean"].transform("first")]
        return {int(point): list(here.model.unique()) for point, here in best.groupby("point")}

    @property
    def win_shares(self) -> dict[str, float]:
        """The share of worlds that each model wins, the largest first."""
        if not (self.lead and "win_share" in self.scores):
            return {}
        rows = self._contestants(self.scores, self.lead, "all")
        return rows[rows.win_share > 0].set_index("model").win_share.nlargest(len(rows)).to_dict()

    @property
    def overtakings(self) -> list[Overtaking]:
        """Find who overtakes whom along each swept size, with other keys at their last values. The best come first."""
        found = []
        values = [point["values"] for point in self.run.points]
        labels = list(self._contestants(self.scores, self.lead, "all").model) if self.lead else []
        for key in (key for key in self.run.swept if key in SIZE_KEYS):
            along = {
                point: setting[key]
                for point, setting in enumerate(values)
                if setting | {key: None} == values[-1] | {key: None}
            }
            for model, rival in permutations(labels, 2):
                assert self.lead
                verdicts = sorted(
                    (along[gap.point], gap.verdict) for gap in self.gaps(model, rival, self.lead) if gap.point in along
                )
                behind = max((size for size, verdict in verdicts if verdict == Verdict.WORSE), default=math.inf)
                if ahead := [size for size, verdict in verdicts if verdict == Verdict.BETTER and size > behind]:
                    found.append(Overtaking(key, model, rival, behind, ahead[0]))
        return found

    @property
    def error_splits(self) -> list[ErrorSplit]:
        """Split the error of each model that did not see γ, the smallest first. One replication gives no split."""
        if (rows := self.run.at_focus("model_error")).empty:
            return []
        rows = rows[(rows.loss == "squared") & (rows["slice"] == "all")].dropna(subset="bias").sort_values("error")
        splits = [ErrorSplit(row.model, row.bias, row.variance) for row in rows.itertuples()]
        return [split for split in splits if not any(given.is_reference for given in self.given[split.model])]

    @property
    def clipping_floors(self) -> dict[str, float]:
        """The floors of the models that differ in nothing else: Rel-MF has none, and naive MF has 1."""
        floors = {}
        shared = None
        for model in self.scenario["benchmark"]["models"]:
            floor = {"relmf": 0.0, "clipped_relmf": model.get("floor"), "naive_mf": 1.0}.get(model["kind"])
            others = {key: value for key, value in model.items() if key not in ("kind", "label", "floor", "propensity")}
            if floor is not None and model.get("propensity", {"kind": "auto"})["kind"] in ("auto", "true"):
                shared = shared or others
                if others == shared:
                    floors[label_of(model)] = floor
        return floors

    def _contestants(self, rows: pd.DataFrame, metric: Reported, part: str) -> pd.DataFrame:
        """Return the rows of the models that did not see γ, the best first."""
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part)].dropna(subset="mean")
        rows = rows.loc[[not Given(given).is_reference for given in rows.given]]
        return rows.sort_values("mean", ascending=metric.metric.lower_is_better, kind="stable")

    def _comparison(self, model: str, baseline: str, metric: Reported) -> Comparison:
        gaps = [gap for gap in self.gaps(model, baseline, metric) if gap.verdict]
        verdicts = {gap.point: gap.verdict for gap in gaps}
        fits = self.fits[(self.fits.model == model) & (self.fits.status != "failed")]
        lost = fits[fits.point.map(verdicts) == Verdict.WORSE]
        errors = lost.groupby("point").propensity_log_rmse.mean().dropna()
        given = list(dict.fromkeys(map(Given, fits.given)))
        propensities = list(fits.propensity.unique())
        theirs = sorted(self.given[baseline], key=str)
        return Comparison(model, baseline, metric, gaps, given, theirs, propensities, list(errors))


def _gap(row: Any) -> Gap:
    # Only a run of several worlds has a share of wins.
    wins = getattr(row, "win_share", math.nan)
    return Gap(
        row.point, row.difference, row.ci_low, row.ci_high, Verdict(row.verdict), row.withheld, row.heavy_weights, wins
    )
