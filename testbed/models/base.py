"""What every model is: observations in, a score for each cell out."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from testbed.costs import Cost, Size
from testbed.data.cells import CellValues, Listed, as_cell_values
from testbed.data.files import as_input
from testbed.data.formats import ClickFormat
from testbed.data.logs import read_clicks
from testbed.data.observed import Observed, Revealed
from testbed.errors import FitError, InputError
from testbed.estimators.privileges import Method
from testbed.models.fitted import Fitted, Learned
from testbed.seeds import Seed, as_seed

Clicks: TypeAlias = Observed | pd.DataFrame | sparse.sparray | sparse.spmatrix | np.ndarray


class Model(Method, family="model"):
    """A recommender. Define `learn`, from users × items clicks to scores; fields become options in a scenario.

    >>> from testbed.data import read_log
    >>> class Rarest(Model):
    ...     uses_propensity = False
    ...     def learn(self, observed, seed):
    ...         return -observed.clicks.sum(axis=0)
    >>> list(Rarest().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]]))).recommend(user=0).item)
    ['2', '1']
    """

    probabilities: ClassVar[bool] = False
    _theta_copies: ClassVar[int] = 1

    @property
    def scores_approximate_relevance(self) -> bool:
        """Whether raw scores are on the scale of γ, though not held between 0 and 1."""
        return False

    @abstractmethod
    def learn(self, observed: Observed, seed: Seed) -> Learned | CellValues | ArrayLike:
        """Scores: a users × items matrix, one per item, or `Factored`. `observed.theta` follows `propensity`.

        `observed.clicks` is users × items, and `seed.generator()` gives random numbers. Call it through `fit`.

        >>> from testbed.data import read_log
        >>> class Shuffled(Model):
        ...     def learn(self, observed, seed):
        ...         return seed.generator().random(observed.shape)
        >>> Shuffled().fit(read_log(np.eye(2)), seed=1).scores().shape
        (2, 2)
        """

    def fit(self, observed: Clicks, seed: int | Seed = 0) -> Fitted:
        """Learn from users × items clicks. The same seed gives the same fit.

        A DataFrame or a matrix is read as by `read_log`, which also takes options.

        >>> from testbed.data import read_log
        >>> observed = read_log(np.array([[1, 0, 0], [1, 1, 0]]))
        >>> Popularity().fit(observed, seed=1).scores().shape
        (2, 3)
        """
        if not isinstance(observed, Observed):
            observed, guesses = read_clicks(as_input(observed), ClickFormat())
            for guess in guesses:
                warnings.warn(f"{guess} Give such keys to `read_log`.", stacklevel=2)
        propensity, sees_relevance = self.needs()
        if sees_relevance and not isinstance(observed, Revealed):
            raise InputError(f"'{self.name}' needs the true relevance, which only a benchmark on a world provides.")
        seed = as_seed(seed)
        theta = propensity.resolve(propensity.lent(observed), Seed(seed.root)) if propensity else None
        learned = self.learn(self.lent(replace(observed, theta=theta)), seed)
        if not isinstance(learned, Learned):
            learned = Learned(as_cell_values(learned, observed.shape, f"Model '{self.name}'"))
        # Listed scores leave the cells that they do not cover as NaN.
        arrays = [] if isinstance(learned.values, Listed) else vars(learned.values).values()
        if not all(np.isfinite(array).all() for array in arrays):
            raise FitError("The fit diverged: some scores are not finite.")
        if self.probabilities and not learned.logits:
            # Scores that come in blocks are too many to check, so a spread of users stands for them.
            users = np.unique(np.linspace(0, observed.shape[0] - 1, 64).astype(int))
            scores = learned.values.grid(users, np.arange(observed.shape[1]))
            if ((scores < 0) | (scores > 1)).any():
                raise FitError(f"'{self.name}' declares `probabilities`, but has scores outside 0 to 1. Clip them.")
            learned = replace(learned, probabilities=True)
        return Fitted(learned, observed.clicks, observed.user_ids, observed.item_ids)

    def fitting_cost(self, size: Size) -> Cost:
        """What one fit and its evaluation will need."""
        return Cost(max(self._fitting_memory(size), size.reading), size.cells * self._passes_over_cells())

    def _fitting_memory(self, size: Size) -> float:
        propensity, sees_relevance = self.needs()
        memory = size.resident + 200 * size.block + 20 * size.clicks + 200 * size.users
        if propensity:
            memory += propensity.memory_needed(size, self._theta_copies)
        if sees_relevance:
            memory += 12 * size.cells
        # A plug-in is taken to return the whole matrix.
        return memory if self.is_built_in else memory + 8 * size.cells

    def _passes_over_cells(self) -> int:
        return 1
