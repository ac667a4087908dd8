"""The world of Saito et al. (2020), section 5, fitted to real ratings."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy import sparse
from scipy.optimize import minimize

from testbed.core.arrays import Array, indices, row_blocks, sigmoid, softplus
from testbed.core.errors import InputError
from testbed.core.kinds import Count, Power
from testbed.core.seeds import Seed
from testbed.data.cells import Factored
from testbed.readers.events import read_events
from testbed.readers.files import File, InputFile
from testbed.readers.formats import LogFormat
from testbed.worlds.recipes import BlockMaker, Recipe

# Near the best held-out fit of each model to ml-latest-small.
RATING_L2, PRESENCE_L2 = 15.0, 4.0


class SemiSynthetic(Recipe, LogFormat, kind="semi_synthetic"):
    """γ = σ(R̂ − epsilon) and θ = Ô^power, where R̂ predicts real ratings and Ô predicts which cells were rated.

    `build` gives a world whose θ and γ are users × items.

    >>> ratings = pd.DataFrame({"user": [1, 1, 2, 3], "item": [7, 8, 7, 8], "rating": [5, 2, 4, 1]})
    >>> ratings.to_csv("ratings.csv", index=False)
    >>> SemiSynthetic(ratings="ratings.csv", rank=1, min_item_ratings=2).build().gamma().shape
    (3, 2)
    """

    ratings: File
    """Ratings up to 5, such as MovieLens's ratings.csv or u.data."""
    epsilon: Annotated[float, Field(ge=-50, le=50)] = 5.0
    """The higher, the rarer relevance is."""
    power: Power = 1.0
    """The paper's p: the higher, the more skewed exposure is."""
    rank: Annotated[int, Field(ge=1, le=200)] = 20
    """Factors in both fitted models."""
    min_item_ratings: Count = 10
    """Items with fewer ratings are left out."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.shape()
        return self

    def shape(self) -> tuple[int, int]:
        return _read_ratings(self.ratings, self.log_format(), self.min_item_ratings).shape

    def source(self, seed: Seed) -> BlockMaker:
        rating, presence = _fit(self.ratings, self.log_format(), self.min_item_ratings, self.rank, seed)
        items = np.arange(len(rating.item_factors))

        def block(rows: slice) -> tuple[Array, Array]:
            theta = sigmoid(presence.grid(indices(rows), items)) ** self.power
            return theta, sigmoid(np.clip(rating.grid(indices(rows), items), 1, 5) - self.epsilon)

        return block


@lru_cache(maxsize=2)
def _read_ratings(file: InputFile, form: LogFormat, min_item_ratings: int) -> sparse.csr_array:
    events = read_events(file, form)
    if events.values is None or not len(events.values) or events.values.min() < 0 or events.values.max() > 5:
        raise InputError(f"{file} needs a column of ratings between 0 and 5. Name it with `columns.value`.")
    table = pd.DataFrame({"user": events.users, "item": events.items, "rating": events.values})
    table = table.groupby(["user", "item"], as_index=False).mean()
    table = table[table.groupby("item").rating.transform("size") >= min_item_ratings]
    if table.empty:
        raise InputError(f"{file} has no item with {min_item_ratings} ratings. Lower `min_item_ratings`.")
    users, items = (np.unique(table[column], return_inverse=True)[1] for column in ("user", "item"))
    return sparse.csr_array((table.rating.to_numpy(), (users, items)))


@lru_cache(maxsize=2)
def _fit(file: InputFile, form: LogFormat, min_item_ratings: int, rank: int, seed: Seed) -> tuple[Factored, Factored]:
    ratings = _read_ratings(file, form, min_item_ratings)
    present = sparse.csr_array((np.ones(ratings.nnz), ratings.indices, ratings.indptr), ratings.shape)
    return (
        fit_ratings(ratings, rank, RATING_L2, seed.child("ratings")),
        fit_presence(present, rank, PRESENCE_L2, seed.child("presence")),
    )


# The data's loss, and its gradients for the user and the item factors.
Loss = Callable[[Factored], tuple[float, Array, Array]]
BIAS_L2 = 1.0
STEPS = 200


def fit_ratings(ratings: sparse.csr_array, rank: int, l2: float, seed: Seed) -> Factored:
    """Fit users × items ratings by least squares on the rated cells."""
    rated = ratings.tocoo()

    def loss(model: Factored) -> tuple[float, Array, Array]:
        errors = model.pairs(rated.row, rated.col) - rated.data
        slopes = sparse.csr_array((2 * errors, ratings.indices, ratings.indptr), ratings.shape)
        return errors @ errors, slopes @ model.item_factors, slopes.T @ model.user_factors

    return _factorise(loss, ratings.shape, rank, l2, rated.data.mean(), seed)


def fit_presence(present: sparse.csr_array, rank: int, l2: float, seed: Seed) -> Factored:
    """Logistic regression of "has an entry" over all cells. The result gives logits."""
    users, items = present.shape

    def loss(model: Factored) -> tuple[float, Array, Array]:
        for_users = -(present @ model.item_factors)
        for_items = -(present.T @ model.user_factors)
        total = float((for_users * model.user_factors).sum())
        for rows in row_blocks(users, items):
            logits = model.grid(indices(rows), np.arange(items))
            probabilities = sigmoid(logits)
            total += softplus(logits).sum()
            for_users[rows] += probabilities @ model.item_factors
            for_items += probabilities.T @ model.user_factors[rows]
        return total, for_users, for_items

    share = (present.nnz + 0.5) / (users * items + 1)
    return _factorise(loss, present.shape, rank, l2, np.log(share / (1 - share)), seed)


def _factorise(loss: Loss, shape: tuple[int, int], rank: int, l2: float, offset: float, seed: Seed) -> Factored:
    """Minimise the loss plus L2 over factors, a bias for each user and item, and one free offset."""
    users = shape[0]
    penalty = np.append(np.full(rank, l2), BIAS_L2)
    # The offset acts on every cell, so L-BFGS needs it on a scale like that of the other parameters.
    offset_scale = 1 / np.sqrt(max(shape))

    def unpack(flat: Array) -> Factored:
        table = flat[1:].reshape(-1, rank + 1)
        user_factors = np.column_stack([table[:users], np.ones(users)])
        item_biases = table[users:, rank] + offset + offset_scale * flat[0]
        return Factored(user_factors, np.column_stack([table[users:, :rank], np.ones(shape[1]), item_biases]))

    def objective(flat: Array) -> tuple[float, Array]:
        table = flat[1:].reshape(-1, rank + 1)
        value, for_users, for_items = loss(unpack(flat))
        gradient = np.vstack([for_users[:, :-1], np.delete(for_items, rank, axis=1)]) + 2 * penalty * table
        return value + (penalty * table**2).sum(), np.append(offset_scale * for_items[:, -1].sum(), gradient)

    start = 0.05 * seed.generator().standard_normal(1 + sum(shape) * (rank + 1))
    return unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS, "ftol": 1e-7}).x)
