"""The options that all factor models share, and how they are put to the search in `tuning`."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from testbed.costs import Size
from testbed.data.cells import Factored
from testbed.data.observed import Observed
from testbed.errors import FitError
from testbed.kinds import Positive
from testbed.models import tuning
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.regions import Region
from testbed.seeds import Seed

SMALLEST_START = 0.1
NOT_TUNABLE = {"label", "propensity", "estimator", "tune", "trials", "holdout", "select", "refit", "rounds"}
# A logit of 30 predicts relevance to within 1e-13: only a loss that is unbounded below drives scores there.
RUNAWAY_LOGIT = 30


class FactorModel(Model):
    """A factor model that chooses its L2 weight and its number of rounds on held-out observations."""

    # Options that leave the loss itself alone, so that held-out losses can be compared across their values.
    solver_options: ClassVar[set[str]] = {"l2", "factors", "learning_rate"}

    factors: Annotated[int, Field(ge=1, le=2000)] = 16
    """The number of latent factors."""
    l2: Positive | None = None
    """The weight of Σfactors² beside the loss summed over cells; by default it is searched for."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 40
    """The most rounds: each is an ALS sweep, an EM iteration or five gradient steps."""
    tune: tuning.Grid = {}
    """Values to try for other options, as a grid. `false` turns off tuning and early stopping."""
    trials: Annotated[int, Field(ge=1, le=100)] = 6
    """Fits spent on the search for `l2`."""
    holdout: tuning.HeldOutShare = 0.2
    """The share of cells held out for tuning, in tenths."""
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

    def searched_option(self, observed: Observed, region: Region) -> tuning.SearchedOption:
        if self.l2:
            return tuning.SearchedOption(self.l2, trials=1)
        return tuning.SearchedOption(max(self.noise_level(observed, region), SMALLEST_START), self.trials)

    def held_out_loss(self, observed: Observed, region: Region, seed: Seed) -> tuning.Judge:
        return tuning.ranking_judge(observed, region)

    @property
    def gives_logits(self) -> bool:
        return False

    def _fitting_memory(self, size: Size) -> float:
        solver = max(candidate._solver_memory(size) for candidate in tuning.candidates(self, self.tune))
        return super()._fitting_memory(size) + solver

    def _solver_memory(self, size: Size) -> float:
        one_copy = 4 * self.factors * (size.users + size.items)
        return 30 * size.clicks + self._factor_copies() * one_copy + 40 * self.factors**2

    def _factor_copies(self) -> int:
        return 8

    def _passes_over_cells(self) -> int:
        return 20 if self.tune is False else 20 * self.trials

    @model_validator(mode="after")
    def _tunable(self) -> Self:
        tuning.check_grid(self, self.tune or {}, [name for name in self.options() if name not in NOT_TUNABLE])
        return self

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        # Overflow is how a fit diverges. It is detected from the scores and reported.
        with np.errstate(over="ignore", invalid="ignore"):
            if self.tune is False:
                start = self.searched_option(observed, Region.everything(observed.shape, seed)).start
                best, trials = tuning.Trial(self, start, self.rounds), []
            else:
                varied = {name for name, values in self.tune.items() if len(values) > 1}
                by_loss = self.select == "loss" and varied <= self.solver_options
                candidates = tuning.candidates(self, self.tune)
                trials = tuning.search(candidates, observed, seed, self.holdout, by_loss, keep_scores=not self.refit)
                best = min(trials, key=lambda trial: trial.loss)
                if best.loss == np.inf:
                    raise FitError("Every candidate diverged. Raise `l2`, or clip the propensities.")
            factors = best.scores or tuning.refit(best, observed, seed)
        runaway = np.count_nonzero(factors.pairs(*observed.clicked_cells) > RUNAWAY_LOGIT) > observed.clicks.nnz / 100
        chosen = {name: getattr(best.trainer, name) for name in self.tune or {}}
        chosen |= {"l2": best.value, "rounds": best.rounds}
        return Learned(factors, best.trainer.gives_logits, bool(runaway), chosen, len(trials))
