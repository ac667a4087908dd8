"""Position bias from the random rows."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.intervals import LEVEL
from testbed.data.impression_log import ImpressionLog


def position_bias(log: ImpressionLog) -> pd.DataFrame:
    """Each position's click rate over the top one's, with the interval of a ratio of two proportions (Katz's)."""
    counts = log.position_counts()[0]
    shown, clicked = counts.summed(counts.shown), counts.summed(counts.clicked)
    top_shown, top_clicked = counts.summed(counts.at_top(counts.shown)), counts.summed(counts.at_top(counts.clicked))
    spread = 1 / (clicked + 0.5) - 1 / (shown + 0.5) + 1 / (top_clicked + 0.5) - 1 / (top_shown + 0.5)
    positions = np.flatnonzero(shown)
    spread[positions[0]] = 0
    factor = np.exp(ndtri(1 - LEVEL / 2) * np.sqrt(spread))
    centre = counts.against_top(added_clicks=0.5)
    columns = {
        "position": np.arange(counts.size) + 1,
        "examination": counts.against_top(),
        "ci_low": np.where(clicked > 0, centre / factor, 0),
        "ci_high": centre * factor,
        "random_rows": shown.astype(int),
        "clicks": clicked.astype(int),
    }
    return pd.DataFrame(columns).iloc[positions].reset_index(drop=True)
