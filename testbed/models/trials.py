"""One fit of one candidate, round by round."""

import inspect
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from testbed.core.errors import FitError
from testbed.core.seeds import Seed
from testbed.data.cells import as_cell_values
from testbed.data.observed import Observed
from testbed.models.base import Model
from testbed.models.factor_model import FactorModel
from testbed.models.fitted import Learned
from testbed.models.folds import Fold

PATIENCE = 4
MOST_DOUBLINGS = 5


@dataclass(frozen=True)
class Trial:
    """A model with all its options set, on the cells of a fold. It stops after `rounds`, or when `learn` does."""

    model: Model
    observed: Observed
    fold: Fold
    seed: Seed
    rounds: int | None = None
    loss: float = math.nan
    learned: Any = None
    ran_away: bool = False

    def fitted(self) -> "Trial":
        if not (last := deque(self._each_round(), maxlen=1)):
            raise FitError("`learn` yielded no scores. Yield them after each round.")
        return replace(self, learned=last[0], ran_away=self._has_run_away(last[0]))

    def stopped_early(self, loss_of: Callable[[Learned], float]) -> "Trial":
        """Return the trial at its best round. Its loss is infinite if no round had a finite one."""
        best = replace(self, rounds=0, loss=math.inf)
        last_gain = 0
        for number, learned in enumerate(self._each_round(), 1):
            if not math.isfinite(loss := loss_of(learned)):
                break
            if loss < best.loss - 1e-5 * abs(loss):
                last_gain = number
            if loss < best.loss:
                best = replace(self, rounds=number, loss=loss, learned=learned)
            if number - last_gain >= PATIENCE:
                break
        return replace(best, ran_away=best.loss < math.inf and self._has_run_away(best.learned))

    def with_l2(self, l2: float) -> "Trial":
        return replace(self, model=self.model.model_copy(update={"l2": l2}))

    def held_back(self, may_raise_l2: bool) -> "Trial":
        """Replace a fit that ran away by the first with a doubled penalty that does not, or else by an earlier round.

        The held-out loss cannot prevent this. It has no lower bound either, and a refit meets heavy weights that no
        trial trained on.
        """
        if not (self.ran_away and isinstance(self.model, FactorModel) and self.model.l2):
            return self
        for doublings in range(1, MOST_DOUBLINGS + 1) if may_raise_l2 else ():
            if not (trial := self.with_l2(self.model.l2 * 2**doublings).fitted()).ran_away:
                return trial
        trial = self
        for number, learned in enumerate(self._each_round(), 1):
            if self._has_run_away(learned):
                break
            trial = replace(self, rounds=number, learned=learned, ran_away=False)
        return trial

    def _each_round(self) -> Iterator[Learned]:
        """Unless `learn` takes a `fold`, the other cells reach it as unclicked, and θ is lowered to match."""
        observed = self.observed
        further = {"fold": self.fold} if "fold" in inspect.signature(self.model.learn).parameters else {}
        if not further and self.fold.share < 1:
            observed = self._thinned(self.fold.clicks_of(observed))
        result = self.model.learn(self.model.own_copy(observed), self.seed, **further)
        source = f"Model '{self.model.name}'"
        for scores in islice(result, self.rounds) if isinstance(result, Iterator) else [result]:
            yield scores if isinstance(scores, Learned) else Learned(as_cell_values(scores, observed.shape, source))

    def _thinned(self, observed: Observed) -> Observed:
        """A θ that was estimated from all clicks would tell of those that are held out."""
        source = self.model.needs().propensity
        if not (source and observed.theta_is_estimated):
            return observed.thinned(self.fold.share)
        theta = source.resolve(source.own_copy(replace(observed, theta=None)), Seed(self.seed.root))
        rows = observed.impressions
        rows = rows and replace(rows, theta=theta.pairs(rows.users, rows.items))
        observed = replace(observed, theta=theta, impressions=rows)
        return observed if source._measures_level else observed.thinned(self.fold.share)

    def _has_run_away(self, learned: Learned) -> bool:
        if isinstance(self.model, FactorModel):
            return self.model.has_run_away(learned.values, self.observed, self.fold)
        return learned.diverged
