"""What every model is: observations in, a score for each cell out."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from scipy import sparse

from testbed.core.costs import Cost, Size
from testbed.core.errors import FitError, InputError
from testbed.core.kinds import as_written
from testbed.core.seeds import Seed, as_seed
from testbed.data.cells import CellValues, Factored, Mapped, Stored, as_cell_values
from testbed.data.logs import read_log
from testbed.data.observed import Observed
from testbed.estimators.needs import Method
from testbed.estimators.undeclared import until_needs_are_met
from testbed.models import tuning
from testbed.models.fitted import Fitted, Learned, arrays_of
from testbed.models.folds import GROUPS, Fold
from testbed.models.inputs import model_inputs
from testbed.models.selection import HeldOutShare, Selection, ValidationLoss, ranking_loss
from testbed.models.space import (
    NOT_TUNABLE,
    Space,
    Tune,
    as_space,
    check_space,
    corners,
    extremes,
    grid_of,
    ranges_of,
    with_settings,
)

Clicks: TypeAlias = Observed | pd.DataFrame | sparse.sparray | sparse.spmatrix | np.ndarray

TUNING_OPTIONS = ("tune", "trials", "holdout", "select")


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
    _tuned_by_default: ClassVar[Space] = {}
    _not_tunable: ClassVar[frozenset[str]] = frozenset()
    _takes_tuning: ClassVar[bool] = True
    # A factor model tunes inside `learn`, so that a subclass which wraps `learn` wraps the whole search.
    _tunes_within_learn: ClassVar[bool] = False
    # False for scores that were made elsewhere.
    _is_fitted: ClassVar[bool] = True
    _later_options = (*Method._later_options, *TUNING_OPTIONS)
    _selection: Selection | None = None
    _last_round_wanted: int | None = None

    tune: Tune = {}
    """For any options, a list of values or a range `{low, high, log}`. `false` turns off tuning and early stopping."""
    trials: Annotated[int, Field(ge=1, le=100)] = 6
    """Fits spent on the ranges and on the search for `l2`, at each combination of listed values."""
    holdout: HeldOutShare = 0.2
    """The share of cells held out for tuning, in tenths."""
    select: Literal["loss", "ranking"] = "ranking"
    """Choose by held-out DCG@10 under its own propensities. Only factor models have a `loss` to choose by."""

    @classmethod
    def options(cls) -> dict[str, Any]:
        hidden = () if cls._takes_tuning or not cls.__module__.startswith("testbed.") else TUNING_OPTIONS
        return {name: field for name, field in super().options().items() if name not in hidden}

    def _tuning_option(self, name: str) -> Any:
        return Model.model_fields[name].default if self._repurposes(name) else getattr(self, name)

    @classmethod
    def _repurposes(cls, name: str) -> bool:
        """Whether a plug-in means something else by this option of tuning. A factor model only sets its default."""
        return cls._redefines(name) and not cls._tunes_within_learn

    @model_validator(mode="before")
    @classmethod
    def _required_options_may_be_tuned(cls, value: Any) -> Any:
        if not isinstance(value, Mapping) or cls._repurposes("tune") or not isinstance(value.get("tune"), dict):
            return value
        required = [name for name, field in cls.options().items() if field.is_required() and name in value["tune"]]
        space = as_space({name: value["tune"][name] for name in required})
        return {name: extremes(values)[0] for name, values in space.items() if values} | dict(value)

    @model_validator(mode="after")
    def _tunable(self) -> Self:
        fixed = {name for name in NOT_TUNABLE if name == "tune" or not self._repurposes(name)} | self._not_tunable
        if space := self._tuning_option("tune"):
            check_space(self, space, [name for name in self.options() if name not in fixed])
        if self._tuning_option("select") == "loss" and not hasattr(self, "held_out_loss"):
            raise ValueError("Only factor models have a loss to be chosen by. Use `select: ranking`.")
        return self

    def _left_open(self) -> set[str]:
        if self._tuning_option("tune") != {} or not self.is_built_in:
            return set()
        return self._tuned_by_default.keys() - self.model_fields_set

    def _space(self) -> Space:
        """The search covers `tune`, or else what matters for this model and was not given."""
        defaults = {name: values for name, values in self._tuned_by_default.items() if name in self._left_open()}
        return self._tuning_option("tune") or defaults

    def _corners(self) -> list[Self]:
        return corners(self, self._space())

    def _is_tuned(self) -> bool:
        in_rounds = self._tunes_within_learn or inspect.isgeneratorfunction(self.learn)
        return self._tuning_option("tune") is not False and bool(self._space() or in_rounds)

    def _selected_by(self, selection: Selection) -> Self:
        """A copy whose settings are chosen this way, in place of its own."""
        model = self.model_copy()
        model._selection = selection
        return model

    def _settled(self, chosen: dict[str, Any]) -> Self:
        """A copy that fits at once with the settings that an earlier fit chose."""
        if not self._is_tuned() or self._repurposes("tune"):
            return self
        model = with_settings(self, {name: chosen[name] for name in self._space()}).model_copy(update={"tune": False})
        model._last_round_wanted = chosen.get("best_round")
        return model

    @property
    def scores_approximate_relevance(self) -> bool:
        """Whether raw scores are on the scale of γ, though not held between 0 and 1."""
        return False

    @abstractmethod
    def learn(
        self, observed: Observed, seed: Seed
    ) -> Learned | CellValues | ArrayLike | Callable[..., Any] | Iterator[Any]:
        """Scores: a users × items matrix, one per item, or `Factored`. `observed.theta` follows `propensity`.

        `observed.clicks` is users × items, and `seed.generator()` gives random numbers. Call it through `fit`.
        For a large catalogue, return a function from an array of users to their users × items scores.
        A model that trains in rounds may yield its scores after each, and is then stopped early.

        >>> from testbed.data import read_log
        >>> class Shuffled(Model):
        ...     def learn(self, observed, seed):
        ...         return seed.generator().random(observed.shape)
        >>> Shuffled().fit(read_log(np.eye(2)), seed=1).scores().shape
        (2, 2)
        """

    def fit(self, observed: Clicks, seed: int | Seed = 0) -> Fitted:
        """Learn from users × items clicks. The same seed gives the same fit.

        A DataFrame or a matrix is read as by `read_log`, which also takes options. A fit that diverges, or does not
        converge, raises `FitError`.

        >>> from testbed.data import read_log
        >>> observed = read_log(np.array([[1, 0, 0], [1, 1, 0]]))
        >>> Popularity().fit(observed, seed=1).scores().shape
        (2, 3)
        """
        if not isinstance(observed, Observed):
            try:
                observed = read_log(observed)
            except InputError as error:
                raise InputError(f"{error} Give such keys to `read_log`.") from None
        learned = self._checked(observed, as_seed(seed))
        learned.require_convergence(self.name)
        return Fitted(learned, observed.clicks, observed.user_ids, observed.item_ids)

    def _checked(self, observed: Observed, seed: Seed) -> Learned:
        """Learn, and refuse scores that nothing could use."""
        learned = until_needs_are_met(self, partial(self._learned, observed, seed))
        # Listed scores leave the cells that they do not cover as NaN, and blocks are checked as they are scored.
        arrays = arrays_of(learned.values).values() if isinstance(learned.values, Factored | Stored) else []
        if not all(np.isfinite(array).all() for array in arrays):
            raise FitError("The fit diverged: some scores are not finite.")
        if self.probabilities and not learned.logits:
            # Scores that come in blocks are too many to check, so a spread of users stands for them.
            users = np.unique(np.linspace(0, observed.shape[0] - 1, 64).astype(int))
            scores = learned.values.grid(users, np.arange(observed.shape[1]))
            if ((scores < 0) | (scores > 1)).any():
                raise FitError(f"'{self.name}' declares `probabilities`, but has scores outside 0 to 1. Clip them.")
            learned = replace(learned, probabilities=True)
        return learned

    def _learned(self, observed: Observed, seed: Seed) -> Learned:
        needs = self.needs()
        learned = self._tuned(model_inputs(needs, observed, seed, self.name), seed)
        if source := needs.imputation_source("cross_fit"):
            return replace(learned, chosen=learned.chosen | {"imputed_from": source})
        return learned

    def _tuned(self, observed: Observed, seed: Seed) -> Learned:
        if self._tunes_within_learn:
            everything = Fold.everything(observed.shape, seed)
            return tuning.Trial(_ThroughLearn(self), 1.0, None).fitted_to(observed, everything, seed).scores
        best, trials = self._best_trial(_ThroughLearn, observed, seed)
        learned: Learned = best.scores
        if not trials:
            return learned
        chosen = self._chosen_for(best.trainer.model)
        if inspect.isgeneratorfunction(self.learn):
            chosen["best_round"] = best.rounds
        return replace(learned, chosen=learned.chosen | chosen, trials=learned.trials + trials)

    def _best_trial(
        self, trainer_of: Callable[[Any], tuning.Trainer], observed: Observed, seed: Seed, refit: bool = True
    ) -> tuple[tuning.Trial, int]:
        """Tune any model. Return the best trial with its scores, and the number of fits spent on finding it."""
        everything = Fold.everything(observed.shape, seed)
        if not self._is_tuned():
            trainer = trainer_of(self)
            trial = tuning.Trial(trainer, trainer.searched_option(observed, everything).start, trainer.rounds)
            trial = trial.fitted_to(observed, everything, seed)
            return trial.held_back(observed, everything, seed, self._open_choices()), 0
        # A search must start cold, since the last fit saw the cells that it holds out.
        observed = replace(observed, previous=None)
        training, validation = everything.split(self._tuning_option("holdout"))

        def judge_of(trainer: tuning.Trainer) -> ValidationLoss:
            judge = self._selection.judge if self._selection else self._judge(trainer, observed, validation, seed)

            def loss(scores: Learned | CellValues) -> float:
                if not isinstance(scores, Learned):
                    scores = Learned(scores, getattr(trainer, "gives_logits", False))
                takes_probabilities = self._selection and self._selection.takes_probabilities
                return judge(Mapped(scores.values, scores.to_probabilities) if takes_probabilities else scores.values)

            return loss

        training = self._selection.training if self._selection else training
        search = tuning.Search(observed, training, judge_of, seed, keep_scores=not refit)
        search.over(self, self._space(), self._tuning_option("trials"), trainer_of)
        if (best := search.best) is None:
            raise FitError(self._why_no_trial_was_finite())
        if refit:
            best = replace(best, value=best.trainer.value_for_all_cells(best.value, training))
            best = best.fitted_to(observed, everything, seed)
        return best.held_back(observed, everything if refit else training, seed, self._open_choices()), search.trials

    def _open_choices(self) -> tuning.OpenChoices:
        return tuning.OpenChoices()

    def _judge(self, trainer: Any, observed: Observed, validation: Fold, seed: Seed) -> ValidationLoss:
        return ranking_loss(observed, validation)

    def _why_no_trial_was_finite(self) -> str:
        return f"No setting of '{self.name}' gave finite scores. Check `learn` and the values in `tune`."

    def _chosen_for(self, candidate: "Model") -> dict[str, Any]:
        return {name: as_written(getattr(candidate, name)) for name in self._space()}

    def _for_draw(self, draw_name: Callable[[], str]) -> Self:
        """Return the model as it takes part in one replication."""
        return self

    def _ranking(self, observed: Observed, seed: Seed) -> Learned:
        """Return the scores that a study ranks by. Unlike those of `fit`, they leave out no cell.

        A fit that diverged or did not converge is returned too, so the study must look.
        """
        return replace(self._checked(observed, seed), approximate=self.scores_approximate_relevance)

    def estimates_relevance(self, gain: str) -> bool:
        """Return False if under this gain its scores aim at something other than γ."""
        return True

    def fitting_cost(self, size: Size) -> Cost:
        """Estimate what one fit, with its tuning and its evaluation, will need."""
        if not self._is_tuned():
            return self._cost_of_one_fit(size)
        space = self._space()
        fits = 1 + len(grid_of(space)) * (self._tuning_option("trials") if ranges_of(space) else 1)
        costs = [corner._cost_of_one_fit(size) for corner in self._corners()]
        # The clicks are held again, as training and validation.
        return Cost(max(cost.memory for cost in costs) + 24 * size.clicks, fits * max(cost.work for cost in costs))

    def _cost_of_one_fit(self, size: Size) -> Cost:
        return Cost(max(self._fitting_memory(size), size.reading), size.cells * self._passes_over_cells())

    def _fitting_memory(self, size: Size) -> float:
        needs = self.needs()
        memory = size.resident + 200 * size.block + 20 * size.clicks + 200 * size.users
        if needs.propensity:
            memory += needs.propensity.memory_needed(size, self._theta_copies)
        if self.needs().impressions:
            memory += 150 * size.impressions
        if needs.relevance:
            memory += 12 * size.cells
        # A plug-in is taken to return the whole matrix.
        return memory if self.is_built_in else memory + 8 * size.cells

    def _passes_over_cells(self) -> int:
        return 1


@dataclass(frozen=True)
class _ThroughLearn:
    """Any model as a `tuning.Trainer`. `learn` cannot skip cells, so held-out ones reach it as unclicked."""

    model: Model

    @property
    def rounds(self) -> int | None:
        return self.model._last_round_wanted

    def value_for_all_cells(self, value: float, training: Fold) -> float:
        return value

    def searched_option(self, observed: Observed, fold: Fold) -> tuning.SearchedOption:
        return tuning.SearchedOption(1.0, trials=1)

    def has_run_away(self, scores: Learned, observed: Observed, fold: Fold) -> bool:
        return scores.diverged

    def train(self, observed: Observed, fold: Fold, value: float, seed: Seed) -> Iterator[Learned]:
        if (share := len(fold.diagonals) / GROUPS) < 1:
            observed = fold.clicks_of(observed).thinned(share)
        result = self.model.learn(self.model.own_copy(observed), seed)
        source = f"Model '{self.model.name}'"
        for scores in result if isinstance(result, Iterator) else [result]:
            yield scores if isinstance(scores, Learned) else Learned(as_cell_values(scores, observed.shape, source))
