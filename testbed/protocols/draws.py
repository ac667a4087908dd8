"""A benchmark's draws of clicks, each with a name that changes if the clicks do."""

import hashlib
from functools import lru_cache

import numpy as np

from testbed.core.seeds import Seed
from testbed.data.observed import Observed
from testbed.data.ratings import Ratings
from testbed.protocols.source import Source


def draw_seed(source: Source, replication: int) -> Seed:
    """It names no model, so all models get the same clicks, held-out cells and starting noise."""
    return source.stream("benchmark", replication)


def training_clicks(source: Source, replication: int) -> Observed:
    seed = draw_seed(source, replication)
    if source.data:
        return source.protocol.split(seed).observed
    return source.world().observe(seed, with_theta=False)


@lru_cache(maxsize=4096)
def draw_name(source: Source, replication: int) -> str:
    observed = training_clicks(source, replication)
    content = np.concatenate([observed.shape, *observed.clicked_cells]).astype("<i8")
    if source.data and source.data.has_ratings:
        rated = Ratings.of(observed.require_impressions())
        content = np.concatenate([content, rated.users, rated.items, np.rint(rated.outcomes * 1e6)]).astype("<i8")
    return f"draw-{replication}-{hashlib.sha256(content.tobytes()).hexdigest()[:10]}"
