"""From a benchmark's tables to its conclusions. The report only words them."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import label_of
from testbed.core.given import Given
from testbed.metrics.names import ERRORS, OF_ORDER, stored_metric
from testbed.metrics.weighted import Reported, reported_by_name
from testbed.studies.base import Result
from testbed.studies.benchmark.conclusions import Headroom, IdleFactors, Limit, ShiftShare
from testbed.studies.benchmark.without_factors import find_idle_factors

CAPPED = (*OF_ORDER, "log_loss", "mse")
# As a share of the ceiling's score.
NEAR_CEILING = 0.03
SAMPLE_RIVALS = ("sample_means", "rescaled_mf")
PAIR_KEYS = ["model", "baseline", "point", "metric", "slice"]
NO_GAPS = pd.DataFrame(columns=[*PAIR_KEYS, "difference", "verdict", "withheld"])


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
        """By model. Ratings are impressions too, which needs no mention if all models that are compared have them."""
        flags = self.fits.given
        compared = flags[self.fits.model.isin(self.ranking)]
        if self.protocol.get("trained_on") == "ratings" and (compared & Given.IMPRESSIONS.value).all():
            flags = flags - (flags & Given.IMPRESSIONS.value)
        return {str(label): set(map(Given, own)) for label, own in flags.groupby(self.fits.model, sort=False)}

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

    @property
    def lead_weightings(self) -> list[Reported]:
        """The leading metric, then its other weightings."""
        if self.lead is None:
            return []
        return [self.lead, *(each for each in self.metrics if each.metric == self.lead.metric and each != self.lead)]

    def contestants(self, rows: pd.DataFrame, metric: Reported, part: str = "all") -> pd.DataFrame:
        """Return the rows of the models that did not see γ, the best first."""
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part)].dropna(subset="mean")
        rows = rows.loc[[not Given(given).is_reference for given in rows.given]]
        return rows.sort_values("mean", ascending=metric.metric.lower_is_better, kind="stable")

    @cached_property
    def ranking(self) -> list[str]:
        """The contestants by their leading metric, the best first."""
        return list(self.contestants(self.scores, self.lead).model) if self.lead else []

    @cached_property
    def _verdicts(self) -> dict[tuple[Any, ...], Verdict]:
        rows = self.run.tables.get("differences", NO_GAPS)[[*PAIR_KEYS, "verdict"]]
        return {tuple(keys): Verdict(verdict) for *keys, verdict in rows.itertuples(index=False)}

    def verdict(self, model: str, baseline: str, point: int, metric: Reported, part: str) -> Verdict:
        return self._verdicts.get((model, baseline, point, metric.name, part), Verdict.WITHHELD)

    def differences(self, metric: Reported) -> pd.DataFrame:
        """The rows of that table for this metric, on all items."""
        rows = self.run.tables.get("differences", NO_GAPS)
        return rows[(rows.metric == metric.name) & (rows["slice"] == "all")]

    def gaps(self, model: str, baseline: str, metric: Reported) -> pd.DataFrame:
        """The pair's rows, one for each sweep point."""
        rows = self.differences(metric)
        return rows[(rows.model == model) & (rows.baseline == baseline)]

    def gap(self, model: str, baseline: str, metric: Reported) -> pd.DataFrame:
        """That row at the point in focus, if there is one."""
        rows = self.gaps(model, baseline, metric)
        return rows[rows.point == self.run.focus("benchmark")]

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
        # So does a model that measured items' relevance on a random sample.
        has_sample = self.fits.get("sample_rows", 0) > 0
        knew_more = set(self.fits.model[imputed_from.isin(["another_draw", "prediction"]) | has_sample])
        rows = self.contestants(self.scores, metric).itertuples()
        alike = (row for row in rows if Given(row.given).impressions == impressions and row.model not in knew_more)
        if (leader := next(alike, None)) is None or (gaps := self.gap(ceiling, leader.model, metric)).empty:
            return None
        gap = gaps.iloc[0]
        least, most = sorted(end * (-1 if metric.metric.lower_is_better else 1) for end in (gap.ci_low, gap.ci_high))
        near = NEAR_CEILING * abs(leader.mean + gap.difference)
        if gap.verdict == Verdict.WORSE:
            limit = Limit.PASSED
        elif gap.verdict and most < near:
            limit = Limit.DATA
        elif gap.verdict == Verdict.BETTER and least > near:
            # Once it is known what was shown, θ tells nothing more.
            knew_as_much = impressions or Given.TRUE_THETA in Given(leader.given)
            limit = Limit.METHOD if knew_as_much else Limit.METHOD_OR_THETA
        else:
            limit = Limit.UNCLEAR
        return Headroom(ceiling, leader.model, limit)

    @cached_property
    def idle_factors(self) -> list[IdleFactors]:
        """The contestants whose factors add nothing to the leading metric, at any point of the sweep."""
        if self.lead is None:
            return []
        rows = self.contestants(self.run.tables["benchmark"], self.lead).sort_index()
        gaps = self.differences(self.lead)
        rows = rows[rows.point.isin(gaps.point[gaps.withheld == ""]) | ~rows.point.isin(gaps.point)]
        return find_idle_factors(rows, self.kinds)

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
                    gain, rest = (self.gap(label, rival, metric) for rival in (plain, shifted))
                    if len(rest) and list(gain.verdict) == [Verdict.BETTER]:
                        share = 1 - rest.difference.item() / gain.difference.item()
                        found.append(ShiftShare(label, plain, shifted, metric, share))
        return found

    @cached_property
    def sample_rivals(self) -> list[tuple[str, str]]:
        """Each model whose θ was measured on a random sample, with each trivial rival that got the same rows."""
        is_rival = self.fits.model.map(self.kinds).isin(SAMPLE_RIVALS)
        if not is_rival.any():
            return []
        measured = self.fits[["point", "sample_rows", "model"]].query("sample_rows > 0")
        pairs = measured[~is_rival[measured.index]].drop_duplicates()
        pairs = pairs.merge(measured[is_rival[measured.index]].drop_duplicates(), on=["point", "sample_rows"])
        return list(dict.fromkeys(zip(pairs.model_x, pairs.model_y, strict=True)))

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
        choices += self.ranking if self.in_focus else []
        return next((label for label in choices if label not in self.in_focus), None)

    @property
    def baselines(self) -> list[str]:
        return self.run.named("baseline", self.given) or ([self.baseline] if self.baseline else [])

    @cached_property
    def challengers(self) -> list[str]:
        """The models to set against the baseline: those in focus, or else the debiased ones."""
        debiased = ("mf", "relmf") if self.plain_mf else ("relmf",)
        wanted = self.in_focus or [label for label, kind in self.kinds.items() if kind in debiased]
        return [label for label in wanted if label not in self.baselines]

    @cached_property
    def at_best(self) -> "BenchmarkResult | None":
        """The same result, had the true γ chosen every model's settings."""
        tables = self.run.tables
        if "benchmark_at_best" not in tables:
            return None
        best = {name: tables[f"{name}_at_best"] for name in ("benchmark", "differences") if f"{name}_at_best" in tables}
        return BenchmarkResult(replace(self.run, tables=tables | best))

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
