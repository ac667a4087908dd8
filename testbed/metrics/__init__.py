"""Ranking metrics."""

from testbed.metrics.names import UserMetric

__all__ = ["UserMetric"]
