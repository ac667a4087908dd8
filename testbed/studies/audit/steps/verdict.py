"""From the path of a step's scores to a verdict. As in the audit of losses, either claim needs its own evidence."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logit, stdtrit

from testbed.core.arrays import Array
from testbed.core.finished import Tables
from testbed.core.pytorch import reproducibly
from testbed.core.seeds import Seed
from testbed.studies.audit.steps.descent import Descent, Path, stage_lengths
from testbed.studies.audit.steps.options import RELEVANCES, Step

ALPHA = 0.001
BATCHES = 25
# A path whose batches differ this much more than the steps within one do has not settled at all.
MOST_INERTIA = 2
FIRST_LOOK = 800
# A loss may hold the level of its scores so weakly that it never settles.
LAST_LOOK_FOR_LINK = 6400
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
    def of(cls, path: Array, looks: int) -> "Limits":
        """Take batch means. The less of the path's variance lies within batches, the less it has settled."""
        if len(path) < BATCHES:
            return cls(path[-1], *np.full((2, *path.shape[1:]), np.inf))
        batches = path[len(path) % BATCHES :].reshape(BATCHES, -1, *path.shape[1:])
        means = batches.mean(axis=1)
        between = means.var(axis=0)
        within = batches.var(axis=1).mean(axis=0)
        inertia = between / np.maximum(within, np.finfo(float).eps * between + np.finfo(float).tiny)
        error = np.where(inertia < MOST_INERTIA, np.sqrt(between * (1 + inertia) / (BATCHES - 1)), np.inf)
        wide, narrow = -stdtrit(BATCHES - 1, [ALPHA / looks / (2 * error.size), ALPHA / looks])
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


def audit(step: Step, seed: Seed) -> Tables:
    """Train until the verdict is firm or the steps are spent."""
    from testbed.studies.audit.steps.catalogue import Catalogue

    looks = int((np.cumsum(stage_lengths(step.steps)) >= FIRST_LOOK).sum())
    with reproducibly(seed):
        catalogue = Catalogue(step, seed)
        shape = len(RELEVANCES), len(step.theta)
        for path in Descent(catalogue.gradient, shape, seed.generator("shakes"), catalogue.subject).stages(step.steps):
            is_ripe = path.runaway.any() or (path.steps >= FIRST_LOOK and not path.travelling.any())
            if is_ripe and _is_firm(judge(path, step, looks)["step_audit"].iloc[0]):
                break
    return judge(path, step, looks)


def _is_firm(summary: pd.Series) -> bool:
    if summary.verdict == "debiased":
        return bool(summary.estimates) or summary.steps >= LAST_LOOK_FOR_LINK
    return summary.verdict == "biased"


def judge(path: Path, step: Step, looks: int) -> Tables:
    learnt = path.scores - path.scores.mean(axis=(1, 2), keepdims=True) if path.free_level else path.scores
    scores = Limits.of(learnt, looks)
    gaps = Limits.of(learnt - learnt[:, :, -1:], looks)
    rises = Limits.of(np.diff(learnt, axis=1), looks)
    span = max(float(np.ptp(scores.value)), LEAST_RANGE)
    margin = step.margin * span
    resolution = RESOLUTION * margin

    has_settled = not path.travelling.any()
    causes = {
        "diverges": path.runaway.any(),
        "untrained": path.untrained.any(),
        "exposure": has_settled and gaps.largest_at_least > resolution,
        "order": has_settled and rises.high.min() < resolution,
    }
    cause = next((name for name, holds in causes.items() if holds), "")
    is_debiased = has_settled and gaps.largest_at_most <= margin and (rises.value - rises.narrow).min() > resolution
    verdict = "biased" if cause else "debiased" if is_debiased else "inconclusive"
    has_limit = (path.runaway == 0) & ~path.untrained
    estimates = ""
    if verdict == "debiased":
        estimates = "order" if path.free_level else _link_of(scores, margin, resolution)
    summary = {
        "verdict": verdict,
        "cause": cause,
        "estimates": estimates,
        "largest_gap": np.abs(gaps.value).max() / span if has_limit.all() else np.nan,
        "gap_at_most": gaps.largest_at_most / span if has_limit.all() else np.nan,
        "margin": step.margin,
        "steps": path.steps,
    }
    gamma, theta = np.meshgrid(RELEVANCES, step.theta, indexing="ij")
    has_gap = has_limit & has_limit[:, -1:]
    columns = {
        "gamma": gamma,
        "theta": theta,
        "score": np.select([has_limit, path.runaway > 0, path.runaway < 0], [scores.value, np.inf, -np.inf], np.nan),
        "ci_low": np.where(has_limit, scores.low, np.nan),
        "ci_high": np.where(has_limit, scores.high, np.nan),
        "gap": np.where(has_gap, gaps.value, np.nan),
        "gap_low": np.where(has_gap, gaps.low, np.nan),
        "gap_high": np.where(has_gap, gaps.high, np.nan),
    }
    by_kind = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return {"step_audit": pd.DataFrame([summary]), "step_scores": by_kind}


def _link_of(scores: Limits, margin: float, resolution: float) -> str:
    """Name the function that turns the scores into γ. Give `order` if surely none does, and else nothing."""
    ruled_out = 0
    for name, score_for in LINKS.items():
        errors = replace(scores, value=scores.value - score_for(np.array(RELEVANCES))[:, None])
        if errors.largest_at_least > resolution:
            ruled_out += 1
        elif errors.largest_at_most <= margin:
            return name
    return "order" if ruled_out == len(LINKS) else ""
