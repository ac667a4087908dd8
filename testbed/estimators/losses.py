"""Local losses: what a prediction costs if the item is relevant (δ¹) and if it is not (δ⁰)."""

from typing import Literal, NamedTuple

import numpy as np

from testbed.core.arrays import Array, softplus

LossName = Literal["log", "squared"]


class LocalLosses(NamedTuple):
    """What each cell's prediction costs if the item is relevant (δ¹) and if it is not (δ⁰). Both are users × items.

    >>> prediction = np.array([[0.25, 0.5]])
    >>> LocalLosses((1 - prediction) ** 2, prediction**2).if_relevant.tolist()
    [[0.5625, 0.25]]
    """

    if_relevant: Array
    if_irrelevant: Array


def local_losses(loss: LossName, prediction: Array) -> LocalLosses:
    if loss == "log":
        return LocalLosses(-np.log(prediction), -np.log1p(-prediction))
    return LocalLosses((1 - prediction) ** 2, prediction**2)


def pair_losses(prediction: Array) -> Array:
    """ℓᵢⱼ = −log σ(sᵢ − sⱼ) for one user, where s = logit(prediction). The diagonal is no pair and holds 0."""
    scores = np.log(prediction) - np.log1p(-prediction)
    losses = softplus(scores[None, :] - scores[:, None])
    np.fill_diagonal(losses, 0)
    return losses
