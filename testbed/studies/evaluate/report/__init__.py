"""The report on rankers."""
