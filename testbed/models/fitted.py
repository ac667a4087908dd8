"""A fitted model: scores and recommendations by the original ids, saved without pickle."""

import json
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from testbed.core.arrays import Array, indices, row_blocks, sigmoid
from testbed.core.errors import FitError, InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored, Listed, Stored

MODEL_FORMAT = 1
CERTAINTY = 1e-7
STORAGE: dict[str, type[CellValues]] = {"factored": Factored, "stored": Stored, "listed": Listed}


@dataclass(frozen=True)
class Learned:
    """What fitting found. With `logits`, σ(score) is the chance of relevance; with `probabilities`, the score.

    `approximate` scores estimate it too, but may stray beyond 0 and 1. That mark is not saved.
    """

    values: CellValues
    logits: bool = False
    diverged: bool = False
    chosen: dict[str, Any] = field(default_factory=dict)
    trials: int = 0
    probabilities: bool = False
    converged: bool = True
    approximate: bool = False

    @property
    def gives_probabilities(self) -> bool:
        return self.logits or self.probabilities

    def require_convergence(self, name: str) -> None:
        if self.diverged:
            raise FitError(
                f"'{name}' diverged: negative weights let its scores run away. Leave `l2`, `learning_rate` and `tune` "
                "unset, so that tuning can hold them back, or clip the propensities, as `clipped_relmf` does."
            )
        if not self.converged:
            raise FitError(f"'{name}' did not converge: its two chains disagree. Raise `steps`.")

    def to_probabilities(self, scores: Array) -> Array:
        return sigmoid(scores.astype(float)) if self.logits else np.clip(scores, 0, 1)

    def as_logits(self, scores: Array) -> Array:
        """A certain prediction would have an infinite log loss, so it is moved just inside."""
        return logit(np.clip(scores, CERTAINTY, 1 - CERTAINTY)) if self.probabilities else scores


@dataclass(frozen=True)
class Fitted:
    """What `Model.fit` returns. `user_ids` and `item_ids` name the rows and columns of its users × items scores.

    >>> from testbed.data import read_log
    >>> fitted = Popularity().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]])))
    >>> list(fitted.user_ids), list(fitted.item_ids)
    (['0', '1'], ['0', '1', '2'])
    """

    learned: Learned
    clicks: sparse.csr_array
    user_ids: pd.Index
    item_ids: pd.Index

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that tuning chose.

        >>> from testbed.data import read_log
        >>> WMF(l2=3, rounds=2, tune=False).fit(read_log(np.eye(3))).chosen
        {'l2': 3.0, 'rounds': 2}
        """
        return self.learned.chosen

    def scores(self) -> Array:
        """The whole users × items matrix.

        >>> from testbed.data import read_log
        >>> fitted = Popularity().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]])))
        >>> fitted.scores().tolist()
        [[2.0, 1.0, 0.0], [2.0, 1.0, 0.0]]
        """
        users, items = self.clicks.shape
        scores = np.empty((users, items))
        for rows in row_blocks(users, items):
            scores[rows] = self.learned.values.grid(indices(rows), np.arange(items))
        return scores

    def recommend(self, user: object, k: int = 10, include_clicked: bool = False) -> pd.DataFrame:
        """The user's best k items, as columns `item` and `score`. Ids are text; ties fall in a fixed random order.

        >>> from testbed.data import read_log
        >>> fitted = Popularity().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]])))
        >>> top = fitted.recommend(user=0, k=2)
        >>> list(top.item), list(top.score)
        (['1', '2'], [1.0, 0.0])
        """
        if str(user) not in self.user_ids:
            raise InputError(f"The model was not fitted on user '{user}'. Known users are in `user_ids`.")
        if k < 1:
            raise InputError(f"k is {k}. Ask for at least one item.")
        row = self.user_ids.get_loc(str(user))
        items = Seed(0).generator("ties", row).permutation(len(self.item_ids))
        if not include_clicked:
            items = items[~np.isin(items, self.clicks[[row]].indices)]
        scores = self.learned.values.grid(np.array([row]), items)[0]
        best = np.argsort(-scores, kind="stable")[: min(k, np.isfinite(scores).sum())]
        return pd.DataFrame({"item": self.item_ids[items[best]], "score": scores[best]})

    def save(self, path: str | Path) -> None:
        """Write a NumPy .npz archive to exactly this path.

        >>> from testbed.data import read_log
        >>> fitted = Popularity().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]])))
        >>> fitted.save("model.npz")
        >>> load_model("model.npz").scores().shape
        (2, 3)
        """
        details = dict(vars(self.learned))
        values = details.pop("values")
        del details["approximate"]
        if not isinstance(values, tuple(STORAGE.values())):
            values = Stored(self.scores())
        storage = next(name for name, kind in STORAGE.items() if isinstance(values, kind))
        header = {"format": MODEL_FORMAT, "storage": storage, "details": details}
        header |= {"users": list(self.user_ids), "items": list(self.item_ids)}
        arrays: dict[str, Any] = {f"values_{name}": array for name, array in arrays_of(values).items()}
        arrays |= {"indptr": self.clicks.indptr, "indices": self.clicks.indices}
        with Path(path).open("wb") as stream:
            np.savez(stream, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def arrays_of(values: Any) -> dict[str, Any]:
    return {part.name: getattr(values, part.name) for part in fields(values)}


def load_model(path: str | Path) -> Fitted:
    """Read what `Fitted.save` wrote. No code in the file is ever run.

    >>> from testbed.data import read_log
    >>> fitted = Popularity().fit(read_log(np.array([[1, 0, 0], [1, 1, 0]])))
    >>> fitted.save("model.npz")
    >>> list(load_model("model.npz").recommend(user=1).item)
    ['2']
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays["header"].tobytes())
        newer = header["format"] > MODEL_FORMAT
        if not newer:
            stored = {name.removeprefix("values_"): array for name, array in arrays.items() if "values_" in name}
            learned = Learned(STORAGE[header["storage"]](**stored), **header["details"])
            users, items = (pd.Index(header[name], dtype=object) for name in ("users", "items"))
            layout = np.ones(len(arrays["indices"]), np.float32), arrays["indices"], arrays["indptr"]
            return Fitted(learned, sparse.csr_array(layout, (len(users), len(items))), users, items)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a saved model ({error}). Give a file that `save` wrote.") from None
    raise InputError(f"{path} was saved by a newer mnar-testbed. Upgrade to open it.")
