"""Tuning and early stopping on held-out cells, with the same budget for anything that is a `Trainer`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Annotated, Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, ValidationError

from testbed.data.cells import CellValues
from testbed.data.observed import Observed
from testbed.errors import suggest
from testbed.kinds import Options, explain, mistake, refuse
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models.regions import Rectangle, Region
from testbed.parallel import ordered_map
from testbed.seeds import Seed

PATIENCE = 4
MAX_CANDIDATES = 1000
HELD_OUT_METRIC = Metric("dcg", 10)

# The held-out loss of what a trainer yields.
Judge = Callable[[Any], float]


class SearchedOption(NamedTuple):
    """A positive option, searched for in octaves around `start`. With one trial it stays there."""

    start: float
    trials: int


class Trainer(Protocol):
    """A model with all its options set but the searched one."""

    @property
    def rounds(self) -> int: ...

    def searched_option(self, observed: Observed, region: Region) -> SearchedOption: ...

    def train(self, observed: Observed, region: Region, value: float, seed: Seed, /) -> Iterator[CellValues]:
        """The scores after each round of fitting to the region's cells, with the searched option at `value`."""

    def held_out_loss(self, observed: Observed, region: Region, seed: Seed) -> Judge: ...


AnyTrainer = TypeVar("AnyTrainer", bound=Trainer)
AnyOptions = TypeVar("AnyOptions", bound=Options)


@dataclass(frozen=True)
class Trial(Generic[AnyTrainer]):
    """A trainer at one value of its searched option, stopped at its best round."""

    trainer: AnyTrainer
    value: float
    rounds: int
    loss: float = math.nan
    scores: CellValues | None = None


def _as_grid(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else False
    if not isinstance(value, dict):
        raise ValueError("Give values to try, as in {l2: [10, 30, 100]}, or false.")
    return {str(name): values if isinstance(values, list) else [values] for name, values in value.items()}


def _in_tenths(share: float) -> float:
    if not math.isclose(share, round(share, 1)):
        raise ValueError(f"Cells are held out in tenths. Use {round(share, 1)}.")
    return share


Grid = Annotated[dict[str, Any] | Literal[False], PlainValidator(_as_grid, dict[str, Any] | bool)]
HeldOutShare = Annotated[float, Field(ge=0.1, le=0.9), AfterValidator(_in_tenths)]


def check_grid(model: Options, grid: dict[str, list[Any]], tunable: list[str]) -> None:
    """For the validator of a model whose `tune` is this grid."""
    mistakes = []
    for name, values in grid.items():
        if name not in tunable or not values:
            cure = suggest(name, tunable) if values else "Give at least one value."
            mistakes.append(mistake(("tune", name), f"This cannot be tuned. {cure}"))
        elif getattr(model, name) != type(model).model_fields[name].default:
            mistakes.append(mistake((name,), "This is also under `tune`, which would override it. Keep one."))
    if math.prod(map(len, grid.values())) > MAX_CANDIDATES:
        mistakes.append(mistake(("tune",), f"The grid has over {MAX_CANDIDATES} points. Try fewer values."))
    refuse(mistakes)
    try:
        candidates(model, grid)
    except ValidationError as error:
        refuse([mistake(("tune", *found["loc"]), explain(found)) for found in error.errors()])


def candidates(model: AnyOptions, grid: Grid) -> list[AnyOptions]:
    """The model at each point of the grid."""
    if not grid:
        return [model]
    own = {name: getattr(model, name) for name in model.options() if name != "tune"}
    return [model.model_validate(own | dict(zip(grid, values, strict=True))) for values in product(*grid.values())]


def search(
    trainers: list[AnyTrainer], observed: Observed, seed: Seed, holdout: float, by_loss: bool, keep_scores: bool
) -> list[Trial[AnyTrainer]]:
    """Every trial, judged on held-out cells by the trainer's own loss or by ranking. One that diverged loses ∞."""
    training, validation = Region.everything(observed.shape, seed).split(holdout)
    trials = []
    for trainer in trainers:
        judge = trainer.held_out_loss(observed, validation, seed) if by_loss else ranking_judge(observed, validation)
        option = trainer.searched_option(observed, training)
        losses: dict[float, float] = {}
        for _ in range(option.trials):
            octave = _next_octave(losses)
            value = option.start * 2**octave
            rounds = islice(trainer.train(observed, training, value, seed), trainer.rounds)
            losses[octave], best_round, scores = _stop_early(rounds, judge)
            trials.append(Trial(trainer, value, best_round, losses[octave], scores if keep_scores else None))
    return trials


def refit(trial: Trial[Any], observed: Observed, seed: Seed) -> CellValues:
    """The trial's fit again, on all cells."""
    rounds = trial.trainer.train(observed, Region.everything(observed.shape, seed), trial.value, seed)
    return next(islice(rounds, trial.rounds - 1, None))


def ranking_judge(observed: Observed, region: Region) -> Judge:
    """Minus the DCG of held-out clicks, each weighted by 1/θ if the model has propensities."""
    gains = region.clicks_of(observed)
    clicks = gains.clicks.astype(float)
    if observed.theta is not None:
        clicks.data = 1 / observed.theta.pairs(*gains.clicked_cells)
    strips = [((rows, columns), clicks[rows][:, columns]) for rows, columns in region.whole_rows()]

    def judge(model: CellValues) -> float:
        def strip_gain(entry: tuple[Rectangle, Any]) -> float:
            strip, strip_clicks = entry
            scores = model.grid(*strip)
            ranking = Ranking(scores, strip_clicks.toarray(), np.ones(scores.shape, bool), HELD_OUT_METRIC.k)
            return float(ranking.unnormalised(HELD_OUT_METRIC).sum()) if np.isfinite(scores).all() else math.nan

        return -sum(ordered_map(strip_gain, strips))

    return judge


def _stop_early(rounds: Iterator[CellValues], judge: Judge) -> tuple[float, int, CellValues | None]:
    best_loss, best_round, best_scores, last_gain = math.inf, 0, None, 0
    for number, scores in enumerate(rounds, 1):
        loss = judge(scores)
        if not math.isfinite(loss):
            break
        if loss < best_loss - 1e-5 * abs(loss):
            last_gain = number
        if loss < best_loss:
            best_loss, best_round, best_scores = loss, number, scores
        if number - last_gain >= PATIENCE:
            break
    return best_loss, best_round, best_scores


def _next_octave(losses: dict[float, float]) -> float:
    """Double or halve the searched option while that helps, then close in on the best from both sides."""
    if not losses:
        return 0.0
    octaves = sorted(losses)
    place = min(range(len(octaves)), key=lambda index: losses[octaves[index]])
    best = octaves[place]
    if losses[best] == math.inf:
        return octaves[-1] + 2
    # Far above its best a penalty flattens the scores and the loss, so the low side always comes first.
    if place == 0:
        return best - 1
    if place == len(octaves) - 1:
        return best + 1
    below, above = octaves[place - 1], octaves[place + 1]
    return (best + (below if best - below >= above - best else above)) / 2
