"""Click probabilities whose draws look like a given log."""

import numpy as np
from scipy import sparse

from testbed.arrays import Array, indices, row_blocks, sigmoid
from testbed.data.cells import Factored
from testbed.data.observed import Observed, item_clicks
from testbed.estimators.propensities import leading_directions
from testbed.models import NaiveMF
from testbed.models.regions import Region
from testbed.seeds import Seed

FACTORS = 16
STRONGEST, BISECTIONS = 4.0, 7
BALANCING_ROUNDS = 8


def fit_click_model(observed: Observed, seed: Seed) -> Factored:
    """Logits that expect each user's and item's clicks, with as much taste as the log shows.

    A model tuned to predict shrinks weak tastes to nothing, and in its world no method could gain from them. So MF
    gives only their direction. Their strength is set so that drawn logs have the real one's leading singular values.
    """
    l2 = NaiveMF().noise_level(observed, Region.everything(observed.shape, seed)) / 2
    fitted = NaiveMF(factors=FACTORS, l2=l2, rounds=8, tune=False).fit(observed, seed).learned.values
    assert isinstance(fitted, Factored)
    wanted, low, high = _taste(observed.clicks), 0.0, STRONGEST
    for _ in range(BISECTIONS):
        strength = (low + high) / 2
        model = _balanced(fitted, strength, observed)
        low, high = (strength, high) if _taste(_draw(model, seed)) < wanted else (low, strength)
    return _balanced(fitted, (low + high) / 2, observed)


def _chances(model: Factored, rows: slice) -> Array:
    return sigmoid(model.user_factors[rows] @ model.item_factors.T)


def _balanced(fitted: Factored, strength: float, observed: Observed) -> Factored:
    """Scale the tastes, then move the biases by Newton's method until expected and actual clicks agree."""
    model = Factored(fitted.user_factors.copy(), fitted.item_factors.copy())
    model.user_factors[:, :FACTORS] *= strength
    by_user, by_item = np.diff(observed.clicks.indptr), item_clicks(observed.clicks)

    def step(actual: Array, expected: Array, spread: Array) -> Array:
        return np.clip((actual - expected) / (spread + 1e-3), -1, 1)

    for _ in range(BALANCING_ROUNDS):
        sums = np.zeros((2, len(by_item)))
        for rows in row_blocks(*observed.shape):
            p = _chances(model, rows)
            model.user_factors[rows, FACTORS] += step(by_user[rows], p.sum(axis=1), (p - p * p).sum(axis=1))
            p = _chances(model, rows)
            sums += p.sum(axis=0), (p - p * p).sum(axis=0)
        model.item_factors[:, FACTORS + 1] += step(by_item, *sums)
    return model


def _draw(model: Factored, seed: Seed) -> sparse.csr_array:
    """With the same uniforms each time, so that the search for the strength is smooth."""
    generator, items = seed.generator("calibration"), len(model.item_factors)
    blocks = row_blocks(len(model.user_factors), items)
    drawn = [sparse.csr_array(generator.random((len(indices(rows)), items)) < _chances(model, rows)) for rows in blocks]
    return sparse.vstack(drawn, "csr").astype(np.float32)


def _taste(clicks: sparse.csr_array) -> float:
    """The energy in the singular values after the first, which is popularity."""
    return float(np.square(leading_directions(clicks, FACTORS // 2 + 1)[0][1:]).sum())
