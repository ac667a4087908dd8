"""Exact moments and Monte Carlo draws of sums over cells."""
