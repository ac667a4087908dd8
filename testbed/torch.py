"""For people's own PyTorch code: audit a training step, and train on any estimator. Needs the `torch` extra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import pandas as pd

from testbed.core.errors import InputError
from testbed.core.kinds import validated
from testbed.core.pytorch import require_torch
from testbed.core.seeds import Seed
from testbed.studies.audit.steps.options import Step
from testbed.studies.audit.steps.report import explanation, learnt_scores
from testbed.studies.audit.steps.study import StepConclusion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

try:
    require_torch("testbed.torch")
except InputError as error:
    raise ModuleNotFoundError(str(error), name="torch") from None

from testbed.models.neural.loss import SampledLoss
from testbed.studies.audit.steps.training import audit

__all__ = ["SampledLoss", "assert_debiased", "audit_step"]


@dataclass(frozen=True, repr=False, eq=False)
class AuditedStep:
    """What `audit_step` returns. Print it for the finding in words.

    `table` has a row for each `gamma` and `theta`: the learnt `score` with `ci_low` and `ci_high`, and its `gap` from
    the score at the highest θ, with `gap_low` and `gap_high`. Both are means over two kinds of user. `user_gap`, with
    `user_gap_low` and `user_gap_high`, is the first kind's score less that mean. A score without a limit is infinite.
    `figure()` draws it.

    | Attribute | Values |
    |---|---|
    | `verdict` | `debiased`, `biased` or `inconclusive` |
    | `cause`, if biased | `exposure`, `mixing`, `order`, `diverges` or `untrained` |
    | `estimates`, if debiased | What makes γ of a score: `sigmoid`, `identity` or `exp`. Else `order`, or empty |

    >>> audited = audit_step(lambda scores, clicks, theta: ((scores - clicks) ** 2).mean())
    >>> audited.table.query("gamma == 0.1").score.round(2).tolist()[1:]
    [0.02, 0.1]
    """

    table: pd.DataFrame
    _conclusion: StepConclusion

    @property
    def verdict(self) -> str:
        return self._conclusion.verdict

    @property
    def cause(self) -> str:
        return self._conclusion.cause

    @property
    def estimates(self) -> str:
        return self._conclusion.estimates

    def figure(self, width: float = 5.0) -> "Figure":
        """The learnt score against γ for each θ. `width` is in inches."""
        from testbed.report.drawing import draw

        found = self._conclusion
        return draw(learnt_scores(self.table.assign(step=found.step), {found.step: found}), width)

    def __repr__(self) -> str:
        return f"{self._conclusion.step} is {self.verdict}. {explanation(self._conclusion)}"


def audit_step(
    step: Callable[..., Any],
    *,
    theta: Sequence[float] | None = None,
    items: int = 12,
    margin: float = 0.1,
    steps: int = 25_600,
    seed: int = 0,
) -> AuditedStep:
    """Say what a training step would learn from unlimited data.

    `step(scores, clicks, theta)` takes users × items float tensors and returns a loss. It may sample, and it also gets
    `seen` or `imputed` if it has an argument of that name. A step that cannot be audited raises `InputError`.

    `theta` lists the exposures to try, in place of 0.05, 0.2 and 1 and one item at 0.01. `items` is the least size of
    the catalogue. `margin` is a share of the range of the learnt scores. The audit stops at a firm verdict, or after
    `steps` calls.

    >>> def squared_ips(scores, clicks, theta):
    ...     return ((scores - clicks / theta) ** 2).mean()
    >>> audited = audit_step(squared_ips)
    >>> audited.verdict, audited.estimates
    ('debiased', 'identity')
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed: Give a whole number from 0 up, not {seed!r}.")
    exposures = theta.tolist() if theta is not None and hasattr(theta, "tolist") else theta
    options = validated(Step, kind=step, theta=exposures, items=items, margin=margin, steps=steps)
    tables = audit(options, Seed(seed))
    scores = tables["step_scores"]
    return AuditedStep(scores, StepConclusion.of(options.name, tables["step_audit"].iloc[0], scores))


def assert_debiased(step: Callable[..., Any], **options: Any) -> None:
    """Fail unless `audit_step`, which takes the options, says `debiased`. An inconclusive audit fails too.

    >>> assert_debiased(lambda scores, clicks, theta: -(clicks / theta * scores.log_softmax(1)).mean())
    """
    __tracebackhide__ = True
    audited = audit_step(step, **options)
    if audited.verdict != "debiased":
        learnt = audited.table.pivot(index="gamma", columns="theta", values="score")
        raise AssertionError(
            f"{audited}\nThe learnt scores:\n{learnt.to_string(na_rep='', float_format='{:.3g}'.format)}"
        )
