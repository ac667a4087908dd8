"""Tuning and early stopping on held-out cells, with the same budget for every model."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from testbed.costs import Size
from testbed.data.cells import Factored
from testbed.data.observed import Observed
from testbed.errors import FitError, suggest
from testbed.kinds import Positive, explain, mistake, refuse
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.regions import Rectangle, Region
from testbed.parallel import ordered_map
from testbed.seeds import Seed

Judge = Callable[[Factored], float]

PATIENCE = 4
MAX_CANDIDATES = 1000
SMALLEST_START = 0.1
HELD_OUT_METRIC = Metric("dcg", 10)
# A logit of 30 predicts relevance to within 1e-13: only a loss that is unbounded below drives scores there.
RUNAWAY_LOGIT = 30


def _in_tenths(share: float) -> float:
    if not math.isclose(share, round(share, 1)):
        raise ValueError(f"Cells are held out in tenths. Use {round(share, 1)}.")
    return share


@dataclass(frozen=True)
class Trial:
    loss: float
    rounds: int
    settings: dict[str, Any]
    factors: Factored | None


class TunedModel(Model):
    """A factor model that chooses its L2 weight and its number of rounds on held-out observations."""

    # Options that leave the loss itself alone, so that held-out losses can be compared across their values.
    solver_options: ClassVar[set[str]] = {"l2", "factors", "learning_rate"}

    factors: Annotated[int, Field(ge=1, le=2000)] = 16
    """The number of latent factors."""
    l2: Positive | None = None
    """The weight of Σfactors² beside the loss summed over cells; by default it is searched for."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] = 40
    """The most rounds: each is an ALS sweep, an EM iteration or five gradient steps."""
    tune: dict[str, list[Any]] | Literal[False] = {}
    """Values to try for other options, as a grid. `false` turns off tuning and early stopping."""
    trials: Annotated[int, Field(ge=1, le=100)] = 6
    """Fits spent on the search for `l2`."""
    holdout: Annotated[float, Field(ge=0.1, le=0.9), AfterValidator(_in_tenths)] = 0.2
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

    def held_out_loss(self, observed: Observed, region: Region, seed: Seed) -> Judge:
        return ranking_judge(observed, region)

    @property
    def gives_logits(self) -> bool:
        return False

    def _fitting_memory(self, size: Size) -> float:
        factors = max(candidate.factors for candidate in self._candidates())
        solver = 30 * size.clicks + 32 * factors * (size.users + size.items) + 40 * factors**2
        return super()._fitting_memory(size) + solver

    def _passes_over_cells(self) -> int:
        return 20 if self.tune is False else 20 * self.trials

    @field_validator("tune", mode="plain", json_schema_input_type=dict[str, Any] | Literal[False])
    @classmethod
    def _grid(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else False
        if not isinstance(value, dict):
            raise ValueError("Give values to try, as in {l2: [10, 30, 100]}, or false.")
        return {str(name): values if isinstance(values, list) else [values] for name, values in value.items()}

    @model_validator(mode="after")
    def _tunable(self) -> Self:
        grid = self.tune or {}
        fixed = {"label", "propensity", "estimator", "tune", "trials", "holdout", "select", "refit", "rounds"}
        tunable = [name for name in self.options() if name not in fixed]
        mistakes = []
        for name, values in grid.items():
            if name not in tunable or not values:
                cure = suggest(name, tunable) if values else "Give at least one value."
                mistakes.append(mistake(("tune", name), f"This cannot be tuned. {cure}"))
            elif getattr(self, name) != type(self).model_fields[name].default:
                mistakes.append(mistake((name,), "This is also under `tune`, which would override it. Keep one."))
        if math.prod(map(len, grid.values())) > MAX_CANDIDATES:
            mistakes.append(mistake(("tune",), f"The grid has over {MAX_CANDIDATES} points. Try fewer values."))
        refuse(mistakes)
        try:
            self._candidates()
        except ValidationError as error:
            refuse([mistake(("tune", *found["loc"]), explain(found)) for found in error.errors()])
        return self

    def _candidates(self) -> list[Self]:
        if not self.tune:
            return [self]
        own = {name: getattr(self, name) for name in self.options() if name != "tune"}
        settings = (dict(zip(self.tune, values, strict=True)) for values in product(*self.tune.values()))
        return [self.model_validate(own | setting) for setting in settings]

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        everything = Region.everything(observed.shape, seed)
        # Overflow is how a fit diverges. It is detected from the scores and reported.
        with np.errstate(over="ignore", invalid="ignore"):
            if self.tune is False:
                settings = {"l2": self.l2 or max(self.noise_level(observed, everything), SMALLEST_START)}
                winner, trials, best = self, [], Trial(math.nan, self.rounds, settings, None)
            else:
                trials = list(self._try_candidates(observed, *everything.split(self.holdout), seed))
                winner, best = min(trials, key=lambda entry: entry[1].loss)
                if best.loss == math.inf:
                    raise FitError("Every candidate diverged. Raise `l2`, or clip the propensities.")
            factors = best.factors
            if factors is None:
                rounds = winner.train(observed, everything, best.settings["l2"], seed)
                factors = next(islice(rounds, best.rounds - 1, None))
        runaway = np.count_nonzero(factors.pairs(*observed.clicked_cells) > RUNAWAY_LOGIT) > observed.clicks.nnz / 100
        return Learned(
            factors, winner.gives_logits, bool(runaway), best.settings | {"rounds": best.rounds}, len(trials)
        )

    def _try_candidates(
        self, observed: Observed, training: Region, validation: Region, seed: Seed
    ) -> Iterator[tuple[Self, Trial]]:
        varied = {name for name, values in (self.tune or {}).items() if len(values) > 1}
        for candidate in self._candidates():
            by_loss = self.select == "loss" and varied <= self.solver_options
            judge = (
                candidate.held_out_loss(observed, validation, seed) if by_loss else ranking_judge(observed, validation)
            )
            settings = {name: getattr(candidate, name) for name in self.tune or {}}
            start = candidate.l2 or max(candidate.noise_level(observed, training), SMALLEST_START)
            losses: dict[float, float] = {}
            for _ in range(1 if candidate.l2 else self.trials):
                octave = _next_octave(losses)
                l2 = start * 2**octave
                rounds = islice(candidate.train(observed, training, l2, seed), self.rounds)
                losses[octave], best_round, factors = _stop_early(rounds, judge)
                yield (
                    candidate,
                    Trial(losses[octave], best_round, settings | {"l2": l2}, None if self.refit else factors),
                )


def ranking_judge(observed: Observed, region: Region) -> Judge:
    """Minus the DCG of held-out clicks, each weighted by 1/θ if the model has propensities."""
    gains = region.clicks_of(observed)
    clicks = gains.clicks.astype(float)
    if observed.theta is not None:
        clicks.data = 1 / observed.theta.pairs(*gains.clicked_cells)
    strips = [((rows, columns), clicks[rows][:, columns]) for rows, columns in region.whole_rows()]

    def judge(model: Factored) -> float:
        def strip_gain(entry: tuple[Rectangle, Any]) -> float:
            scores = model.grid(*entry[0])
            ranking = Ranking(scores, entry[1].toarray(), np.ones(scores.shape, bool), HELD_OUT_METRIC.k)
            return float(ranking.unnormalised(HELD_OUT_METRIC).sum()) if np.isfinite(scores).all() else math.nan

        return -sum(ordered_map(strip_gain, strips))

    return judge


def _stop_early(rounds: Iterator[Factored], judge: Judge) -> tuple[float, int, Factored | None]:
    best: tuple[float, int, Factored | None] = (math.inf, 0, None)
    last_gain = 0
    for number, factors in enumerate(rounds, 1):
        loss = judge(factors)
        if not math.isfinite(loss):
            break
        if loss < best[0] - 1e-5 * abs(loss):
            last_gain = number
        if loss < best[0]:
            best = loss, number, factors
        if number - last_gain >= PATIENCE:
            break
    return best


def _next_octave(losses: dict[float, float]) -> float:
    """Double or halve the L2 weight while that helps, then close in on the best from both sides."""
    if not losses:
        return 0.0
    octaves = sorted(losses)
    place = min(range(len(octaves)), key=lambda index: losses[octaves[index]])
    best = octaves[place]
    if losses[best] == math.inf:
        return octaves[-1] + 2
    # Far above the noise level the factors vanish and the loss is flat, so the low side always comes first.
    if place == 0:
        return best - 1
    if place == len(octaves) - 1:
        return best + 1
    below, above = octaves[place - 1], octaves[place + 1]
    return (best + (below if best - below >= above - best else above)) / 2
