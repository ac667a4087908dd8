"""Worlds with known exposure and relevance."""

from testbed.worlds.exposure import Audience, Exposure
from testbed.worlds.from_log import FromLog  # noqa: F401  Only a scenario can name it, by its kind.
from testbed.worlds.recipes import Arrays, Synthetic
from testbed.worlds.semi_synthetic import SemiSynthetic
from testbed.worlds.world import World

__all__ = ["Arrays", "Audience", "Exposure", "SemiSynthetic", "Synthetic", "World"]
