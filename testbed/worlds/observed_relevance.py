"""Real relevance: a fully observed matrix as γ."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.logs import require_values, to_pairs
from testbed.readers.events import read_events
from testbed.readers.files import File, InputFile
from testbed.readers.formats import ClickFormat
from testbed.readers.grids import MOST_OBSERVED_CELLS
from testbed.readers.matrices import read_probabilities
from testbed.worlds.relevance import Relevance


class ObservedRelevance(Relevance, ClickFormat, kind="file"):
    """Any fully observed matrix as γ, which sets the world's size. Its first column is the first in exposure's rank."""

    path: File
    """Users × items probabilities in CSV or .npy. With `layout`, `columns` or `threshold`, or as JSON, it is read as
    a log, whose clicks are 1."""
    gaps: Literal["irrelevant"] | None = None
    """Confirms that the pairs which are missing from a log with feedback count as 0."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self._matrix()
        return self

    def _matrix(self) -> Array:
        if self.click_format() == ClickFormat() and self.path.suffix != ".json":
            return read_probabilities(self.path)
        return _from_log(self.path, self.click_format(), bool(self.gaps))

    def shape(self) -> tuple[int, int]:
        users, items = self._matrix().shape
        return users, items

    def prepare(self, users: int, items: int, seed: Seed) -> Callable[[slice], Array]:
        matrix = self._matrix()
        return lambda rows: matrix[rows].astype(float)


@lru_cache(maxsize=1)
def _from_log(file: InputFile, form: ClickFormat, may_have_gaps: bool) -> Array:
    """Users and items come in the order of their ids."""
    # The log's propensities are not used, so merging them changes nothing.
    form = form.model_copy(update={"repeats": "merge", "impressions": False})
    events = read_events(file, form, clicks=form.clicks or ())
    require_values([events], form)
    pairs = to_pairs(events, form, events.user_ids, events.item_ids)
    users, items = len(events.user_ids), len(events.item_ids)
    if users * items > MOST_OBSERVED_CELLS:
        raise InputError(
            f"{file} spans {users:,} users × {items:,} items, and a fully observed matrix may have at most "
            f"{MOST_OBSERVED_CELLS:,} pairs. If every pair was indeed judged, keep a sample of its users. If not, "
            "it is a log: give it to `testbed diagnose`."
        )
    matrix = np.zeros((users, items), bool)
    if not (pairs.clicked.all() or may_have_gaps) and len(pairs.keys) < matrix.size:
        matrix.flat[pairs.keys] = True
        user, item = divmod(matrix.argmin(), items)
        raise InputError(
            f"{file} has gaps: {matrix.size - len(pairs.keys):,} of its {matrix.size:,} pairs are missing, such as "
            f"user '{events.user_ids[user]}', item '{events.item_ids[item]}'. Fill them in. If they are few, set "
            "`gaps: irrelevant`; if not, fit a world to the file with `kind: semi_synthetic`."
        )
    matrix.flat[pairs.keys[pairs.clicked]] = True
    return matrix
