"""One package for each question that a scenario can ask."""
