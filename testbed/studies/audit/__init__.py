"""Tests for bias, of losses and of ranking metrics. Both draw on `simulation`, and end in `verdicts`."""
