"""From the path of a step's scores to a verdict. As in the audit of losses, either claim needs its own evidence."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit, stdtrit

from testbed.core.arrays import Array
from testbed.core.finished import Tables
from testbed.studies.audit.steps.descent import Path
from testbed.studies.audit.steps.options import Design

ALPHA = 0.001
BATCHES = 25
# A path whose batches differ this much more than the steps within one do has not settled at all.
MOST_INERTIA = 2
# A loss may hold the level of its scores so weakly that it never settles.
LAST_TEST_OF_LINK = 6400
# A difference below this share of the margin may come from the length of the moves, so it proves nothing.
RESOLUTION = 0.25
# Scores that span less than this are all the same.
LEAST_RANGE = 1e-3
# By the function that turns a score into γ, the score that γ needs.
LINKS = {"sigmoid": logit, "identity": np.asarray, "exp": np.log}


@dataclass(frozen=True)
class Limits:
    """Where some quantities settle.

    To claim that any one is large takes the wide intervals, `low` to `high`, which all hold together. To claim that all
    are small, each need only pass its own test, whose margin of error is `narrow`.
    """

    value: Array
    wide: Array
    narrow: Array

    @classmethod
    def of(cls, path: Array, tests: int) -> "Limits":
        """Take batch means. The less of the path's variance lies within batches, the less it has settled."""
        if len(path) < BATCHES:
            return cls(path[-1], *np.full((2, *path.shape[1:]), np.inf))
        batches = path[len(path) % BATCHES :].reshape(BATCHES, -1, *path.shape[1:])
        means = batches.mean(axis=1)
        between = means.var(axis=0)
        within = batches.var(axis=1).mean(axis=0)
        inertia = between / np.maximum(within, np.finfo(float).eps * between + np.finfo(float).tiny)
        error = np.where(inertia < MOST_INERTIA, np.sqrt(between * (1 + inertia) / (BATCHES - 1)), np.inf)
        wide, narrow = -stdtrit(BATCHES - 1, [ALPHA / tests / (2 * error.size), ALPHA / tests])
        return cls(means.mean(axis=0), wide * error, narrow * error)

    @property
    def low(self) -> Array:
        return self.value - self.wide

    @property
    def high(self) -> Array:
        return self.value + self.wide

    @property
    def largest_at_least(self) -> float:
        return float((np.abs(self.value) - self.wide).max())

    @property
    def largest_at_most(self) -> float:
        return float((np.abs(self.value) + self.narrow).max())


def is_firm(summary: pd.Series) -> bool:
    if summary.verdict == "debiased":
        return bool(summary.estimates) or summary.steps >= LAST_TEST_OF_LINK
    return summary.verdict == "biased"


def judge(path: Path, design: Design, margin_share: float, tests: int) -> Tables:
    """Scores are means over the two kinds of user, and a user gap is the first kind's score less that mean."""
    learnt = path.scores.mean(axis=1)
    if path.free_level:
        learnt = learnt - learnt.mean(axis=1, keepdims=True)
    # A level of their own does not change users' rankings. The most shown items give it, since they settle first.
    user_gap = path.scores[:, 0] - path.scores.mean(axis=1)
    user_gap -= user_gap[:, design.grid[:, -1]].mean(axis=1, keepdims=True)
    scores = Limits.of(learnt, tests)
    gaps = Limits.of(learnt - learnt[:, design.most_shown], tests)
    user_gaps = Limits.of(user_gap, tests)
    rises = Limits.of(np.diff(learnt[:, design.grid], axis=1), tests)
    span = max(float(np.ptp(scores.value)), float(np.ptp(user_gaps.value)), LEAST_RANGE)
    margin = margin_share * span
    resolution = RESOLUTION * margin

    has_settled = not path.drifting.any()
    is_tied = _all_tie(path, design, tests)
    has_range = span > LEAST_RANGE and not is_tied
    causes = {
        "diverges": path.runaway.any(),
        "untrained": path.untrained.any(),
        "mixing": has_settled and has_range and user_gaps.largest_at_least > resolution,
        "exposure": has_settled and has_range and gaps.largest_at_least > resolution,
        "order": has_settled and (is_tied or rises.high.min() < resolution),
    }
    cause = next((name for name, holds in causes.items() if holds), "")
    gap_at_most = max(gaps.largest_at_most, user_gaps.largest_at_most)
    is_debiased = has_settled and gap_at_most <= margin and (rises.value - rises.narrow).min() > resolution
    verdict = "biased" if cause else "debiased" if is_debiased else "inconclusive"
    estimates = ""
    if verdict == "debiased":
        estimates = "order" if path.free_level else _link_of(scores, design.gamma, margin, resolution)
    has_limit = ((path.runaway == 0) & ~path.untrained).all(axis=0)
    has_gaps = has_range and has_limit.all()
    summary = {
        "verdict": verdict,
        "cause": cause,
        "estimates": estimates,
        "largest_gap": np.abs([gaps.value, user_gaps.value]).max() / span if has_gaps else np.nan,
        "gap_at_most": gap_at_most / span if has_gaps else np.nan,
        "margin": margin_share,
        "steps": path.steps,
    }
    runaway = [(path.runaway > 0).any(axis=0), (path.runaway < 0).any(axis=0)]
    columns = {
        "gamma": design.gamma,
        "theta": design.theta,
        "score": np.select([has_limit, *runaway], [scores.value, np.inf, -np.inf], np.nan),
        "ci_low": np.where(has_limit, scores.low, np.nan),
        "ci_high": np.where(has_limit, scores.high, np.nan),
        **_columns("gap", gaps, has_limit & has_limit[design.most_shown]),
        **_columns("user_gap", user_gaps, has_limit.all()),
    }
    return {"step_audit": pd.DataFrame([summary]), "step_scores": pd.DataFrame(columns)}


def _all_tie(path: Path, design: Design, tests: int) -> bool:
    """Tied scores have no range to measure by, so the whole rise with γ is set against one score's noise."""
    most_shown = path.scores[..., design.grid[:, -1]]
    rise = Limits.of((most_shown[..., -1:] - most_shown[..., :1]).mean(axis=1), tests)
    return path.tied and rise.largest_at_most < np.median(most_shown.std(axis=0))


def _columns(name: str, limits: Limits, known: Array | np.bool_) -> dict[str, Array]:
    columns = {name: limits.value, f"{name}_low": limits.low, f"{name}_high": limits.high}
    return {column: np.where(known, values, np.nan) for column, values in columns.items()}


def _link_of(scores: Limits, gamma: Array, margin: float, resolution: float) -> str:
    """Name the function that turns the scores into γ. Give `order` if surely none does, and else nothing."""
    ruled_out = 0
    for name, score_for in LINKS.items():
        errors = replace(scores, value=scores.value - score_for(gamma))
        if errors.largest_at_least > resolution:
            ruled_out += 1
        elif errors.largest_at_most <= margin:
            return name
    return "order" if ruled_out == len(LINKS) else ""
