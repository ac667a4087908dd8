"""Worlds that are fitted to a click log, and divide it differently between exposure and relevance."""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from testbed.core.costs import Size
from testbed.core.errors import InputError
from testbed.core.kinds import Count, Probability
from testbed.core.seeds import Seed
from testbed.data.logs import read_clicks
from testbed.data.observed import Observed, item_clicks
from testbed.readers.files import File, InputFile
from testbed.readers.formats import ClickFormat
from testbed.worlds.click_model import ClickModel, fit_click_model
from testbed.worlds.recipes import BlockMaker, Recipe


class FromLog(Recipe, ClickFormat, kind="from_log"):
    """θ and γ drawn from their posterior given a log. `exposure_share` says how much of its skew is exposure."""

    log: File
    """The click log."""
    exposure_share: Probability = 0.5
    """The share of the variance of items' log popularity that comes from θ; the rest is item quality."""
    max_users: Count | None = None
    """Use a random sample of this many users. Less data makes IPS look noisier than it is."""
    draw: Annotated[int, Field(ge=0)] = 0
    """Which posterior draw. A diagnosis pools the draws that are swept."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.read()
        return self

    def read(self) -> tuple[Observed, tuple[str, ...]]:
        """The log without users and items that have no click, and notes on what was read."""
        return _read(self.log, self.click_format(), self.max_users)

    def shape(self) -> tuple[int, int]:
        return self.read()[0].shape

    def estimated_size(self) -> Size:
        users, items = self.shape()
        clicks = self.read()[0].clicks.nnz
        return Size(users, items, clicks, 3 * self.log.size + 100 * clicks + 500 * (users + items), True)

    def click_model(self, seed: Seed) -> ClickModel:
        return _fit(self.log, self.click_format(), self.max_users, self.exposure_share, self.draw, seed)

    def source(self, seed: Seed) -> BlockMaker:
        return self.click_model(seed).block


@lru_cache(maxsize=1)
def _read(file: InputFile, form: ClickFormat, max_users: int | None) -> tuple[Observed, tuple[str, ...]]:
    # The log's propensities are not used, so merging them changes nothing.
    whole = read_clicks(file, form.model_copy(update={"repeats": "merge", "impressions": False}))
    users = np.flatnonzero(np.diff(whole.clicks.indptr))
    notes = [whole.note]
    if max_users and len(users) > max_users:
        users = np.sort(Seed(0).generator("users").choice(users, max_users, replace=False))
        notes.append(f"A random sample of {max_users:,} users is used.")
    items = np.flatnonzero(item_clicks(whole.clicks[users]))
    if min(len(users), len(items)) < 2:
        raise InputError(f"{file} needs clicks by at least two users on at least two items. Check `threshold`.")
    if (len(users), len(items)) != whole.shape:
        missing = f"users: {whole.shape[0] - len(users):,}, items: {whole.shape[1] - len(items):,}"
        notes.append(f"Users and items with no click in use are left out ({missing}).")
    if whole.theta:
        notes.append("The log's own propensities are not used here; a `data` section evaluates models with them.")
    clicks = sparse.csr_array(whole.clicks[users][:, items])
    return Observed(clicks, whole.user_ids[users], whole.item_ids[items]), tuple(notes)


# Tasks come in any order, and a model is only its factors, so every world of a diagnosis is kept.
@lru_cache(maxsize=64)
def _fit(
    file: InputFile,
    form: ClickFormat,
    max_users: int | None,
    share: float,
    draw: int,
    seed: Seed,
) -> ClickModel:
    return fit_click_model(_read(file, form, max_users)[0].clicks, share, draw, seed)
