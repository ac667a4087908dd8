"""Write every table of docs/results.md from its scenario or its calibration."""
