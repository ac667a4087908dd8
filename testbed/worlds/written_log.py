"""A ranked world's requests, as a real system would log them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from testbed.core.seeds import Seed
from testbed.worlds.world import World


def impression_tables(world: World, requests: int, seed: Seed) -> Iterator[pa.Table]:
    """Yield the log, some users at a time. A user's first request, at time 0, has the clicks of `observe(seed)`."""
    assert world.positions
    for block in map(world.block, world.row_blocks):
        assert block.top is not None
        chance = world.positions.chance(block.top, world.items, np.ones(world.positions.k), block.reach).clip(max=1)
        for first, count, stream in (0, 1, "clicks"), (1, requests - 1, "later requests"):
            for users, items, clicks, is_random in block.requests(count, seed.child(stream)) if count else ():
                row, time, place = np.nonzero(block.theta[users[:, None, None], items] > 0)
                user = block.rows.start + users[row]
                item = items[row, time, place]
                columns = {"request": user * requests + first + time, "time": first + time, "user": user, "item": item}
                columns |= {"position": place + 1, "click": clicks[row, time, place].astype(np.int8)}
                columns |= {"random": is_random[row, time].astype(np.int8), "propensity": chance[users[row], item]}
                if world.positions.candidates:
                    columns["candidate_count"] = np.full(len(item), world.positions.candidates)
                yield pa.table(columns)
