"""The options that all factor models share, and how they are put to the search in `tuning`."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from testbed.core.costs import Cost, Size
from testbed.core.kinds import Positive
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored
from testbed.data.observed import Observed
from testbed.models import tuning
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.folds import GROUPS, Fold
from testbed.models.selection import ValidationLoss, ranking_loss
from testbed.models.space import extremes, grid_of

SMALLEST_START = 0.1


class FactorModel(Model):
    """A factor model that chooses its L2 weight and its number of rounds on held-out observations."""

    # Options that leave the loss itself alone, so that held-out losses can be compared across their values.
    solver_options: ClassVar[set[str]] = {"l2", "factors", "learning_rate"}
    _tunes_within_learn = True
    _not_tunable = frozenset({"refit", "rounds"})
    _chosen_earlier: tuning.OpenChoices = tuning.OpenChoices()

    factors: Annotated[int, Field(ge=1, le=2000)] = 16
    """The number of latent factors."""
    l2: Positive | None = None
    """The weight of Σfactors² beside the loss summed over cells; by default it is searched for."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 40
    """The most rounds: each is an ALS sweep, an EM iteration or five gradient steps."""
    select: Literal["loss", "ranking"] = "loss"
    """Choose by the model's own held-out loss, or by held-out DCG@10 under its own propensities."""
    refit: bool = True
    """Fit the chosen settings again on all cells."""

    @abstractmethod
    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        """Yield the factors after each round of fitting to the fold's cells."""

    @abstractmethod
    def noise_level(self, observed: Observed, fold: Fold) -> float:
        """Return the value at which the search for `l2` starts."""

    def _warm_start(self, observed: Observed) -> Factored | None:
        return observed.previous if isinstance(observed.previous, Factored) else None

    def searched_option(self, observed: Observed, fold: Fold) -> tuning.SearchedOption:
        if self.l2:
            return tuning.SearchedOption(self.l2, trials=1)
        return tuning.SearchedOption(max(self.noise_level(observed, fold), SMALLEST_START), self.trials)

    def value_for_all_cells(self, value: float, training: Fold) -> float:
        """The penalty must hold back the gradient's noise, which grows with the root of the number of cells."""
        return self.l2 or value * (GROUPS / len(training.diagonals)) ** 0.5

    def has_run_away(self, scores: CellValues, observed: Observed, fold: Fold) -> bool:
        """A loss without negative weights cannot run away."""
        return False

    def _open_choices(self) -> tuning.OpenChoices:
        if not self._is_tuned():
            return self._chosen_earlier
        return tuning.OpenChoices(value=self.l2 is None and "l2" not in self._space(), rounds=True)

    def held_out_loss(self, observed: Observed, fold: Fold, seed: Seed) -> ValidationLoss:
        return ranking_loss(observed, fold)

    @property
    def gives_logits(self) -> bool:
        return False

    def _fitting_memory(self, size: Size) -> float:
        solver = max(candidate._solver_memory(size) for candidate in self._corners())
        return super()._fitting_memory(size) + solver

    def _solver_memory(self, size: Size) -> float:
        one_copy = 4 * self.factors * (size.users + size.items)
        return 30 * size.clicks + self._factor_copies() * one_copy + 40 * self.factors**2

    def _factor_copies(self) -> int:
        return 8

    def _passes_over_cells(self) -> int:
        return 20 if self.tune is False else 20 * self.trials * len(grid_of(self._space()))

    def fitting_cost(self, size: Size) -> Cost:
        return self._cost_of_one_fit(size)

    def _settled(self, chosen: dict[str, Any]) -> Self:
        model = super()._settled(chosen).model_copy(update={"l2": chosen["l2"], "rounds": chosen["rounds"]})
        # What tuning chose may run away on other clicks, and may then be changed.
        model._chosen_earlier = self._open_choices()
        return model

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        # A fit that diverges may overflow, which its scores then show.
        with np.errstate(over="ignore", invalid="ignore"):
            best, trials = self._best_trial(lambda candidate: candidate, observed, seed, self.refit)
        chosen = self._chosen_for(best.trainer) | {"l2": best.value, "rounds": best.rounds}
        return Learned(best.scores, best.trainer.gives_logits, best.ran_away, chosen, trials)

    def _judge(self, trainer: "FactorModel", observed: Observed, validation: Fold, seed: Seed) -> ValidationLoss:
        varied = {name for name, values in self._space().items() if len(extremes(values)) > 1}
        if self.select == "loss" and varied <= self.solver_options:
            return trainer.held_out_loss(observed, validation, seed)
        return ranking_loss(observed, validation)

    def _why_no_trial_was_finite(self) -> str:
        return "Every candidate diverged. Raise `l2`, or clip the propensities."
