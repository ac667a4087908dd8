"""Scores made by any other library."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import model_validator

from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import Listed, cell_keys
from testbed.data.observed import Observed
from testbed.models.base import Clicks, Model
from testbed.models.fitted import Fitted, Learned
from testbed.models.selection import Selection
from testbed.models.tuning import Settings, tune
from testbed.readers.files import FileByDraw
from testbed.readers.formats import LogFormat
from testbed.readers.scores import read_scores


class Scores(Model, LogFormat, kind="scores"):
    """Evaluates `user,item,score` rows from another library. They may be top-N lists.

    >>> from testbed.data import read_log
    >>> table = pd.DataFrame({"user": [0, 0, 1, 1], "item": [0, 1, 0, 1], "score": [0.9, 0.2, 0.4, 0.7]})
    >>> table.to_csv("scores.csv", index=False)
    >>> Scores(path="scores.csv").fit(read_log(np.eye(2))).scores().tolist()
    [[0.9, 0.2], [0.4, 0.7]]
    """

    uses_propensity = False
    _takes_tuning = False

    path: FileByDraw
    """The file of scores, with the data's ids. `{draw}` in it stands for each folder that `testbed export` wrote."""
    as_probabilities: bool = False
    """Whether the scores estimate γ, and so get a log loss and a split into bias and variance."""
    as_ratings: bool = False
    """Whether the scores are predicted ratings in the data's own units, and so get an MSE and an MAE."""
    top_n: bool = False
    """Whether candidates without a score rank last, tied. Otherwise they are refused."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        for file in self.path.values() if self.is_by_draw else [self.path]:
            values = read_scores(file, self.log_format()).values
            if self.as_probabilities and values is not None and ((values < 0) | (values > 1)).any():
                raise ValueError(f"{file} has scores outside 0 to 1. Clip them, or remove `as_probabilities`.")
        return self

    @property
    def is_by_draw(self) -> bool:
        return isinstance(self.path, dict)

    def for_draw(self, name: str) -> Self:
        if name not in self.path:
            raise InputError(
                f"'{self.name}' has no scores for {name}. If the scenario's clicks have changed, run `testbed export` "
                "again. Then write a file for each draw, and check `path`."
            )
        return self.model_copy(update={"path": self.path[name]})

    def fit(self, observed: Clicks, seed: int | Seed = 0) -> Fitted:
        """The file's scores as users × items, with NaN where it has none.

        >>> np.save("scores.npy", [[0.9, 0.2]])
        >>> Scores(path="scores.npy").fit(np.array([[1, 0]])).scores().tolist()
        [[0.9, 0.2]]
        """
        if self.is_by_draw:
            raise InputError("`{draw}` in a path works only in a benchmark. Name one file.")
        return super().fit(observed, seed)

    def completed(self, observed: Observed) -> Learned:
        """The cells that the file omits come last, but no rating may be omitted."""
        scores = self.listed(observed)
        read = {"read": f"{self.path}: {read_scores(self.path, self.log_format()).description}."}
        if self.as_ratings and (scale := observed.rating_scale):
            if np.mean((scores.values < scale.low) | (scores.values > scale.high)) > 0.5:
                raise InputError(
                    f"Most scores of {self.path} are outside {scale}. Give them in the ratings' own units."
                )
            ratings = replace(scores, values=scale.outcomes(scores.values), fallback=scale.outcomes(scores.fallback))
            return Learned(ratings, chosen=read, approximate=True)
        lowest = 0 if self.as_probabilities else 2 * scores.values.min(initial=0) - 1
        complete = replace(scores, fallback=np.nan_to_num(scores.fallback, nan=lowest))
        return Learned(complete, chosen=read, probabilities=self.as_probabilities)

    def learn(self, observed: Observed, seed: Seed) -> Listed:
        if not len((scores := self.listed(observed)).keys) and np.isnan(scores.fallback).all():
            raise InputError(f"{self.path} has no user and item of the data. Give scores with the data's ids.")
        return scores

    def listed(self, observed: Observed) -> Listed:
        events = read_scores(self.path, self.log_format())
        users = observed.user_ids.get_indexer(events.user_ids)[events.users]
        items = observed.item_ids.get_indexer(events.item_ids)[events.items]
        known = (users >= 0) & (items >= 0)
        keys, first = np.unique(cell_keys(users[known], items[known], observed.shape[1]), return_index=True)
        if events.is_matrix and (len(events.user_ids), len(events.item_ids)) != observed.shape:
            raise InputError(f"{self.path} must be {observed.shape[0]} × {observed.shape[1]}, like the data.")
        if events.is_matrix and not known.all():
            raise InputError(f"{self.path} has ids counted from 0, unlike the data. Give `user,item,score` rows.")
        unlisted = np.full(observed.shape[1], 0.0 if events.is_matrix else np.nan)
        return Listed(keys, np.asarray(events.values)[known][first], unlisted)


def scores_to_rank(
    model: Model, observed: Observed, seed: Seed, selection: Selection | None = None, chosen: Settings | None = None
) -> Learned:
    """As `tune`, but a file of scores leaves out no cell."""
    return model.completed(observed) if isinstance(model, Scores) else tune(model, observed, seed, selection, chosen)
