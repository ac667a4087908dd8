"""DCG, nDCG, recall, precision, F1, AP and AUC for each user. Ties get the exact average over all their orders."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from testbed.core.arrays import Array, read_only
from testbed.core.compiling import compiled
from testbed.metrics.names import Metric

Convention = Literal["standard", "saito2020"]
SAITO_GAIN_FLOOR = 0.001


def discounts(k: int, convention: Convention = "standard") -> Array:
    ranks = np.arange(1, k + 1)
    return 1 / np.log2(np.maximum(ranks, 2) if convention == "saito2020" else ranks + 1)


def rank_ranges(values: Array) -> tuple[Array, Array]:
    """The first and last rank, from 1, that each value shares with its ties in its row. SciPy's is slow to import."""
    order = np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    edges = np.pad(ordered[:, 1:] != ordered[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    ranks = np.arange(1, values.shape[1] + 1)
    first, last = np.empty_like(order), np.empty_like(order)
    np.put_along_axis(first, order, np.maximum.accumulate(np.where(edges[:, :-1], ranks, 0), axis=1), axis=1)
    from_the_end = np.where(edges[:, 1:], ranks, len(ranks))[:, ::-1]
    np.put_along_axis(last, order[:, ::-1], np.minimum.accumulate(from_the_end, axis=1), axis=1)
    return first, last


def rank_credit(scores: Array, metric: Metric) -> Array:
    """What each cell's gain counts for at its rank, as users × items. Tied cells share their ranks' credit equally."""
    k = min(metric.k, scores.shape[1])
    credits = {"recall": np.ones(k), "precision": np.full(k, 1 / metric.k)}.get(metric.measure, discounts(k))
    cumulated = np.cumsum(np.append(0, credits))
    first, last = rank_ranges(-scores)
    return (cumulated[np.minimum(last, k)] - cumulated[np.minimum(first - 1, k)]) / (last - first + 1)


@dataclass(frozen=True)
class Ranking:
    """Users × items arrays; each user's candidates are ranked by score, down to rank `depth`."""

    scores: Array
    gains: Array
    candidates: Array
    depth: int
    convention: Convention = "standard"

    @cached_property
    def _gains(self) -> Array:
        gains = np.ascontiguousarray(self.gains, dtype=float)
        return SAITO_GAIN_FLOOR + (1 - SAITO_GAIN_FLOOR) * gains if self.convention == "saito2020" else gains

    def _ranked_by(self, scores: Array) -> tuple[Array, Array, Array]:
        full = np.ascontiguousarray(np.broadcast_to(scores, self._gains.shape), dtype=float)
        # Numba compiles the kernel again for each mix of writable and read-only arrays.
        arrays = map(read_only, (full, self._gains, np.ascontiguousarray(self.candidates)))
        return _rank(*arrays, min(self.depth, full.shape[1]))

    @cached_property
    def _ranked(self) -> tuple[Array, Array, Array]:
        return self._ranked_by(self.scores)

    @cached_property
    def _best_gains(self) -> Array:
        return self._ranked_by(self._gains)[0]

    @property
    def total_gain(self) -> Array:
        return self._ranked[2]

    def unnormalised(self, metric: Metric) -> Array:
        gains = self._ranked[0][:, : metric.k]
        precisions = self._ranked[1][:, : metric.k]
        if metric.measure == "map" and self.convention == "saito2020":
            # Precision counts the floored gains, but is summed over the relevant ranks only.
            plain = replace(self, convention="standard")
            hits = plain.unnormalised(Metric("recall", metric.k))
            return (1 - SAITO_GAIN_FLOOR) * plain.unnormalised(metric) + SAITO_GAIN_FLOOR * hits
        if metric.measure == "map":
            return precisions @ (1 / np.arange(1, gains.shape[1] + 1))
        if metric.measure == "precision":
            return gains.sum(axis=1) / metric.k
        if metric.measure == "f1":
            return 2 * gains.sum(axis=1)
        return gains.sum(axis=1) if metric.measure == "recall" else gains @ discounts(gains.shape[1], self.convention)

    def available(self, metric: Metric) -> Array:
        """What normalises the metric: the best order's DCG for nDCG, and otherwise the total gain, plus k for F1."""
        if metric.measure == "f1":
            return self.total_gain + metric.k
        if metric.measure != "ndcg":
            return self.total_gain
        best = self._best_gains[:, : metric.k]
        return best @ discounts(best.shape[1], self.convention)

    def per_user(self, metric: Metric) -> Array:
        """Give the metric for each user, and NaN for one with nothing to gain."""
        if metric.measure == "auc":
            full = np.ascontiguousarray(np.broadcast_to(self.scores, self.gains.shape), float)
            return _auc(full, np.ascontiguousarray(self.gains, float), np.ascontiguousarray(self.candidates))
        raw = metric.measure in ("dcg", "precision") or (metric.measure == "map" and self.convention == "saito2020")
        scale = 1.0 if raw else self.available(metric)
        values = self.unnormalised(metric)
        return np.divide(values, scale, out=np.full(len(values), np.nan), where=self.total_gain > 0)


@compiled()
def _rank(scores: Array, gains: Array, candidates: Array, depth: int) -> tuple[Array, Array, Array]:
    """For each user and rank j, the expected gⱼ and gⱼ(1 + the gains above it); and each user's total gain."""
    users, items = scores.shape
    expected = np.zeros((users, depth))
    precision = np.zeros((users, depth))
    totals = np.zeros(users)
    # The best distinct scores so far, each with its count and its sums of gains and of squared gains.
    level, count, gain_sum, square_sum = np.empty(depth), np.empty(depth), np.empty(depth), np.empty(depth)
    for user in range(users):
        levels = 0
        total = 0.0
        bar = -np.inf
        for item in range(items):
            if not candidates[user, item]:
                continue
            score, gain = scores[user, item], gains[user, item]
            total += gain
            if score < bar:
                continue
            place = levels
            while place > 0 and level[place - 1] <= score:
                place -= 1
            if place == levels or level[place] != score:
                levels = min(levels + 1, depth)
                for lower in range(levels - 1, place, -1):
                    level[lower], count[lower] = level[lower - 1], count[lower - 1]
                    gain_sum[lower], square_sum[lower] = gain_sum[lower - 1], square_sum[lower - 1]
                level[place], count[place], gain_sum[place], square_sum[place] = score, 0, 0, 0
                if levels == depth:
                    bar = level[depth - 1]
            count[place] += 1
            gain_sum[place] += gain
            square_sum[place] += gain * gain
        totals[user] = total
        rank = 0
        above = 0.0
        for place in range(levels):
            size = count[place]
            mean = gain_sum[place] / size
            product = (gain_sum[place] ** 2 - square_sum[place]) / max(size * (size - 1), 1)
            for tied_above in range(min(int(size), depth - rank)):
                expected[user, rank] = mean
                precision[user, rank] = mean * (1 + above) + tied_above * product
                rank += 1
            above += gain_sum[place]
    return expected, precision, totals


@compiled()
def _auc(scores: Array, gains: Array, candidates: Array) -> Array:
    """Over pairs i ≠ j weighted by gᵢ(1 − gⱼ), the share in which i scores higher. A tie counts half."""
    values = np.full(len(scores), np.nan)
    for user in range(len(scores)):
        score = scores[user][candidates[user]]
        gain = gains[user][candidates[user]]
        order = np.argsort(score)
        right = below = tied_up = tied_down = 0.0
        for place in range(len(order)):
            tied_up += gain[order[place]]
            tied_down += 1 - gain[order[place]]
            if place + 1 == len(order) or score[order[place + 1]] != score[order[place]]:
                right += tied_up * (below + tied_down / 2)
                below += tied_down
                tied_up = tied_down = 0.0
        with_itself = (gain * (1 - gain)).sum()
        pairs = gain.sum() * (1 - gain).sum() - with_itself
        if pairs > 1e-12:
            values[user] = (right - with_itself / 2) / pairs
    return values
