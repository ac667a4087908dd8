"""One package for each question that a scenario can ask."""

# Before any module here imports Matplotlib.
import testbed.display  # noqa: F401
