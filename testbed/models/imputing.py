"""Fit the model that imputes relevance."""

from dataclasses import dataclass, replace
from typing import TypeGuard, TypeVar

import numpy as np

from testbed.core.arrays import Array
from testbed.core.errors import FitError, InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored, Mapped, Stored
from testbed.data.observed import Observed
from testbed.estimators.needs import Method, Needs
from testbed.models.base import Model
from testbed.models.folds import GROUPS, Fold
from testbed.worlds.predictions import Prediction
from testbed.worlds.recipes import Recipe
from testbed.worlds.world import World

AnyMethod = TypeVar("AnyMethod", bound=Method)


@dataclass(frozen=True, eq=False)
class ByHalf(CellValues):
    half: Fold
    inside: CellValues
    outside: CellValues

    def grid(self, users: Array, items: Array) -> Array:
        inside = self.half.contains(users[:, None], items)
        return np.where(inside, self.inside.grid(users, items), self.outside.grid(users, items))

    def pairs(self, users: Array, items: Array) -> Array:
        inside = self.half.contains(users, items)
        return np.where(inside, self.inside.pairs(users, items), self.outside.pairs(users, items))


def on_another_draw(model: Model, world: World) -> CellValues:
    """Fit the model to one draw for the whole run, which no replication shares."""
    seed = world.seed.child("imputation")
    needs = model.needs()
    observed = world.observe(seed, bool(needs.given.privileges), needs.impressions)
    return _fitted(model, replace(observed, random_sample=world.random_sample(needs.random_share, seed)), seed)


def on_this_draw(model: Model, observed: Observed, seed: Seed, cross_fit: bool) -> CellValues:
    """Cross-fitting imputes each half of the cells from the other half."""
    seed = seed.child("imputation")
    users = observed.shape[0]
    if not cross_fit:
        values = _fitted(model, observed, seed)
        return Factored(np.ones((users, 1)), values.matrix.T.copy()) if _is_by_item(values) else values
    first, second = Fold.everything(observed.shape, seed.child("halves")).split(0.5)
    inside, outside = (_fitted(model, other.clicks_of(observed).thinned(0.5), seed) for other in (second, first))
    if not (_is_by_item(inside) and _is_by_item(outside)):
        return ByHalf(first, inside, outside)
    # All users of a group share their values, and in that form sparse solvers need no dense matrix.
    by_group = Fold(np.arange(GROUPS), first.column_group, first.diagonals)
    table = ByHalf(by_group, inside, outside).grid(np.arange(GROUPS), np.arange(observed.shape[1]))
    return Factored(np.eye(GROUPS, dtype=np.float32)[first.row_group], np.ascontiguousarray(table.T, np.float32))


def _fitted(model: Model, observed: Observed, seed: Seed) -> CellValues:
    learned = model.fit(replace(observed, previous=None), seed).learned
    if not (learned.gives_probabilities or learned.approximate):
        raise FitError(f"The scores of '{model.name}' are no estimate of relevance. Choose another `imputation`.")
    if _is_by_item(learned.values):
        return Stored(learned.to_probabilities(learned.values.matrix))
    return Mapped(learned.values, learned.to_probabilities)


def _is_by_item(values: CellValues) -> TypeGuard[Stored]:
    return isinstance(values, Stored) and len(values.matrix) == 1


def why_no_imputation(needs: Needs, recipe: Recipe | None) -> str | None:
    """Say why the imputation cannot be made in this world or, given None, on real data."""
    source = needs.imputation_source("cross_fit")
    if recipe is None and source in ("prediction", "another_draw"):
        return "Real data have only one draw, and no known γ. Make the `imputation` a model, and cross-fit it."
    try:
        if recipe and source == "prediction":
            needs.imputer.check(recipe.shape(), takes_logs=False)
            needs.imputer.matched(recipe)
    except InputError as error:
        return str(error)
    return None


def with_matched_imputation(method: AnyMethod, recipe: Recipe) -> AnyMethod:
    if not isinstance(imputer := method.needs().imputer, Prediction):
        return method
    return method.model_copy(update={"imputation": imputer.matched(recipe)})
