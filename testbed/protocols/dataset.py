"""Read the training and test files of a `data` section into one set of ids."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.data.cells import CellValues, Listed, Stored
from testbed.data.impression_log import ImpressionLog
from testbed.data.logs import Pairs, logged, require_values, to_impressions, to_pairs
from testbed.data.observed import Observed
from testbed.data.ratings import Ratings
from testbed.data.requests import Late, later_rows
from testbed.data.thresholds import NO_CLICK, STAR_THRESHOLD, is_yes_or_no, shares_stars
from testbed.estimators.propensities import Auto, KnownPropensity, Propensity
from testbed.protocols.assumptions import Assumptions
from testbed.protocols.options import Data
from testbed.protocols.rating_files import rating_scale, to_ratings
from testbed.protocols.test_files import CompleteTest, has_slates, is_marked_random, read_test
from testbed.readers.events import Events, read_events
from testbed.readers.ids import sorted_ids
from testbed.readers.matrices import names_of, read_probabilities, require_same_names, require_shape


@dataclass(frozen=True)
class Dataset:
    """`tested` marks the test pairs, if those are the candidates; `relevant` marks the test clicks, if given.

    With a `log`, each training row is an impression in some request, and a propensity is that request's. Without one,
    rows that repeat a pair were merged, and a propensity is the pair's over the whole log.

    `weighted_users` marks those that weighted metrics count. A user who is listed only thanks to a test click would
    inflate them, since the users like them who had none are missing. `test_rows` has every pair of a random test or
    of one with ratings, even those that repeat a training pair. `test_has_slates` says that the test file has
    requests or positions, and `test_is_marked_random` that a `random` column chose its rows.
    """

    options: Data
    observed: Observed
    notes: list[str]
    relevant: sparse.csr_array | None = None
    tested: sparse.csr_array | None = None
    test_theta: CellValues | None = None
    weighted_users: Array | None = None
    log: ImpressionLog | None = None
    complete: CompleteTest | None = None
    test_rows: Ratings | None = None
    test_has_slates: bool = False
    test_is_marked_random: bool = False

    @property
    def has_unclicked_rows(self) -> bool:
        return bool(self.log and not self.log.clicks.all())

    @property
    def serves_only_rankers(self) -> bool:
        requests = self.log and self.log.by_request
        return bool(requests and (not requests.has_users or np.ptp(requests.weights)))

    @property
    def propensities(self) -> Literal["logged", "estimated", ""]:
        """Where the chance of an impression comes from. Random rows allow an estimate."""
        if (self.log.propensities if self.log else self.observed.theta) is not None:
            return "logged"
        return "estimated" if self.log and self.log.has_random_rows else ""

    @property
    def can_spare_random_rows(self) -> bool:
        """Whether some of the test can show how often each outcome occurs among all cells."""
        return (self.tested is not None or self.complete is not None) and not self.log

    @cached_property
    def assumptions(self) -> Assumptions:
        """What the rows of a log of impressions say of how it was collected."""
        assert self.log
        return Assumptions(self.log)

    @property
    def most_candidates(self) -> int:
        if self.complete:
            return int(self.complete.users.sum()) * int(self.complete.items.sum())
        return math.prod(self.observed.shape) if self.tested is None else self.tested.nnz

    def lacks(self, propensity: Propensity | None) -> bool:
        if propensity and propensity.random_share:
            return not self.can_spare_random_rows
        needs_truth = isinstance(propensity, KnownPropensity) and not isinstance(propensity, Auto)
        return needs_truth and self.observed.theta is None


@lru_cache(maxsize=1)
def load(data: Data) -> Dataset:
    sources = _read_sources(data)
    if data.test:
        _require_shared_ids(*sources)
        if not data.cold_start:
            _require_known_ids(*sources)
    elif (data.candidates == "test" and len(sources) == 1) or data.candidates == "complete":
        raise InputError(f"`candidates: {data.candidates}` needs a `test` file. Add one, or remove the key.")
    if data.candidates == "request" and (data.test or not sources[0].context):
        raise InputError(
            "`candidates: request` needs one log of impressions. Join the files, and set `columns.request`."
        )
    require_values(sources, data)
    user_ids = sorted_ids(sources[0].user_ids.union(sources[-1].user_ids, sort=False))
    item_ids = sorted_ids(sources[0].item_ids.union(sources[-1].item_ids, sort=False))
    if data.test and data.threshold is not None and data.threshold > 1:
        sources = _spare_clicks(*sources)
    forms = _forms(data, sources)
    log = None
    scale = rating_scale(data, *sources) if data.has_ratings else None

    def pairs_of(events: Events, form: Data) -> Pairs:
        if data.has_ratings:
            return to_ratings(events, form, scale, user_ids, item_ids)
        return to_pairs(events, form, user_ids, item_ids, is_test=events is not sources[0])

    if sources[0].context:
        late: Late = "last" if data.candidates == "request" else data.test_share if data.needs_times else None
        log, note = to_impressions(sources[0], forms[0], user_ids, item_ids, late)
        train = _as_pairs(log, note)
    else:
        train = pairs_of(sources[0], forms[0])
    test = [pairs_of(each, form) for each, form in zip(sources[1:], forms[1:], strict=True)]
    if not train.clicked.any():
        raise InputError(f"{data.train} holds no click. {NO_CLICK} Check `columns.value` too.")
    observed = log.observed() if log else replace(train.observed(user_ids, item_ids), rating_scale=scale)
    dataset = Dataset(data, observed, [train.note])
    if data.propensities:
        dataset = _with_propensities(dataset, data, sources[0])
    if test:
        dataset = _with_test(dataset, data, train, test[0], *sources)
    return replace(dataset, log=log, test_has_slates=has_slates(data), test_is_marked_random=is_marked_random(data))


def _forms(data: Data, sources: list[Events]) -> list[Data]:
    """The options by which each file's rows become pairs."""
    # The chance of a rating is the pair's own, however often it was rated.
    train = data.model_copy(update={"repeats": "merge"}) if data.has_ratings else data
    if len(sources) == 1:
        return [train]
    changes: dict[str, object] = {}
    if data.threshold is None and shares_stars(*sources):
        changes["threshold"] = STAR_THRESHOLD
    # Only a test among all items is weighted by its propensities.
    if not _ranks_all(data, sources[1]):
        changes["repeats"] = "merge"
    return [train, data.model_copy(update=changes)]


def _ranks_all(data: Data, test: Events) -> bool:
    # Later rows of one log were exposed by its policy, and not at random.
    lists_clicks = (test.values is None or not data.test) and not data.has_ratings
    return (data.candidates or ("all" if lists_clicks else "test")) == "all"


def _read_sources(data: Data) -> list[Events]:
    """The training events and any test events. A log of impressions keeps its later rows, and marks them."""
    if data.test and data.needs_times:
        raise InputError("`split: time` makes its own test set. Remove it, or `test`.")
    form = data.model_copy(update={"impressions": False}) if data.has_ratings else data
    train = read_events(data.train, form, clicks=data.clicks or ())
    if data.test:
        return [train, read_test(data)]
    if data.needs_times and train.times is None:
        raise InputError(f"{data.train} has no column of times for `split: time`. Name it with `columns.time`.")
    if train.times is None or train.context:
        return [train]
    late = later_rows(train.name, train.times, data.test_share)
    cut_off = train.cut_off(train.times[late].min()).rstrip(".")
    later = replace(train.only(late), name=f"{train.name}, later rows", description=cut_off)
    return [replace(train.only(~late), name=f"{train.name}, earlier rows"), later]


def _as_pairs(log: ImpressionLog, note: str) -> Pairs:
    cells = log.impressions().by_cell(log.clicks.astype(np.int32), len(log.item_ids))
    return Pairs(cells.keys, cells.values > 0, None, note)


def _spare_clicks(train: Events, test: Events) -> list[Events]:
    """One file may hold clicks and the other ratings. `threshold` is then meant for the ratings.

    A test file of the same kind as the training file is never spared: its ratings may simply all be low.
    """
    if train.values is None or test.values is None or is_yes_or_no(train.values) == is_yes_or_no(test.values):
        return [train, test]
    rule = "a value of at least 1 is a click"
    if is_yes_or_no(train.values):
        return [replace(train, rule=train.rule or rule), test]
    other_scale = train.value_name != test.value_name or test.values.min(initial=1) <= 0 < train.values.min()
    return [train, replace(test, rule=test.rule or rule) if other_scale else test]


def _require_known_ids(train: Events, test: Events) -> None:
    """Refuse a test whose ids seem to be spelt or ordered otherwise than in training."""

    def share_known(users: pd.Index, items: pd.Index) -> float:
        return (test.user_ids.isin(users)[test.users] & test.item_ids.isin(items)[test.items]).mean()

    confirm = "If its new users and items are meant, confirm with `cold_start: true`."
    if text := test.lost_zeros(train.user_ids, train.item_ids, train.name):
        raise InputError(f"{text} {confirm}")
    for role, ours, theirs in ("user", train.user_ids, test.user_ids), ("item", train.item_ids, test.item_ids):
        if _are_one_apart(ours, theirs):
            raise InputError(
                f"{train.name} has {role}s {ours[0]} to {ours[-1]}, but {test.name} has {theirs[0]} to {theirs[-1]}. "
                f"Count both from 0, or both from 1. {confirm}"
            )
    known = share_known(train.user_ids, train.item_ids)
    swapped = share_known(train.item_ids, train.user_ids)
    if known < 0.5 or swapped > known + 0.1:
        hint = f", against {swapped:.0%} with user and item swapped" if swapped > known else ""
        raise InputError(
            f"{test.name}: only {known:.0%} of its rows have a user and an item that occur in {train.name}{hint}. "
            f"Check its ids and the order of its columns. {confirm}"
        )


def _are_one_apart(left: pd.Index, right: pd.Index) -> bool:
    """Whether one file counts from 0 and the other from 1, at both ends. The ids are sorted."""
    ends = left[0], right[0], left[-1], right[-1]
    if {left[0], right[0]} != {"0", "1"} or not all(end.isdecimal() for end in ends):
        return False
    return int(left[-1]) - int(left[0]) == int(right[-1]) - int(right[0])


def _require_shared_ids(train: Events, test: Events) -> None:
    require_same_names(train.name, ([], train.column_names), test.name, ([], test.column_names))
    for role, left, right in (("user", train.user_ids, test.user_ids), ("item", train.item_ids, test.item_ids)):
        # A matrix has ids from 0, so a log that counts from 1 would silently shift by one.
        outside = (train.is_matrix and not right.isin(left).all()) or (test.is_matrix and not left.isin(right).all())
        if outside or not right.isin(left).any():
            raise InputError(
                f"{train.name} has {role}s '{left[0]}' to '{left[-1]}', but {test.name} has '{right[0]}' to "
                f"'{right[-1]}'. Give both files the same ids, or the same shape."
            )


def _with_propensities(dataset: Dataset, data: Data, train: Events) -> Dataset:
    assert data.propensities
    if not train.is_matrix:
        raise InputError(f"A matrix of propensities has no ids to match {data.train}. Use `columns.propensity`.")
    matrix = read_probabilities(data.propensities)
    require_shape(data.propensities, matrix, dataset.observed.shape, data.train.name)
    require_same_names(data.train, ([], train.column_names), data.propensities, names_of(data.propensities))
    rated = dataset.observed.impressions if data.has_ratings else None
    cells = (rated.users, rated.items) if rated else dataset.observed.clicked_cells
    if len(impossible := np.column_stack(cells)[matrix[cells] == 0]):
        row, column = impossible[0] + 1
        place = f"{data.propensities}, row {row}, column {column}"
        raise InputError(f"{place}: 0, yet the cell was {'rated' if rated else 'clicked'}. Correct it.")
    shown = replace(rated, theta=matrix[cells]) if rated else dataset.observed.impressions
    notes = [*dataset.notes, f"{data.propensities}: a propensity for every cell."]
    return Dataset(data, replace(dataset.observed, theta=Stored(matrix), impressions=shown), notes)


def _with_test(dataset: Dataset, data: Data, train: Pairs, test: Pairs, seen: Events, events: Events) -> Dataset:
    shape = dataset.observed.shape
    repeated = train.keys[np.searchsorted(train.keys, test.keys).clip(max=len(train.keys) - 1)] == test.keys
    ranks_all = _ranks_all(data, events)
    if ranks_all:
        # A pair that training lists without a click stays a candidate, so its test click must count.
        repeated &= np.isin(test.keys, train.keys[train.clicked])
    kept = ~repeated | data.keep_repeated
    if not (kept & test.clicked).any():
        raise InputError(
            f"{events.name} holds no click outside {seen.name}. Check `threshold`, and that the second file does not "
            "include the rows of the first."
        )
    fate = "were kept, so a model can score them from memory" if data.keep_repeated else "are not scored"
    unseen = [len(events.user_ids.difference(seen.user_ids)), len(events.item_ids.difference(seen.item_ids))]
    notes = [*dataset.notes, test.note, f"{repeated.sum():,} test pairs repeat a training pair and {fate}."]
    if any(unseen):
        notes.append(f"{unseen[0]:,} test users and {unseen[1]:,} test items never occur in training; they are kept.")
    relevant = test.matrix(kept & test.clicked, shape)
    tested = test.matrix(kept, shape)
    if data.candidates == "complete":
        complete = CompleteTest.of(events, test, train, dataset.observed, data.keep_repeated)
        rows = test.ratings(shape[1]) if data.has_ratings else None
        return Dataset(data, dataset.observed, [*notes, complete.note], relevant, complete=complete, test_rows=rows)
    if ranks_all:
        if test.propensities is None and train.propensities is not None:
            notes.append(f"{events.name} has no propensities, so its clicks take their item's average from training.")
        users = dataset.observed.user_ids.isin(seen.user_ids) | (not test.clicked.all())
        return Dataset(data, dataset.observed, notes, relevant, None, _test_theta(test, dataset.observed), users)
    if relevant.nnz == tested.nnz:
        raise InputError(
            f"Every pair in {events.name} is a click, so any order of them is perfect. Use `candidates: all`, or "
            "`complete` if it lists every positive."
        )
    return Dataset(data, dataset.observed, notes, relevant, tested, test_rows=test.ratings(shape[1]))


def _test_theta(test: Pairs, training: Observed) -> Listed | None:
    """An item with no test row may be one that is hardly ever shown. It takes its θ from training, or else 0."""
    if test.propensities is None:
        return None
    items = np.arange(training.shape[1])
    theta = logged(test.keys, test.propensities, len(items))
    if isinstance(training.theta, Stored):
        elsewhere = training.theta.matrix.mean(axis=0)
    else:
        elsewhere = training.theta.fallback if isinstance(training.theta, Listed) else np.zeros(len(items))
    return replace(theta, fallback=np.where(np.isin(items, test.keys % len(items)), theta.fallback, elsewhere))
