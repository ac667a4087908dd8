"""Render what the studies' presenters give as HTML, PDF, LaTeX and terminal text."""
