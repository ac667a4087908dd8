"""What an audit's tables allow us to claim. The report only words these values."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from testbed.studies.audit.options import MAX_REPLICATIONS

# Smaller errors in a weight, and smaller shares of a true value, are rounding.
TOLERANCE = 1e-9
# The ideal loss of predicting 0.5 everywhere. Both local losses are then equal, so wrong weights can be exact.
LOSS_OF_ONE_HALF = {"log": math.log(2), "squared": 0.25}
SETTING = ["point", "prediction", "loss"]

Claim = Literal[
    "overstates",
    "understates",
    "misses",
    "false_alarm",  # The test rejected zero bias, but the exact bias is zero.
    "inconclusive",
    "wrong_weights",  # No bias shows, but other predictions would show one.
    "untested",  # No bias shows, on predictions that could hardly show one.
    "unbiased_here",  # For the audited predictions or rankers only.
    "unbiased",
]


@dataclass(frozen=True)
class Shares:
    """One figure over some settings, as shares of the true value. A setting without a figure is in neither tuple."""

    settings: int
    exact: tuple[float, ...]
    simulated: tuple[float, ...]

    @classmethod
    def of(cls, rows: pd.DataFrame, figure: Literal["bias", "deviation", "error"]) -> "Shares":
        exact = rows["exact_bias" if figure == "bias" else "exact_variance"].notna()
        return cls(len(rows), tuple(rows[figure][exact].dropna()), tuple(rows[figure][~exact].dropna()))

    @property
    def known(self) -> tuple[float, ...]:
        return self.exact + self.simulated


@dataclass(frozen=True)
class OtherTarget:
    """An estimator is judged against these values, which are not those of the metric that it is named after."""

    kind: Literal["pooled", "normalised"]
    values: tuple[float, ...]
    metric_values: tuple[float, ...]


@dataclass(frozen=True)
class BiasConclusion:
    """One estimator over all settings. `metric` is empty for a loss; the three `Shares` hold the bias by verdict."""

    estimator: str
    metric: str
    claim: Claim
    biased: Shares
    inconclusive: Shares
    unbiased: Shares
    bound: float
    weight_error: float
    replications_needed: float
    rankers: tuple[str, ...]
    given: str
    target: OtherTarget | None

    @property
    def settings(self) -> int:
        return self.biased.settings + self.inconclusive.settings + self.unbiased.settings

    @property
    def replications_can_decide(self) -> bool:
        return self.replications_needed <= MAX_REPLICATIONS


@dataclass(frozen=True)
class LowestRmse:
    """`wins` counts the settings that each set of level estimators won, most first."""

    wins: dict[tuple[str, ...], int]
    too_rare: tuple[str, ...]
    given_relevance: tuple[str, ...]


@dataclass(frozen=True)
class RankerChoice:
    metric: str
    best_ranker: str
    picked_by: dict[str, float]


def with_shares(rows: pd.DataFrame) -> pd.DataFrame:
    """Add figures as shares of the true value: exact if possible, else simulated if the draws can be trusted."""
    trusted = rows.test != "none"
    scale = rows.ideal.abs().where(rows.ideal != 0)
    one_half = "loss" in rows and np.isclose(rows.ideal, rows.loss.map(LOSS_OF_ONE_HALF), rtol=TOLERANCE, atol=0)
    blind = rows.max_weight_error.isna() & one_half
    return rows.assign(
        scale=scale,
        bias=rows.exact_bias.fillna(rows.mc_bias.where(trusted)) / scale,
        deviation=np.sqrt(rows.exact_variance.fillna(rows.mc_variance.where(trusted))) / scale,
        error=rows.exact_rmse.fillna(rows.rmse.where(trusted)) / scale,
        bound=np.maximum(rows.bias_low.abs(), rows.bias_high.abs()) / scale,
        hidden=(rows.verdict == "unbiased") & ((rows.max_weight_error > TOLERANCE) | blind),
    )


def by_estimator(table: pd.DataFrame) -> list[pd.DataFrame]:
    """The rows of `audit` or `metric_audit` that each conclusion covers, with their shares."""
    keys = ["estimator", "metric"] if "metric" in table else ["estimator"]
    return [rows for _, rows in with_shares(table).groupby(keys, sort=False)]


def conclude_bias(rows: pd.DataFrame) -> BiasConclusion:
    biased, undecided, unbiased = (rows[rows.verdict == verdict] for verdict in ("biased", "inconclusive", "unbiased"))
    of_metric, weight_error = "metric" in rows, rows.max_weight_error.max()
    return BiasConclusion(
        estimator=rows.estimator.iloc[0],
        metric=rows.metric.iloc[0] if of_metric else "",
        claim=_claim(rows, biased),
        biased=Shares.of(biased, "bias"),
        inconclusive=Shares.of(undecided, "bias"),
        unbiased=Shares.of(unbiased, "bias"),
        bound=unbiased.bound.max(),
        weight_error=weight_error if weight_error > TOLERANCE else 0.0,
        replications_needed=undecided.replications_needed.max(),
        rankers=tuple(rows.ranker.unique()) if of_metric else (),
        given=" or ".join(filter(None, rows.privileges.unique())),
        target=_other_target(rows) if of_metric else None,
    )


def conclude_rmse(lowest: pd.DataFrame, audit: pd.DataFrame) -> LowestRmse | None:
    """An estimator without a rival in some setting wins nothing there."""
    contested = lowest[lowest.groupby(SETTING).estimator.transform("size") > 1]
    if contested.empty:
        return None
    level = contested[contested.level_with_lowest]
    wins = level.groupby(SETTING, sort=False).estimator.agg(tuple).value_counts().to_dict()
    told = audit.estimator.isin(level.estimator) & audit.privileges.str.contains("γ")
    return LowestRmse(
        wins, tuple(audit.estimator[audit.test == "none"].unique()), tuple(audit.estimator[told].unique())
    )


def conclude_choices(choices: pd.DataFrame) -> list[RankerChoice]:
    """For the rows of `ranker_choice` at one point."""
    return [
        RankerChoice(str(metric), rows.best_ranker.iloc[0], dict(zip(rows.estimator, rows.picks_best, strict=True)))
        for metric, rows in choices.groupby("metric", sort=False)
    ]


def _claim(rows: pd.DataFrame, biased: pd.DataFrame) -> Claim:
    if len(biased):
        if biased.exact_bias.notna().all() and (biased.bias.abs() < TOLERANCE).all():
            return "false_alarm"
        if (biased.bias > TOLERANCE).all():
            return "overstates"
        return "understates" if (biased.bias < -TOLERANCE).all() else "misses"
    if (rows.verdict == "inconclusive").any():
        return "inconclusive"
    if (rows.max_weight_error > TOLERANCE).any():
        return "wrong_weights"
    if rows.hidden.all():
        return "untested"
    return "unbiased" if rows.max_weight_error.notna().all() else "unbiased_here"


def _other_target(rows: pd.DataFrame) -> OtherTarget | None:
    # A stored run may lack `true_metric`.
    figures = tuple(rows.ideal), tuple(rows.reindex(columns=["true_metric"]).true_metric.dropna())
    match rows.estimator.iloc[0], rows.metric.iloc[0].partition("@")[0]:
        case "ips", "recall":
            return OtherTarget("pooled", *figures)
        case "snips", "dcg":
            return OtherTarget("normalised", *figures)
    return None
