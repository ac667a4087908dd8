"""Clicks, impressions and values for each cell, as models see them."""

from testbed.data.cells import Factored
from testbed.data.logs import read_log
from testbed.data.observed import ClickNoise, Observed

__all__ = ["ClickNoise", "Factored", "Observed", "read_log"]
