"""Render what the studies' presenters give as HTML, PDF, LaTeX and terminal text."""

# Before any module here imports Matplotlib.
import testbed.display  # noqa: F401
