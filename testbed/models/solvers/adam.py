"""Adam (Kingma and Ba 2015) on user and item factors, for any loss with a gradient."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array, Values
from testbed.core.compiling import compiled
from testbed.core.seeds import Seed
from testbed.data.cells import Factored

Gradient = Callable[[Factored], tuple[Array, Array]]

STEPS_PER_ROUND = 5
MOMENTUM, MEMORY = 0.8, 0.99
START_SCALE = 0.05


class Biases(NamedTuple):
    """`item_scores` are where the items' biases start, and `item_l2` and `user_l2` are the weights of Σbiases².

    `user_signal` is the share of the variance of a user's unshrunk bias that is not noise.
    """

    item_scores: Values
    item_l2: float
    user_l2: float = 0.0
    user_signal: float = 0.0


def adam_rounds(
    gradient: Gradient,
    shape: tuple[int, int],
    factors: int,
    l2: float,
    learning_rate: float,
    biases: Biases | None,
    seed: Seed,
    start: Factored | None = None,
) -> Iterator[Factored]:
    """Minimise loss + l2·Σfactors², yielding after each round.

    Biases are two more columns: users hold (u, bias, 1) and items (v, 1, bias). They shrink towards their own
    mean, which leaves the overall level free. `start` is what an earlier call yielded.
    """
    generator = seed.generator("start")
    tables = [START_SCALE * generator.standard_normal((size, factors), dtype=np.float32) for size in shape]
    penalty = np.full(factors, 2 * l2, np.float32)
    rates = [np.ones(factors, np.float32)] * 2
    if biases:
        extra = np.array([[0, 1], [1, 0]], np.float32)
        tables = [np.hstack([table, np.tile(row, (len(table), 1))]) for table, row in zip(tables, extra, strict=True)]
        tables[1][:, -1] = biases.item_scores
        penalty = np.append(penalty, np.array([2 * biases.user_l2, 2 * biases.item_l2], np.float32))
        # Adam's steps ignore the size of the gradient, so a tightly held bias would jitter unless they were shorter.
        bias_rates = np.diag([np.sqrt(biases.user_signal), 1]).astype(np.float32)
        rates = [np.append(rates[0], side) for side in bias_rates]
    if start:
        tables = [start.user_factors.copy(), start.item_factors.copy()]
    moments = [np.zeros((2, *table.shape), np.float32) for table in tables]
    model = Factored(*tables)
    for step in count(1):
        rate = learning_rate / np.sqrt(1 + step / 20) * np.sqrt(1 - MEMORY**step) / (1 - MOMENTUM**step)
        for table, slope, moment, movable in zip(tables, gradient(model), moments, rates, strict=True):
            centre = np.append(np.zeros(factors, np.float32), [column.mean() for column in table.T[factors:]])
            _update(table, slope, moment[0], moment[1], penalty, centre.astype(np.float32), np.float32(rate) * movable)
        if step % STEPS_PER_ROUND == 0:
            yield Factored(*(table.copy() for table in tables))


@compiled(error_model="numpy")
def _update(table: Array, slope: Array, mean: Array, square: Array, penalty: Array, centre: Array, rate: Array) -> None:
    momentum = np.float32(MOMENTUM)
    memory = np.float32(MEMORY)
    one = np.float32(1)
    tiny = np.float32(1e-8)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            full = slope[row, column] + penalty[column] * (table[row, column] - centre[column])
            first = momentum * mean[row, column] + (one - momentum) * full
            second = memory * square[row, column] + (one - memory) * full * full
            mean[row, column], square[row, column] = first, second
            table[row, column] -= rate[column] * first / (np.sqrt(second) + tiny)
