"""The ways to evaluate models on real data. Each protocol has its split, its caption and its limits in one class."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from testbed.core.arrays import row_blocks
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Listed, cell_keys
from testbed.data.impression_log import FOLD_IDS, ImpressionLog
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed, click_matrix
from testbed.data.ratings import RandomSample
from testbed.protocols import validity
from testbed.protocols.assumptions import OF_CLICKS
from testbed.protocols.causes import cause
from testbed.protocols.dataset import Dataset
from testbed.protocols.options import Data
from testbed.protocols.splits import (
    LOG_BLOCK_CELLS,
    Gain,
    HeldOutClicks,
    Judgements,
    Split,
    click_split,
    hold_out,
    random_test_split,
)


def protocol_of(dataset: Dataset) -> "Protocol":
    data, log = dataset.options, dataset.log
    if dataset.complete:
        return Complete(dataset)
    if dataset.tested is not None:
        return TestedItems(dataset)
    if dataset.relevant is not None:
        return SeparateClicks(dataset)
    if log and data.candidates == "request":
        return LastRequests(dataset)
    if log and log.has_random_rows:
        return RandomRows(dataset)
    if log and (data.needs_times or not log.lists_pairs_once):
        return HeldOutRequests(dataset)
    return ShareOfClicks(dataset)


@dataclass(frozen=True)
class Protocol(ABC):
    dataset: Dataset

    # What is ranked, as a caption says it.
    caption: ClassVar[str]
    # A test file or another request draws relevance anew.
    gain: ClassVar[Gain] = "fresh"

    @abstractmethod
    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        """`set_aside` is the share of a random test that models may be given, and that is then not scored."""

    @abstractmethod
    def note(self) -> str:
        """Describe the protocol for a report."""

    @abstractmethod
    def why_no_verdict(self) -> str:
        """Say why these data cannot show which of two models is better, if they cannot."""

    @property
    def data(self) -> Data:
        return self.dataset.options

    @property
    def log(self) -> ImpressionLog:
        assert self.dataset.log
        return self.dataset.log

    def _share_in_words(self) -> str:
        return f"{'The latest' if self.data.needs_times else 'A random'} {self.data.test_share:.0%} of the"

    def _with_ratings(self, split: Split) -> Split:
        if not (self.dataset.observed.rating_scale and (rows := self.dataset.test_rows)):
            return split
        items = self.dataset.observed.shape[1]
        return replace(split, ratings=Listed(cell_keys(rows.users, rows.items, items), rows.outcomes, np.zeros(items)))

    def _split_rows(self, seed: Seed, random_only: bool = False) -> tuple[Observed, ImpressionLog, float]:
        """Return the training data, the test rows, and the test's share of the evaluation rows of its period."""
        if self.data.needs_times:
            training, test, share = self.log.period(late=False), self.log.period(late=True), 1.0
        else:
            count = np.clip(round(self.data.test_share * FOLD_IDS), 1, FOLD_IDS - 1)
            fold_ids = seed.generator("test rows").permutation(FOLD_IDS)[:count]
            training, test, share = self.log.without(fold_ids), self.log.only(fold_ids), count / FOLD_IDS
        if not (test.clicks[test.is_random] if random_only else test.clicks).any():
            raise InputError(
                f"{self.data.train}: none of the held-out rows is a click. Raise `test_share`, or give a `test` file."
            )
        return training.observed(), test, share


class TestedItems(Protocol):
    caption = "each user's randomly exposed test items"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        observed, tested, rows = self.dataset.observed, self.dataset.tested, self.dataset.test_rows
        if set_aside and rows:
            # The sample may repeat training pairs. Without them it would lack what users choose to rate.
            order = seed.generator("set aside").permutation(len(rows.users))
            sample = RandomSample(rows.only(order), 1.0).first(set_aside)
            observed = replace(observed, random_sample=sample)
            tested = tested - tested * click_matrix(sample.ratings.users, sample.ratings.items, observed.shape)
        return self._with_ratings(random_test_split(observed, self.dataset.relevant, tested))

    def note(self) -> str:
        return "Each user's test items are ranked."

    def why_no_verdict(self) -> str:
        return "" if validity.is_random_test(self.dataset) else validity.NOT_RANDOM


class Complete(Protocol):
    caption = "all pairs of a fully observed test"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        observed, complete = self.dataset.observed, self.dataset.complete
        assert complete
        if set_aside:
            sample = complete.sample(set_aside, seed.generator("set aside"))
            observed = replace(observed, random_sample=sample)
            sampled = click_matrix(sample.ratings.users, sample.ratings.items, observed.shape)
            complete = replace(complete, left_out=complete.left_out + sampled)
        return self._with_ratings(complete.split(observed, self.dataset.relevant))

    def note(self) -> str:
        assert self.dataset.complete
        return f"The test is complete, so it needs no weights. {self.dataset.complete.note}"

    def why_no_verdict(self) -> str:
        return ""


class RandomRows(Protocol):
    caption = "each user's held-out random rows"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        observed, test, _ = self._split_rows(seed, random_only=True)
        return _by_click_rate(observed, test.impressions().only(test.is_random))

    def note(self) -> str:
        which = "rows are held out, and the random ones among them"
        if not self.data.needs_times:
            which = "random slates are held out, and"
        return (
            f"{self._share_in_words()} {which} ranked for each user. An item's gain is its click rate there, whatever "
            "its position. Pairs that also occur in training are kept."
        )

    def why_no_verdict(self) -> str:
        return next(map(cause, self.dataset.assumptions.failed(*OF_CLICKS)), "")


class LastRequests(Protocol):
    caption = "the items of each user's held-out request"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        return _by_click_rate(self.log.period(late=False).observed(), self.log.period(late=True).impressions())

    def note(self) -> str:
        which = "the last request" if self.log.sample.has_times else "one request, picked at random,"
        return (
            f"For each user with several, {which} is held out, as is the only request of a fifth of the others, and "
            "its items are ranked. The policy chose and placed them, so this shows how well a model reorders the "
            "policy's slates, and not what it would earn."
        )

    def why_no_verdict(self) -> str:
        return "" if self.log.is_random.all() else validity.OWN_SLATES


class WeightedClicks(Protocol):
    """The test has only clicks, among all items. They share the log's exposure bias, and so need weights."""

    @property
    def theta_name(self) -> str:
        if (name := self.data.propensity.name) not in ("auto", "true"):
            return name
        return "logged" if validity.weights_are_logged(self.dataset) else "popularity"

    def why_no_verdict(self) -> str:
        return validity.why_no_weights(self.dataset)

    def _theta(self, observed: Observed, seed: Seed) -> CellValues:
        return self.data.propensity.resolve(self.data.propensity.own_copy(observed), Seed(seed.root))

    def _note_on_weights(self, clicks: str, weight: str) -> str:
        return (
            f"{clicks} held out, and all items that a user did not click in training are ranked. Held-out clicks share "
            "the log's exposure bias, so each metric comes naive, IPS-weighted and self-normalised (snips), with "
            f"{self.theta_name} propensities; MAP has no weighted form, and nDCG no IPS form. IPS DCG weights a click "
            f"by {weight}. IPS recall estimates pooled recall: all users' hits over all their relevant items."
        )


class SeparateClicks(WeightedClicks):
    """The clicks of a test file, or of the latest rows."""

    caption = "all items, judged by separate test clicks"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        dataset, observed = self.dataset, self.dataset.observed
        assert dataset.weighted_users is not None
        theta = self._theta(replace(observed, theta=dataset.test_theta or observed.theta), seed)
        return click_split(observed, HeldOutClicks(dataset.relevant, theta, 1.0, dataset.weighted_users))

    def note(self) -> str:
        clicks = "The test file's clicks are" if self.data.test else f"{self._share_in_words()} rows are"
        weight = "1/θ, and so estimates DCG with the fresh gain γ"
        if self.dataset.weighted_users is not None and not self.dataset.weighted_users.all():
            weight += ", for the users in the training file"
        return self._note_on_weights(clicks, weight)


class ShareOfClicks(WeightedClicks):
    """A random share of the log's own clicks, which have the same draw of relevance as those in training."""

    caption = "all items, judged by held-out clicks"
    gain = "realised"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        if not self.dataset.log:
            observed = self.dataset.observed
            return hold_out(observed, self._theta(observed, seed), self.data.test_share, seed)
        observed, test, share = self._split_rows(seed)
        clicks = test.impressions().only(test.clicks).pattern(observed.shape[1])
        # A log of clicks alone lists a user without a training click only thanks to a held-out one.
        counted = self.log.requests > 0 if self.dataset.has_unclicked_rows else np.diff(observed.clicks.indptr) > 0
        return click_split(observed, HeldOutClicks(clicks, self._theta(self.log.observed(), seed), share, counted))

    def note(self) -> str:
        share = self.data.test_share
        weight = (
            f"(1 − {1 - share:.4g}θ)/({share:g}θ), and so estimates DCG with the realised gain (whether an item is "
            "relevant, given that it has no training click)"
        )
        if not self.dataset.has_unclicked_rows:
            weight += ", for users with a training click"
        return self._note_on_weights(f"{self._share_in_words()} clicks are", weight)


class HeldOutRequests(WeightedClicks):
    """Each request draws relevance anew, so an item that was clicked in training is a candidate like any other."""

    caption = "all items, judged by held-out requests"

    def split(self, seed: Seed, set_aside: float = 0.0) -> Split:
        observed, test, share = self._split_rows(seed)
        rows = test.impressions()
        items = observed.shape[1]
        clicks = rows.only(rows.clicks).pattern(items)
        rows = replace(rows, counts=rows.counts / share)
        if (per_request := rows.effective_theta(items)) and self.data.propensity.kind in ("auto", "true"):
            # A click on any other cell would be weighted per request too.
            theta: CellValues = replace(per_request, fallback=per_request.fallback / np.median(rows.shares))
        else:
            theta = self._theta(self.log.observed(), seed)

        def judgements(users: slice) -> Judgements:
            gains = clicks[users].toarray()
            return Judgements(np.arange(items), gains, np.ones(gains.shape, bool))

        held_out = HeldOutClicks(clicks, theta, 1.0, test.requests > 0, ranks_training_clicks=True)
        return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), judgements, held_out)

    def note(self) -> str:
        return (
            f"{self._share_in_words()} requests are held out, and all items are ranked. Each metric comes naive, "
            f"IPS-weighted and self-normalised (snips), with {self.theta_name} propensities. IPS weights a click by "
            "1/θ over the user's requests."
        )


def _by_click_rate(observed: Observed, rows: Impressions) -> Split:
    items = observed.shape[1]
    rates = rows.pattern(items)
    rates.data = rows.by_cell(rows.counts * rows.clicks, items).values / rows.by_cell(rows.counts, items).values
    return random_test_split(observed, rates, rows.pattern(items))
