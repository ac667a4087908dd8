"""A world that is given from Python, as the keys that a scenario would have."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from testbed.core.errors import InputError
from testbed.worlds.world import World


def with_world_as_keys(content: Mapping[str, Any]) -> dict[str, Any]:
    world = content.get("world")
    if isinstance(world, World):
        return dict(content) | _keys_of(world)
    if isinstance(world, Mapping) and "kind" not in world and {"theta", "gamma"} <= world.keys():
        return dict(content) | {"world": {"kind": "arrays"} | dict(world)}
    return dict(content)


def _keys_of(world: World) -> dict[str, Any]:
    if world.origin:
        return dict(zip(("world", "world_seed"), world.origin, strict=True))
    if world.slates:
        raise InputError("scenario: world: Arrays cannot hold this world's slates. Give the recipe that makes it.")
    # Before confounding, which the scenario applies again.
    theta = world.stack(lambda block: np.where(block.theta > 0, world.source(block.rows)[0], 0))
    departures = {"click_noise": world.click_noise, "confounding": world.confounding}
    return {"world": {"kind": "arrays", "theta": theta, "gamma": world.gamma()} | departures}
