"""Does the audit of training steps reach the verdicts that their known limits call for?"""

import numpy as np
import pandas as pd

from benchmarks.common import each_case
from benchmarks.results.markdown import table

SEEDS = range(1000, 1005)


def audited(name: str, seed: int) -> dict:
    from testbed.torch import audit_step
    from tests.training_steps import STEPS

    known = STEPS[name]
    found = audit_step(known.step, seed=seed)
    error = np.nan
    if known.limit:
        limit = known.limit(found.table.gamma.to_numpy(), found.table.theta.to_numpy())
        error = np.abs(found.table.score - limit).max() / np.ptp(limit)
    return {
        "step": name,
        "truth": known.verdict,
        "verdict": found.verdict,
        "wrong": (found.cause or found.estimates) not in ("", known.conclusion),
        "error": error,
    }


def markdown_table() -> str:
    from tests.training_steps import STEPS

    audits = pd.DataFrame(each_case(audited, [(name, seed) for name in STEPS for seed in SEEDS]))
    return table(
        [
            {"Truth": truth, "Steps": str(rows.step.nunique())}
            | {f"Called {each}": str((rows.verdict == each).sum()) for each in ("debiased", "biased", "inconclusive")}
            | {
                "Wrong cause or link": str(rows.wrong.sum()),
                "Error of a score: median, largest": f"{rows.error.median():.1%}, {rows.error.max():.1%}",
            }
            for truth, rows in audits.groupby("truth", sort=False)
        ]
    )
