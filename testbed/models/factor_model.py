"""The options that all factor models share, and how they are put to the search in `tuning`."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from testbed.core.costs import Cost, Size
from testbed.core.errors import FitError
from testbed.core.kinds import Positive, as_written
from testbed.core.seeds import Seed
from testbed.data.cells import Factored
from testbed.data.observed import Observed
from testbed.models import tuning
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.regions import GROUPS, Region
from testbed.models.selection import Judge, ranking_judge
from testbed.models.space import extremes, grid_of

SMALLEST_START = 0.1
# A logit of 30 predicts relevance to within 1e-13: only a loss that is unbounded below drives scores there.
RUNAWAY_LOGIT = 30


class FactorModel(Model):
    """A factor model that chooses its L2 weight and its number of rounds on held-out observations."""

    # Options that leave the loss itself alone, so that held-out losses can be compared across their values.
    solver_options: ClassVar[set[str]] = {"l2", "factors", "learning_rate"}
    _not_tunable = frozenset({"refit", "rounds"})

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
    def train(self, observed: Observed, region: Region, l2: float, seed: Seed) -> Iterator[Factored]:
        """The factors after each round of fitting to the region's cells."""

    @abstractmethod
    def noise_level(self, observed: Observed, region: Region) -> float:
        """Where the search for `l2` starts."""

    def _warm_start(self, observed: Observed) -> Factored | None:
        """A search must start cold, since the last fit saw the cells that it holds out."""
        return observed.previous if self.tune is False and isinstance(observed.previous, Factored) else None

    def searched_option(self, observed: Observed, region: Region) -> tuning.SearchedOption:
        if self.l2:
            return tuning.SearchedOption(self.l2, trials=1)
        return tuning.SearchedOption(max(self.noise_level(observed, region), SMALLEST_START), self.trials)

    def held_out_loss(self, observed: Observed, region: Region, seed: Seed) -> Judge:
        return ranking_judge(observed, region)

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

    @classmethod
    def _redefines(cls, name: str) -> bool:
        """A subclass that declares `trials` or the like only changes its default."""
        return False

    def _is_tuned(self) -> bool:
        return self.tune is not False

    def _settled(self, chosen: dict[str, Any]) -> Self:
        return super()._settled(chosen).model_copy(update={"l2": chosen["l2"], "rounds": chosen["rounds"]})

    def _tuned(self, observed: Observed, seed: Seed) -> Learned:
        """`learn` does the tuning."""
        return self._last_round(observed, seed)

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        # Overflow is how a fit diverges. It is detected from the scores and reported.
        with np.errstate(over="ignore", invalid="ignore"):
            if self.tune is False:
                start = self.searched_option(observed, Region.everything(observed.shape, seed)).start
                best, trials = tuning.Trial(self, start, self.rounds), 0
            else:
                search = self._search(observed, seed)
                if search.best is None:
                    raise FitError("Every candidate diverged. Raise `l2`, or clip the propensities.")
                best, trials = search.best, search.trials
                if self.refit and best.trainer.l2 is None:
                    # The penalty must hold back the gradient's noise, which grows with the root of the cells.
                    best = replace(best, value=best.value * (GROUPS / len(search.training.diagonals)) ** 0.5)
            factors = best.scores or best.refit(observed, seed)
        runaway = np.count_nonzero(factors.pairs(*observed.clicked_cells) > RUNAWAY_LOGIT) > observed.clicks.nnz / 100
        chosen = {name: as_written(getattr(best.trainer, name)) for name in self._space()}
        chosen |= {"l2": best.value, "rounds": best.rounds}
        return Learned(factors, best.trainer.gives_logits, bool(runaway), chosen, trials)

    def _search(self, observed: Observed, seed: Seed) -> tuning.Search:
        space = self._space()
        varied = {name for name, values in space.items() if len(extremes(values)) > 1}
        training, validation = Region.everything(observed.shape, seed).split(self.holdout)

        def judge_of(trainer: FactorModel) -> Judge:
            if self._selection:
                return self._selection.judge
            if self.select == "loss" and varied <= self.solver_options:
                return trainer.held_out_loss(observed, validation, seed)
            return ranking_judge(observed, validation)

        training = self._selection.training if self._selection else training
        search = tuning.Search(observed, training, judge_of, seed, keep_scores=not self.refit)
        search.over(self, space, self.trials, lambda candidate: candidate)
        return search
