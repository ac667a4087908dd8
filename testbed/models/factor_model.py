"""What all factor models share: their options, training in rounds, and what tuning may ask of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from testbed.core.kinds import Positive
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored
from testbed.data.observed import Observed
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.folds import Fold
from testbed.models.selection import ValidationLoss, ranking_loss

SMALLEST_START = 0.1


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
    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        """Yield the factors after each round of fitting to the fold's cells."""

    @abstractmethod
    def noise_level(self, observed: Observed, fold: Fold) -> float:
        """Return the value at which the search for `l2` starts."""

    def _warm_start(self, observed: Observed) -> Factored | None:
        return observed.previous if isinstance(observed.previous, Factored) else None

    def starting_l2(self, observed: Observed, fold: Fold) -> float:
        return self.l2 or max(self.noise_level(observed, fold), SMALLEST_START)

    def has_run_away(self, scores: CellValues, observed: Observed, fold: Fold) -> bool:
        """A loss without negative weights cannot run away."""
        return False

    def held_out_loss(self, observed: Observed, fold: Fold, seed: Seed) -> ValidationLoss:
        return ranking_loss(observed, fold)

    @property
    def gives_logits(self) -> bool:
        return False

    @property
    def scores_approximate_relevance(self) -> bool:
        """Whether raw scores are on the scale of γ, though not held between 0 and 1."""
        return False

    def learn(self, observed: Observed, seed: Seed, fold: Fold | None = None) -> Iterator[Learned]:
        """Yield the scores after each round. Cells outside the `fold` are skipped, and not taken for unclicked."""
        fold = fold or Fold.everything(observed.shape, seed)
        for scores in islice(self.train(observed, fold, self.starting_l2(observed, fold), seed), self.rounds):
            yield Learned(scores, self.gives_logits, approximate=self.scores_approximate_relevance)

    def in_stages(self, observed: Observed, seed: Seed, tuned_fit: Callable[[Observed], Learned]) -> Learned:
        """Override this for work that comes once before or after the whole of tuning, and not in each trial."""
        return tuned_fit(observed)
