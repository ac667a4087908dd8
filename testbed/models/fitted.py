"""A fitted model: scores and recommendations by the original ids, saved without pickle."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.arrays import Array, indices, row_blocks
from testbed.data.cells import CellValues, Factored, Listed, Stored
from testbed.errors import InputError
from testbed.seeds import Seed

MODEL_FORMAT = 1
STORAGE: dict[str, type[CellValues]] = {"factored": Factored, "stored": Stored, "listed": Listed}


@dataclass(frozen=True)
class Learned:
    """What fitting found. With `logits`, σ(score) is the predicted chance of relevance."""

    values: CellValues
    logits: bool = False
    diverged: bool = False
    chosen: dict[str, Any] = field(default_factory=dict)
    trials: int = 0


@dataclass(frozen=True)
class Fitted:
    learned: Learned
    clicks: sparse.csr_array
    user_ids: pd.Index
    item_ids: pd.Index

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that tuning chose."""
        return self.learned.chosen

    def scores(self) -> Array:
        """The whole users × items matrix."""
        users, items = self.clicks.shape
        scores = np.empty((users, items))
        for rows in row_blocks(users, items):
            scores[rows] = self.learned.values.grid(indices(rows), np.arange(items))
        return scores

    def recommend(self, user: object, k: int = 10, include_clicked: bool = False) -> pd.DataFrame:
        """The user's best k items, as columns `item` and `score`. Ids are text; ties fall in a fixed random order."""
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
        """Write a NumPy .npz archive to exactly this path."""
        details = dict(vars(self.learned))
        values = details.pop("values")
        storage = next(name for name, kind in STORAGE.items() if isinstance(values, kind))
        header = {"format": MODEL_FORMAT, "storage": storage, "details": details}
        header |= {"users": list(self.user_ids), "items": list(self.item_ids)}
        arrays: dict[str, Any] = {f"values_{name}": array for name, array in vars(values).items()}
        arrays |= {"indptr": self.clicks.indptr, "indices": self.clicks.indices}
        with Path(path).open("wb") as stream:
            np.savez(stream, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load_model(path: str | Path) -> Fitted:
    """Read what `Fitted.save` wrote. No code in the file is ever run."""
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
