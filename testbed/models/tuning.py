"""Tuning and early stopping on held-out cells, with the same budget for anything that is a `Trainer`."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

from testbed.core.errors import FitError
from testbed.core.kinds import Options
from testbed.core.seeds import Seed
from testbed.data.observed import Observed
from testbed.models.folds import Fold
from testbed.models.sampler import explore
from testbed.models.selection import ValidationLoss
from testbed.models.space import Range, Space, grid_of, is_whole, ranges_of, with_settings

PATIENCE = 4
# In octaves. The penalties that learn factors without overfitting can span less than one.
STEP = 0.5
# Losses within this share of the lowest are tied.
TIE = 3e-4
# Where the searched option may lie when it is sampled along with ranges. The space keeps it under a name no field has.
OCTAVES = Range(low=-2.5, high=1.5)
OCTAVE = "searched octave"
MOST_DOUBLINGS = 5


class SearchedOption(NamedTuple):
    """A positive option, searched for in octaves around `start`. With one trial it stays there."""

    start: float
    trials: int


class OpenChoices(NamedTuple):
    """Whether the user left the searched option's value, and the number of rounds, for tuning to choose."""

    value: bool = False
    rounds: bool = False


class Trainer(Protocol):
    """A model with all its options set but the searched one."""

    @property
    def rounds(self) -> int | None: ...

    def searched_option(self, observed: Observed, fold: Fold) -> SearchedOption: ...

    def value_for_all_cells(self, value: float, training: Fold) -> float:
        """Return the searched option for the refit, given the `value` that was best on the `training` cells."""

    def train(self, observed: Observed, fold: Fold, value: float, seed: Seed, /) -> Iterator[Any]:
        """Yield the scores after each round of fitting to the fold's cells, with the searched option at `value`."""

    def has_run_away(self, scores: Any, observed: Observed, fold: Fold) -> bool:
        """Whether a fit to the fold's cells has diverged, though its scores may be finite."""


@dataclass(frozen=True)
class Trial:
    """A trainer at one value of its searched option, stopped at its best round."""

    trainer: Any
    value: float
    rounds: int | None
    loss: float = math.nan
    scores: Any = None
    ran_away: bool = False

    def fitted_to(self, observed: Observed, fold: Fold, seed: Seed) -> "Trial":
        """Repeat the fit on the fold's cells, and keep its scores."""
        if not (last := deque(self._each_round(observed, fold, seed), maxlen=1)):
            raise FitError("`learn` yielded no scores. Yield them after each round.")
        return replace(self, scores=last[0], ran_away=self.trainer.has_run_away(last[0], observed, fold))

    def held_back(self, observed: Observed, fold: Fold, seed: Seed, open_choices: OpenChoices) -> "Trial":
        """Replace a fit that ran away by the first with a doubled penalty that does not, or else by an earlier round.

        The held-out loss cannot be trusted to prevent this. It lacks a lower bound too, and a refit meets heavy
        weights that no trial trained on.
        """
        if not self.ran_away:
            return self
        for doublings in range(1, MOST_DOUBLINGS + 1) if open_choices.value else ():
            trial = replace(self, value=self.value * 2**doublings).fitted_to(observed, fold, seed)
            if not trial.ran_away:
                return trial
        return self._before_running_away(observed, fold, seed) if open_choices.rounds else self

    def _before_running_away(self, observed: Observed, fold: Fold, seed: Seed) -> "Trial":
        trial = self
        for number, scores in enumerate(self._each_round(observed, fold, seed), 1):
            if self.trainer.has_run_away(scores, observed, fold):
                break
            trial = replace(self, rounds=number, scores=scores, ran_away=False)
        return trial

    def _each_round(self, observed: Observed, fold: Fold, seed: Seed) -> Iterator[Any]:
        return islice(self.trainer.train(observed, fold, self.value, seed), self.rounds)


@dataclass
class Search:
    """Fits trainers to the `training` cells, counts the fits and remembers the best. One that overflows loses ∞."""

    observed: Observed
    training: Fold
    judge_of: Callable[[Any], ValidationLoss]
    seed: Seed
    keep_scores: bool = False
    trials: int = field(default=0, init=False)
    best: Trial | None = field(default=None, init=False)

    def over(self, model: Options, space: Space, trials: int, trainer_of: Callable[[Any], Trainer]) -> None:
        """Every combination of the listed values gets `trials` fits for the ranges and the searched option."""
        for point in grid_of(space):
            if ranges := ranges_of(space):
                self._in_ranges(model, point, ranges, trials, trainer_of)
            else:
                self.in_octaves(trainer_of(with_settings(model, point)))

    def in_octaves(self, trainer: Trainer) -> None:
        option = trainer.searched_option(self.observed, self.training)
        judge = self.judge_of(trainer)
        losses = dict[float, float]()
        trials = dict[float, Trial]()
        for _ in range(option.trials):
            octave = _next_octave(losses)
            trials[octave] = self._attempt(trainer, option.start * 2**octave, judge)
            losses[octave] = trials[octave].loss
            # Only the best trials' scores are worth their memory.
            trials = {kept: trial for kept, trial in trials.items() if trial.loss <= _tied_up_to(losses)}
        self._offer(trials[_best_octave(losses)])

    def _in_ranges(
        self,
        model: Options,
        point: dict[str, Any],
        ranges: dict[str, Range],
        trials: int,
        trainer_of: Callable[[Any], Trainer],
    ) -> None:
        def loss_at(sampled: dict[str, float]) -> float:
            trainer = trainer_of(with_settings(model, point | {name: sampled[name] for name in ranges}))
            start = trainer.searched_option(self.observed, self.training).start
            trial = self._attempt(trainer, start * 2 ** sampled.get(OCTAVE, 0), self.judge_of(trainer))
            self._offer(trial)
            return trial.loss

        lowest = trainer_of(with_settings(model, point | {name: span.low for name, span in ranges.items()}))
        searched = {OCTAVE: OCTAVES} if lowest.searched_option(self.observed, self.training).trials > 1 else {}
        explore(ranges | searched, {name for name in ranges if is_whole(model, name)}, trials, self.seed, loss_at)

    def _attempt(self, trainer: Trainer, value: float, judge: ValidationLoss) -> Trial:
        rounds = islice(trainer.train(self.observed, self.training, value, self.seed), trainer.rounds)
        loss, best_round, scores = _stop_early(rounds, judge)
        self.trials += 1
        ran_away = loss < math.inf and trainer.has_run_away(scores, self.observed, self.training)
        return Trial(trainer, value, best_round, loss, scores if self.keep_scores else None, ran_away)

    def _offer(self, trial: Trial) -> None:
        """A setting that ran away loses to any that did not, however low its loss."""
        if trial.loss == math.inf:
            return
        if self.best is None or (trial.ran_away, trial.loss) < (self.best.ran_away, self.best.loss):
            self.best = trial


def _stop_early(rounds: Iterator[Any], judge: ValidationLoss) -> tuple[float, int, Any]:
    best_loss = math.inf
    best_round = 0
    best_scores = None
    last_gain = 0
    for number, scores in enumerate(rounds, 1):
        loss = judge(scores)
        if not math.isfinite(loss):
            break
        if loss < best_loss - 1e-5 * abs(loss):
            last_gain = number
        if loss < best_loss:
            best_loss = loss
            best_round = number
            best_scores = scores
        if number - last_gain >= PATIENCE:
            break
    return best_loss, best_round, best_scores


def _tied_up_to(losses: dict[float, float]) -> float:
    lowest = min(losses.values())
    return lowest + TIE * abs(lowest)


def _best_octave(losses: dict[float, float]) -> float:
    """All penalties that remove the factors tie. The least of them is nearest to those that might do better."""
    return min(octave for octave, loss in losses.items() if loss <= _tied_up_to(losses))


def _next_octave(losses: dict[float, float]) -> float:
    """Go down or up in growing steps while that helps, then close in on the best from both sides."""
    if not losses:
        return 0.0
    octaves = sorted(losses)
    best = _best_octave(losses)
    if losses[best] == math.inf:
        return octaves[-1] + 2
    if best == octaves[0]:
        return best - max(STEP, -best / 2)
    if best == octaves[-1]:
        return best + max(STEP, best)
    place = octaves.index(best)
    below, above = octaves[place - 1], octaves[place + 1]
    return (best + (below if best - below >= above - best else above)) / 2
