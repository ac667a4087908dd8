"""Worlds that match a click log equally well but divide it differently between exposure and relevance."""

from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import model_validator
from scipy import sparse

from testbed.arrays import Array, indices, row_blocks, sigmoid
from testbed.data.cells import CellValues
from testbed.data.events import LogFormat
from testbed.data.files import File, InputFile
from testbed.data.logs import ClickFormat, read_log
from testbed.data.observed import Observed, item_clicks
from testbed.diagnosis.click_model import fit_click_model
from testbed.errors import InputError
from testbed.kinds import Count, Probability
from testbed.seeds import Seed
from testbed.worlds.recipes import Recipe, Source

# Relevance is scaled as high as it can go before more than this share of cells would pass 1.
SATURATED = 0.001
SAMPLE_CELLS = 2**20


class FromLog(Recipe, ClickFormat, kind="from_log"):
    """θγ is a click model fitted to a log. `exposure_share` says how much of its skew is exposure."""

    log: File
    """The click log."""
    exposure_share: Probability = 0.5
    """The share of the variance of items' log popularity that comes from θ; the rest is item quality."""
    max_users: Count | None = None
    """Use a random sample of this many users. Less data makes IPS look noisier than it is."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.clicks()
        return self

    def clicks(self) -> tuple[Observed, tuple[str, ...]]:
        """The log without users and items that have no click, and notes on what was read."""
        return _read(self.log, self.log_format(), self.threshold, self.max_users)

    def shape(self) -> tuple[int, int]:
        return self.clicks()[0].shape

    def source(self, seed: Seed) -> Source:
        logits, user_rates, item_rates = _fit(self.log, self.log_format(), self.threshold, self.max_users, seed)
        share, items = self.exposure_share, np.arange(len(item_rates))
        # If log popularity is a sum of independent exposure and quality, this is exposure given that sum.
        spread = np.sqrt(share * (1 - share)) * np.log(item_rates).std()
        by_item = item_rates**share * np.exp(spread * seed.generator("split").standard_normal(len(items)))
        by_user = user_rates[:, None] ** share

        def chances(users: Array) -> Array:
            return sigmoid(logits.grid(users, items).astype(float).clip(-30, 30))

        sample = seed.generator("sample").permutation(len(by_user))[: max(1, SAMPLE_CELLS // len(items))]
        level = np.quantile(chances(sample) / (by_user[sample] * by_item), 1 - SATURATED)

        def block(rows: slice) -> tuple[Array, Array]:
            chance = chances(indices(rows))
            theta = np.clip(level * by_user[rows] * by_item, chance, 1)
            return theta, chance / theta

        return block


@lru_cache(maxsize=1)
def _read(
    file: InputFile, form: LogFormat, threshold: float | None, max_users: int | None
) -> tuple[Observed, tuple[str, ...]]:
    whole = read_log(file, threshold, **dict(form))
    users, notes = np.flatnonzero(np.diff(whole.clicks.indptr)), [whole.note]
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


@lru_cache(maxsize=1)
def _fit(
    file: InputFile, form: LogFormat, threshold: float | None, max_users: int | None, seed: Seed
) -> tuple[CellValues, Array, Array]:
    """The click model's logits, and its click rate for each user and item."""
    observed, _ = _read(file, form, threshold, max_users)
    logits = fit_click_model(observed, seed)
    users, items = observed.shape
    user_rates, item_rates = np.zeros(users), np.zeros(items)
    for rows in row_blocks(users, items):
        chances = sigmoid(logits.grid(indices(rows), np.arange(items)).astype(float))
        user_rates[rows] = chances.mean(axis=1)
        item_rates += chances.sum(axis=0) / users
    return logits, user_rates, item_rates
