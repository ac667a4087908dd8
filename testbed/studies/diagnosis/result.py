"""From the results of a diagnosis to its conclusions, as plain values."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from testbed.core.differences import Verdict, decide
from testbed.core.finished import Tables
from testbed.core.intervals import LEVEL, holm
from testbed.studies.base import Result
from testbed.studies.diagnosis.scenario import BASELINE, DRAW, IDEAL, METRIC, PRACTICAL, SHARE

# In nDCG@10: a smaller difference is not worth a change, and a larger one should not be passed up.
NEGLIGIBLE, WORTHWHILE = 0.005, 0.01
# The words for each verdict, as the column `effect` has them.
EFFECTS = {Verdict.BETTER: "helps", Verdict.WORSE: "hurts", Verdict.UNCLEAR: "no clear effect", Verdict.WITHHELD: ""}

# The swept values of each point of the sweep.
SweptValues = list[dict[str, Any]]


class Recommendation(StrEnum):
    USE = "use IPS"
    AVOID = "do not use IPS"
    DEPENDS = "the log cannot tell"


class Obstacle(Enum):
    WITHHELD = auto()
    SHARE_NOT_SWEPT = auto()
    TASK_FAILED = auto()
    MODEL_MISSING = auto()
    SINGLE_FIT = auto()
    NO_SKEW = auto()


@dataclass(frozen=True)
class Conclusion:
    point: int
    """The first point of the sweep that it covers."""
    advice: Recommendation
    model: str
    """The floor to use, if any is."""
    standing: tuple[float, ...]
    helps: tuple[float, ...]
    """Where `model` helps."""
    hurts: tuple[float, ...]
    """Where every floor hurts."""
    single_draw: bool


@dataclass(frozen=True)
class NoConclusion:
    point: int
    obstacle: Obstacle


def diagnose(tables: Tables, sweep: SweptValues) -> pd.DataFrame:
    """The `diagnosis` table: a row for each hypothesis and model, in each setting that has what it needs."""
    parts = []
    for points in _settings(sweep):
        if _obstacle(tables, points) is None:
            rows = summarise_gains(_gains(tables["benchmark_runs"], points))
            rows["point"] = rows[SHARE].map(points.groupby(SHARE).point.min())
            parts.append(rows.assign(conclusion=conclude(rows).advice.value).drop(columns=SHARE))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


class DiagnosisResult(Result):
    @property
    def gains(self) -> pd.DataFrame:
        return self.run.tables["diagnosis"]

    @property
    def is_withheld(self) -> bool:
        return "diagnosis" in self.run.tables and bool((self.gains.verdict == Verdict.WITHHELD).all())

    @property
    def conclusions(self) -> list[Conclusion | NoConclusion]:
        """There is one conclusion for each setting of the swept keys other than the share and the draw."""
        tables = self.run.tables
        found = list[Conclusion | NoConclusion]()
        for points in _settings([point["values"] for point in self.run.points]):
            first = int(points.point.min())
            obstacle = Obstacle.WITHHELD if self.is_withheld else _obstacle(tables, points)
            if obstacle:
                found.append(NoConclusion(first, obstacle))
            else:
                found.append(conclude(self.gains[self.gains.point.isin(points.point)], first))
        return found


def summarise_gains(gains: pd.DataFrame) -> pd.DataFrame:
    """`ci` is for the mean gain over the worlds that a hypothesis allows, and `range` for the gain in any one of them.

    A hypothesis has few draws, so its variance is pooled with that of its neighbours.
    """
    draws = gains[DRAW].nunique()
    samples = gains.groupby([SHARE, DRAW if draws > 1 else "replication", "model"], sort=False).gain.mean()
    parts = []
    for model, model_gains in samples.groupby("model", sort=False):
        by_share = model_gains.groupby(SHARE)
        mean, size = by_share.mean(), by_share.size()
        freedom = (size - 1).rolling(3, center=True, min_periods=1).sum()
        variance = (by_share.var() * (size - 1)).rolling(3, center=True, min_periods=1).sum() / freedom
        spread = stdtrit(freedom, 0.975) * np.sqrt(variance.clip(lower=0))
        error = spread / np.sqrt(size)
        of_one_world = spread * np.sqrt(1 + 1 / size)
        columns = {"model": model, "difference": mean, "ci_low": mean - error, "ci_high": mean + error}
        statistic = mean.abs() / np.sqrt(variance.clip(lower=1e-24) / size)
        columns["p_value"] = 2 * stdtr(freedom, -statistic)
        columns |= {
            "practical": model in PRACTICAL,
            "range_low": mean - of_one_world,
            "range_high": mean + of_one_world,
        }
        parts.append(pd.DataFrame(columns).reset_index())
    rows = pd.concat(parts).sort_values(SHARE, kind="stable", ignore_index=True)
    # Only one hypothesis is true, and under it one floor is chosen. So its floors are a family.
    rows["p_holm"] = (
        rows.pop("p_value").groupby([rows[SHARE], rows.practical]).transform(lambda each: holm(each.to_numpy()))
    )
    verdicts = [decide(row.difference, row.p_holm, negligible=NEGLIGIBLE) for row in rows.itertuples()]
    return rows.assign(
        verdict=[each.value for each in verdicts], effect=[EFFECTS[each] for each in verdicts], draws=draws
    )


def conclude(rows: pd.DataFrame, point: int = 0) -> Conclusion:
    """Draw the conclusion from one setting's rows of the `diagnosis` table."""
    practical = rows[rows.practical]
    floors = practical.assign(helps=practical.verdict == Verdict.BETTER).groupby("model", sort=False)
    merits = floors.agg(helps=("helps", "sum"), worst=("ci_low", "min"), gain=("difference", "mean"))
    merits["advisable"] = (merits.helps > 0) & (merits.worst > -NEGLIGIBLE)
    best = merits.sort_values(["advisable", "helps", "gain"], ascending=False, kind="stable").iloc[0]
    if best.advisable:
        advice = Recommendation.USE
    elif best.helps == 0 and practical.range_high.max() < WORTHWHILE:
        advice = Recommendation.AVOID
    else:
        advice = Recommendation.DEPENDS
    verdicts = practical.pivot(index=SHARE, columns="model", values="verdict")
    return Conclusion(
        point=point,
        advice=advice,
        model=best.name,
        standing=tuple(verdicts.index),
        helps=tuple(verdicts.index[verdicts[best.name] == Verdict.BETTER]),
        hurts=tuple(verdicts.index[(verdicts == Verdict.WORSE).all(axis=1)]),
        single_draw=bool((rows.draws == 1).all()),
    )


def _settings(sweep: SweptValues) -> list[pd.DataFrame]:
    """The points that differ only in share and draw. A share that is not swept is missing."""
    groups = defaultdict(list)
    for point, values in enumerate(sweep):
        others = tuple(value for key, value in values.items() if key not in (SHARE, DRAW))
        groups[others].append({"point": point, SHARE: values.get(SHARE), DRAW: values.get(DRAW, 0)})
    return [pd.DataFrame(points) for points in groups.values()]


def _obstacle(tables: Tables, points: pd.DataFrame) -> Obstacle | None:
    if points[SHARE].isna().any():
        return Obstacle.SHARE_NOT_SWEPT
    if "log_fit" not in tables or not points.point.isin(tables["log_fit"].point).all():
        return Obstacle.TASK_FAILED
    if "log" in tables and (tables["log"].merge(points.point).skew_p_value > LEVEL).all():
        return Obstacle.NO_SKEW
    if "fits" not in tables:
        return Obstacle.MODEL_MISSING
    fits = tables["fits"][tables["fits"].point.isin(points.point) & tables["fits"].model.isin([BASELINE, *PRACTICAL])]
    if (fits.status != "ok").any():
        return Obstacle.TASK_FAILED
    if fits.model.nunique() <= len(PRACTICAL):
        return Obstacle.MODEL_MISSING
    gains = _gains(tables["benchmark_runs"], points)
    if not set(PRACTICAL) <= set(gains.model):
        return Obstacle.MODEL_MISSING
    return Obstacle.SINGLE_FIT if gains[DRAW].nunique() == gains.replication.nunique() == 1 else None


def _gains(runs: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """Each fit's gain over the baseline on the same clicks, for the models that have all their scores."""
    runs = runs[(runs.metric == METRIC) & (runs["slice"] == "all") & runs.point.isin(points.point)]
    scores = runs.pivot(index=["point", "replication"], columns="model", values="value")
    scores = scores.reindex(columns=[BASELINE, *PRACTICAL, IDEAL])
    gains = scores.drop(columns=BASELINE).sub(scores[BASELINE], axis=0).dropna(axis=1)
    return gains.melt(value_name="gain", ignore_index=False).reset_index().merge(points)
