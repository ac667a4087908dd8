"""What an audit's tables allow us to claim. The report only words these values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from testbed.core.finished import label_of
from testbed.studies.audit.verdicts.evidence import CANCELLATION, ROUNDING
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
VERDICT_OF_CLAIM = dict.fromkeys(("overstates", "understates", "misses"), "biased") | {
    "wrong_weights": "biased for other predictions",
    "unbiased_here": "unbiased here",
}


@dataclass(frozen=True)
class Shares:
    """The bias in some cases, as shares of the true value. A case without a figure is in neither tuple."""

    settings: int
    exact: tuple[float, ...]
    simulated: tuple[float, ...]

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Shares":
        is_exact = rows.exact_bias.notna()
        return cls(len(rows), tuple(rows.bias[is_exact].dropna()), tuple(rows.bias[~is_exact].dropna()))


@dataclass(frozen=True)
class BiasConclusion:
    """One estimator over some cases, with its bias in those of each verdict. `bound` is on the unbiased ones."""

    estimator: str
    metric: str | None
    claim: Claim
    biased: Shares
    inconclusive: Shares
    unbiased: Shares
    bound: float

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "BiasConclusion":
        by_verdict = [rows[rows.verdict == each] for each in ("biased", "inconclusive", "unbiased")]
        biased, undecided, unbiased = map(Shares.of, by_verdict)
        first = rows.iloc[0]
        bound = by_verdict[-1].bound.max()
        return cls(first.estimator, first.get("metric"), _claim(rows), biased, undecided, unbiased, bound)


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


def verdict_on(rows: pd.DataFrame) -> str:
    """Judge one estimator over several cases. If it is biased in one, it is biased."""
    claim = _claim(rows)
    if claim == "inconclusive" and (rows.max_weight_error < TOLERANCE).all():
        # Its closed form has no bias, but the draws are too few to show it.
        return "unconfirmed"
    return VERDICT_OF_CLAIM.get(claim, claim)


def _claim(rows: pd.DataFrame) -> Claim:
    if len(biases := rows.bias[rows.verdict == "biased"]):
        if (biases > TOLERANCE).all():
            return "overstates"
        return "understates" if (biases < -TOLERANCE).all() else "misses"
    if (rows.verdict == "inconclusive").any():
        return "inconclusive"
    if (rows.max_weight_error > TOLERANCE).any():
        return "wrong_weights"
    if rows.hidden.all():
        return "untested"
    return "unbiased" if rows.max_weight_error.notna().all() else "unbiased_here"
