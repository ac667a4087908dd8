"""What a log of impressions shows by itself: its position bias, and whether its propensities fit its rows."""
