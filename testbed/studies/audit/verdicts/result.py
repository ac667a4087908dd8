"""What an audit's tables allow us to claim. The report only words these values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from testbed.core.finished import label_of
from testbed.core.given import Given
from testbed.metrics.names import Metric, parse_metric
from testbed.studies.audit.verdicts.evidence import CANCELLATION, ROUNDING
from testbed.studies.audit.verdicts.options import MAX_REPLICATIONS
from testbed.studies.base import Result

# Smaller errors in a weight, and smaller shares of a true value, are rounding.
TOLERANCE = 1e-9
# A smaller ideal loss is only the distance that predictions keep from 0 and 1, and a share of it means nothing.
NEGLIGIBLE_LOSS = 1e-5
# The ideal loss of predicting 0.5 everywhere. Both local losses are then equal, so wrong weights can be exact.
LOSS_OF_ONE_HALF = {"log": math.log(2), "squared": 0.25}

Claim = Literal[
    "overstates",
    "understates",
    "misses",
    "inconclusive",
    "wrong_weights",  # No bias shows, but other predictions would show one.
    "untested",  # No bias shows, on predictions that could hardly show one.
    "unbiased_here",  # For the audited predictions or rankers only.
    "unbiased",
]


@dataclass(frozen=True)
class Shares:
    """One figure over some cases, as shares of the true value. A case without a figure is in neither tuple."""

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
    """One estimator over all cases: its bias by verdict, and its bias, deviation and RMSE as `figures`.

    `by_point` has its claim at each sweep point.
    """

    estimator: str
    metric: Metric | None
    claim: Claim
    biased: Shares
    inconclusive: Shares
    unbiased: Shares
    figures: tuple[Shares, Shares, Shares]
    bound: float
    weight_error: float
    replications_needed: float
    rankers: tuple[str, ...]
    given: tuple[Given, ...]
    target: OtherTarget | None
    reads_impressions: bool
    imputed_on_same_draw: bool
    by_point: dict[int, str]

    @property
    def settings(self) -> int:
        return self.biased.settings + self.inconclusive.settings + self.unbiased.settings

    @property
    def depends_on_setting(self) -> bool:
        return len(set(self.by_point.values())) > 1

    @property
    def is_exact_but_unconfirmed(self) -> bool:
        """The closed form gives no bias in any setting, but the draws are too few to show it."""
        exact = self.figures[0].exact
        none = len(exact) == self.settings and max(map(abs, exact)) < TOLERANCE and not self.weight_error
        return none and self.claim == "inconclusive"

    @property
    def replications_can_decide(self) -> bool:
        return self.replications_needed <= MAX_REPLICATIONS


def withhold(rows: pd.DataFrame) -> pd.DataFrame:
    """Take out the verdicts that a closed form refutes, and the figures that the draws cannot give.

    Draws that miss the heaviest weights understate the spread. Their mean stays only with its exact standard error.
    """
    size = rows.exact_bias.abs()
    rounding = ROUNDING * rows.ideal.abs() + CANCELLATION
    false_alarm = (rows.verdict == "biased") & (size <= rounding)
    missed = (rows.verdict == "unbiased") & (size > rows.margin * rows.ideal.abs() + 2 * rounding)
    too_rare = rows.test.isin(["none", "bernstein"])
    return rows.assign(
        verdict=rows.verdict.mask(false_alarm | missed, "inconclusive"),
        mc_se=rows.mc_se.mask(too_rare, np.sqrt(rows.exact_variance / rows.replications)),
        **{name: rows[name].mask(rows.test == "none") for name in ("mc_mean", "mc_bias")},
        **{name: rows[name].mask(too_rare) for name in ("mc_variance", "mc_variance_se", "rmse", "rmse_se")},
    )


def with_shares(rows: pd.DataFrame) -> pd.DataFrame:
    """Add figures as shares of the true value: exact if possible, else simulated."""
    scale = rows.ideal.abs().where(rows.ideal.abs() > (NEGLIGIBLE_LOSS if "loss" in rows else 0))
    one_half = "loss" in rows and np.isclose(rows.ideal, rows.loss.map(LOSS_OF_ONE_HALF), rtol=TOLERANCE, atol=0)
    blind = rows.max_weight_error.isna() & one_half
    return rows.assign(
        scale=scale,
        too_rare=rows.test.isin(["none", "bernstein"]),
        bias=rows.exact_bias.fillna(rows.mc_bias) / scale,
        deviation=np.sqrt(rows.exact_variance.fillna(rows.mc_variance)) / scale,
        error=rows.exact_rmse.fillna(rows.rmse) / scale,
        bound=np.maximum(rows.bias_low.abs(), rows.bias_high.abs()) / scale,
        hidden=(rows.verdict == "unbiased") & ((rows.max_weight_error > TOLERANCE) | blind),
    )


def mean_of_all(figures: pd.Series) -> float:
    """There is no mean if a figure is withheld, since the others are the milder ones."""
    return figures.mean(skipna=False)


@dataclass(frozen=True)
class BiasResult(Result):
    """`name` is that of the section and of its table. A case is a sweep point with one value of each of `case`."""

    name: ClassVar[str]
    case: ClassVar[list[str]]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return with_shares(withhold(self.run.tables[self.name]))

    @cached_property
    def conclusions(self) -> list[BiasConclusion]:
        keys = ["estimator", "metric"] if "metric" in self.case else ["estimator"]
        return [self._conclude(rows) for _, rows in self.rows.groupby(keys, sort=False)]

    @cached_property
    def in_focus(self) -> list[str]:
        return self.run.named("focus", list(self.rows.estimator.unique()))

    @cached_property
    def unjudged(self) -> list[tuple[int, str]]:
        """The points and estimators that the scenario asked for, but that failed."""
        judged = set(zip(self.rows.point, self.rows.estimator, strict=True)) if self.has_rows else set()
        listed = self.run.sections(self.name).items()
        asked = [(point, label_of(part)) for point, section in listed for part in section["estimators"]]
        return [entry for entry in asked if entry not in judged]

    @property
    def has_rows(self) -> bool:
        return self.name in self.run.tables

    @property
    def unmet(self) -> list[str]:
        found = []
        sections = self.run.sections(self.name)
        if self.has_rows:
            expecting = self.rows[self.rows.expected != ""]
            for (label, expected), rows in expecting.groupby(["estimator", "expected"], sort=False):
                if len(other := rows.verdict[rows.verdict != expected]):
                    share = f"{len(other)} of {len(rows):,} {'row' if len(rows) == 1 else 'rows'}"
                    found.append(
                        f"Expected {label} to be {expected}, but it is {' or '.join(other.unique())} in {share}."
                    )
        for point, label in self.unjudged:
            if expected := sections[point]["expect"].get(label):
                found.append(f"Expected {label} to be {expected}, but it failed and has no verdict.")
        return found

    def _conclude(self, rows: pd.DataFrame) -> BiasConclusion:
        biased, undecided, unbiased = (rows[rows.verdict == each] for each in ("biased", "inconclusive", "unbiased"))
        metric = parse_metric(rows.metric.iloc[0]) if "metric" in self.case else None
        weight_error = rows.max_weight_error.max()
        return BiasConclusion(
            estimator=rows.estimator.iloc[0],
            metric=metric,
            claim=_claim(rows, biased),
            biased=Shares.of(biased, "bias"),
            inconclusive=Shares.of(undecided, "bias"),
            unbiased=Shares.of(unbiased, "bias"),
            figures=(Shares.of(rows, "bias"), Shares.of(rows, "deviation"), Shares.of(rows, "error")),
            bound=unbiased.bound.max(),
            weight_error=weight_error if weight_error > TOLERANCE else 0.0,
            replications_needed=undecided.replications_needed.max(),
            rankers=tuple(rows.ranker.unique()) if metric else (),
            given=tuple(dict.fromkeys(filter(None, (Given(each).privileges for each in rows.given)))),
            target=_other_target(rows, metric) if metric else None,
            reads_impressions=any(Given(each).impressions for each in rows.given),
            imputed_on_same_draw="imputed_from" in rows and bool((rows.imputed_from == "same_draw").any()),
            by_point={int(point): _at_one_point(here) for point, here in rows.groupby("point")},
        )


def _at_one_point(rows: pd.DataFrame) -> str:
    """An estimator that is biased for one prediction is biased. `unconfirmed` has no bias by its closed form."""
    claim = _claim(rows, rows[rows.verdict == "biased"])
    if claim in ("overstates", "understates", "misses"):
        return "biased"
    if claim in ("unbiased", "unbiased_here", "wrong_weights"):
        return claim
    return "unconfirmed" if (rows.max_weight_error < TOLERANCE).all() else "unclear"


def _claim(rows: pd.DataFrame, biased: pd.DataFrame) -> Claim:
    if len(biased):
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


def _other_target(rows: pd.DataFrame, metric: Metric) -> OtherTarget | None:
    figures = tuple(rows.ideal), tuple(rows.true_metric.dropna())
    match rows.estimator.iloc[0], metric.measure:
        case "ips", "recall":
            return OtherTarget("pooled", *figures)
        case "snips", "dcg":
            return OtherTarget("normalised", *figures)
    return None
