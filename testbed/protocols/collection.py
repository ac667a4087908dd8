"""How a log was collected, and so what models are judged on. Every estimate on real data reads this."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Self

from testbed.data.impression_log import ImpressionLog
from testbed.protocols.options import Data
from testbed.protocols.splits import Gain


class JudgedOn(Enum):
    # Each user's items in a test file, which were exposed at random.
    TESTED_ITEMS = auto()
    # Every pair of a test file's users and items.
    COMPLETE_TEST = auto()
    # The clicks of a test file, or of the latest rows, among all items.
    OTHER_CLICKS = auto()
    # A random share of the log's own clicks, among all items.
    HELD_OUT_CLICKS = auto()
    # A share of the log's random rows.
    RANDOM_ROWS = auto()
    # The clicks of a share of the log's requests, among all items.
    HELD_OUT_REQUESTS = auto()
    # The items of each user's last request, which the policy chose.
    LAST_REQUESTS = auto()


@dataclass(frozen=True)
class Collection:
    """What a log's rows are, as its `data` section declares and its columns show.

    With `has_requests` each row is an impression in some request, and a propensity is that request's. Without, rows
    that repeat a pair were merged, and a propensity is the pair's over the whole log.
    """

    judged_on: JudgedOn
    has_requests: bool = False
    has_unclicked_rows: bool = False
    has_random_rows: bool = False
    logs_propensities: bool = False

    @classmethod
    def of_clicks(cls, data: Data, test_is_random: bool, logs_propensities: bool) -> Self:
        if data.candidates == "complete":
            judged_on = JudgedOn.COMPLETE_TEST
        elif test_is_random:
            judged_on = JudgedOn.TESTED_ITEMS
        else:
            judged_on = JudgedOn.OTHER_CLICKS if data.test or data.needs_times else JudgedOn.HELD_OUT_CLICKS
        return cls(judged_on, logs_propensities=logs_propensities)

    @classmethod
    def of_impressions(cls, data: Data, test_is_random: bool, log: ImpressionLog) -> Self:
        if data.test:
            judged_on = cls.of_clicks(data, test_is_random, False).judged_on
        elif data.candidates == "request":
            judged_on = JudgedOn.LAST_REQUESTS
        elif log.has_random_rows:
            judged_on = JudgedOn.RANDOM_ROWS
        elif log.lists_pairs_once and not data.needs_times:
            judged_on = JudgedOn.HELD_OUT_CLICKS
        else:
            judged_on = JudgedOn.HELD_OUT_REQUESTS
        return cls(judged_on, True, not log.clicks.all(), log.has_random_rows, log.propensities is not None)

    @property
    def gain(self) -> Gain:
        """A test file or another request draws relevance anew, while held-out clicks share the training clicks'."""
        return "realised" if self.judged_on == JudgedOn.HELD_OUT_CLICKS else "fresh"

    @property
    def is_judged_by_clicks(self) -> bool:
        """Whether the test has only clicks, which need weights."""
        return self.judged_on in (JudgedOn.OTHER_CLICKS, JudgedOn.HELD_OUT_CLICKS, JudgedOn.HELD_OUT_REQUESTS)

    @property
    def propensities(self) -> Literal["logged", "estimated", ""]:
        """Where the chance of an impression comes from. Random rows allow an estimate."""
        if self.logs_propensities:
            return "logged"
        return "estimated" if self.has_random_rows else ""

    @property
    def can_spare_random_rows(self) -> bool:
        """Whether some of the test can show how often each outcome occurs among all cells."""
        return self.judged_on == JudgedOn.TESTED_ITEMS and not self.has_requests

    @property
    def can_compare_training(self) -> bool:
        """Whether its own rows can show which of two ways to train ranks better."""
        return self.has_requests and bool(self.propensities)
