"""What a world looks like, in tables small enough to store and draw."""

import math

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.worlds.world import World

THETA_EDGES = np.logspace(-12, 0, 97)
GAMMA_EDGES = np.linspace(0, 1, 41)
TAIL_POINTS = 400


def profile(world: World) -> dict[str, pd.DataFrame]:
    theta_counts = np.zeros(len(THETA_EDGES) - 1)
    gamma_counts = np.zeros(len(GAMMA_EDGES) - 1)
    by_item = np.zeros((3, world.items))
    smallest = np.inf
    largest = 0.0
    unexposed = 0

    def describe(rows: slice) -> tuple[Array, Array, Array, Array, int]:
        block = world.block(rows)
        repeats = len(block.gamma) // len(block.theta)
        exposed = block.theta[block.theta > 0]
        sums = np.array([block.theta.sum(axis=0) * repeats, block.gamma.sum(axis=0), block.click_chance.sum(axis=0)])
        theta = np.histogram(np.maximum(exposed, THETA_EDGES[0]), THETA_EDGES)[0] * repeats
        gamma = np.bincount((block.gamma.ravel() * (len(gamma_counts) - 1e-9)).astype(int), None, len(gamma_counts))
        return sums, theta, gamma, exposed, (block.theta.size - len(exposed)) * repeats

    for sums, theta, gamma, exposed, zeros in ordered_map(describe, world.row_blocks):
        by_item = by_item + sums
        theta_counts = theta_counts + theta
        gamma_counts = gamma_counts + gamma
        smallest, largest = exposed.min(initial=smallest), exposed.max(initial=largest)
        unexposed += zeros
    theta, gamma, clicks = by_item[:, np.argsort(-by_item[2], kind="stable")]
    summary = {
        "users": world.users,
        "items": world.items,
        "mean_theta": theta.sum() / world.cells,
        "min_theta": min(smallest, largest),
        "max_theta": largest,
        "unexposed_share": unexposed / world.cells,
        "mean_gamma": gamma.sum() / world.cells,
        "expected_clicks": clicks.sum(),
        "top_tenth_share": top_tenth_share(clicks),
    }
    histograms = [
        pd.DataFrame({"quantity": name, "low": edges[:-1], "high": edges[1:], "share": counts / world.cells})
        for name, edges, counts in (("theta", THETA_EDGES, theta_counts), ("gamma", GAMMA_EDGES, gamma_counts))
    ]
    tail = long_tail(clicks, theta=theta / world.users, gamma=gamma / world.users)
    return {"world": pd.DataFrame([summary]), "world_histograms": pd.concat(histograms), "long_tail": tail}


def top_tenth_share(clicks: Array) -> float:
    return np.sort(clicks)[::-1][: math.ceil(len(clicks) / 10)].sum() / clicks.sum() if clicks.any() else np.nan


def long_tail(clicks: Array, **by_item: Array) -> pd.DataFrame:
    """Items already sorted by falling clicks, thinned to evenly spaced ranks."""
    shown = np.unique(np.linspace(0, len(clicks) - 1, TAIL_POINTS).astype(int))
    return pd.DataFrame(
        {"rank": shown + 1, "clicks": clicks[shown]} | {name: by[shown] for name, by in by_item.items()}
    )
