"""Which scores and which verdicts a benchmark does not give, and why."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import with_world
from testbed.metrics.weighted import Reported

STATUS_NOTES = {"failed": "failed", "diverged": "diverged", "unconverged": "did not converge"}
NOT_CORRECTED = (
    "the metric is not corrected for exposure, and so favours items that were often shown. Add dcg@k or recall@k, "
    "whose IPS form is."
)
OUTSIDE_SCORES = (
    "one file of scores is judged on a new draw of clicks, where the clicks that it may have been fitted to are "
    "candidates. Make the model a plug-in, or score each draw that `testbed export` writes."
)
NO_INTERVAL = "one replication cannot show whether a difference is chance. Raise `replications`."


def without_unsound_fits(runs: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """A fit that diverged or did not converge has no score."""
    keys = with_world(fits, "point", "model", "replication")
    return _emptied(runs, (runs[keys].merge(fits, how="left").status != "ok").to_numpy(), "")


def without_faulty_weights(runs: pd.DataFrame, protocols: pd.DataFrame) -> pd.DataFrame:
    """Where logged propensities cannot weight the held-out clicks, there is no weighted score."""
    logged = protocols[(protocols.propensity != "") & ~protocols.estimated]
    by_point = dict(zip(logged.point, logged.no_verdict, strict=True))
    causes = runs.point.map(lambda point: by_point.get(point, ""))
    return _emptied(runs, runs.metric.str.match("(ips|snips)_") & (causes != ""), causes)


def _emptied(runs: pd.DataFrame, rows: pd.Series | np.ndarray, note: pd.Series | str) -> pd.DataFrame:
    emptied = {column: runs[column].mask(rows) for column in ("value", "without_factors") if column in runs}
    return runs.assign(**emptied, note=runs.note.mask(rows, note))


def with_causes(differences: pd.DataFrame, causes: list[str]) -> pd.DataFrame:
    """Empty each verdict that has a cause, and put the cause in the column `withheld`."""
    withheld = pd.Series(causes, differences.index, dtype=str)
    withheld = withheld.mask((withheld == "") & (differences.verdict == Verdict.WITHHELD), NO_INTERVAL)
    return differences.assign(verdict=differences.verdict.mask(withheld != "", ""), withheld=withheld)


def why_withheld(metric: Reported, protocol: Mapping[str, object]) -> str:
    """Say why no difference in this metric has a verdict. `protocol` is empty in a world."""
    if cause := protocol.get("no_verdict"):
        return str(cause)
    return NOT_CORRECTED if metric.weighting in ("naive", "snips") else ""
