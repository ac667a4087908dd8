"""Worlds with known exposure and relevance."""

from testbed.worlds.exposure import Audience, Exposure
from testbed.worlds.recipes import Arrays, Synthetic
from testbed.worlds.semi_synthetic import SemiSynthetic
from testbed.worlds.world import World

__all__ = ["Arrays", "Audience", "Exposure", "SemiSynthetic", "Synthetic", "World"]
