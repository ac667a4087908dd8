"""What the checks of a log allow us to say."""

import pandas as pd

from testbed.protocols.propensity_checks import PropensityCheck, judge
from testbed.studies.base import Result


class ImpressionsResult(Result):
    @property
    def log(self) -> pd.Series:
        return self.run.at_focus("impressions").iloc[0]

    @property
    def check(self) -> PropensityCheck | None:
        checks = self.run.at_focus("propensity_checks")
        return judge(checks, self.log.share_never_random) if len(checks) else None

    def with_status(self, status: str) -> pd.DataFrame:
        """The rows of the assumptions that have this status."""
        rows = self.run.at_focus("assumptions")
        return rows[rows.status == status] if len(rows) else rows
