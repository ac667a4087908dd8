"""What a report shows of a stored diagnosis that tried hypotheses about clicks alone."""

import pandas as pd

from testbed.display.blocks import Table
from testbed.display.numbers import fixed, percent

TABLE = "diagnosis"
WARNING = (
    "An earlier version stored this diagnosis. Its figures are of worlds that were fitted to the clicks alone, and not "
    "of the log, and its scenario no longer runs. For advice, run `testbed diagnose` with `--random`."
)


def hypotheses_table(rows: pd.DataFrame) -> Table:
    gains = rows.pivot_table("difference", ["point", "world.exposure_share"], "model", sort=False)
    body = [[percent(share), *(fixed(gain, True, like=1) for gain in row)] for (_, share), row in gains.iterrows()]
    caption = "Change in nDCG@10 from naive MF to Rel-MF, in worlds that were fitted to the log under each hypothesis."
    return Table(TABLE, caption, ["Exposure's share of the skew", *gains.columns], body, source=TABLE)
