"""The `evaluate` section: its options, checks and tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, PlainValidator, ValidationInfo

from testbed.core.costs import Cost, Size
from testbed.core.errors import InputError
from testbed.core.finished import Run, Tables
from testbed.core.kinds import Distinct, Part
from testbed.data.impression_log import ImpressionLog
from testbed.models import Scores
from testbed.protocols.ranker_value import UNLOGGED, Lists
from testbed.protocols.source import Source
from testbed.readers.events import Events
from testbed.readers.files import DECOMPRESS
from testbed.readers.scores import read_scores
from testbed.studies.base import Estimate, Mistake, Outputs, Study, Task
from testbed.studies.evaluate.audit import audit_logs, audit_table
from testbed.studies.evaluate.result import EvaluateResult
from testbed.studies.evaluate.tables import POLICY, valuation_tables
from testbed.studies.evaluate.valuation import value_rankers
from testbed.worlds.predictions import NoisyTruth, Popularity, Prediction

LOGS_IN_A_TASK = 10


def stem(path: str | Path) -> str:
    name = Path(path)
    return Path(name.stem).stem if name.suffix.lower() in DECOMPRESS else name.stem


def _as_ranker(given: Any, info: ValidationInfo) -> Part:
    """A name with a dot or a slash, and no colon, is a file's. A file is labelled by its stem."""
    if isinstance(given, Scores | Prediction):
        return given
    is_path = isinstance(given, str) and bool(set(given) & set("./")) and ":" not in given[2:]
    if is_path or isinstance(given, Path | pd.DataFrame):
        given = {"path": given}
    if not (isinstance(given, Mapping) and given.get("kind", "scores") == "scores"):
        return Prediction.model_validate(given, context=info.context)
    path = given.get("path")
    label = {"label": stem(path)} if isinstance(path, str | Path) else {}
    return Scores.model_validate(label | dict(given), context=info.context)


Ranker = Annotated[Any, PlainValidator(_as_ranker, json_schema_input_type=str | dict[str, Any])]


def top_lists(scores: Events, log: ImpressionLog) -> Lists:
    """List each user's best items in order, as many as the log has slots. Ties fall by a hash of the ids."""
    assert scores.values is not None
    depth = len(log.request_shapes.slots)
    users = log.user_ids.get_indexer(scores.user_ids).astype(np.int32)[scores.users]
    known = np.flatnonzero(users >= 0)
    users, items = users[known], scores.items[known]
    user_hashes, item_hashes = (pd.util.hash_array(ids.to_numpy()) for ids in (log.user_ids, scores.item_ids))
    ties = pd.util.hash_array(user_hashes[users] + 3 * item_hashes[items]).astype(np.uint32)
    order = np.lexsort((ties, -scores.values[known], users))
    users, items = users[order], items[order]
    is_new = (np.diff(users, prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0)
    users, items = users[is_new], items[is_new]
    ranks = np.arange(len(users)) - np.searchsorted(users, np.arange(len(log.user_ids)))[users]
    in_log = log.item_ids.get_indexer(scores.item_ids)
    kept = ranks < depth
    return Lists(users[kept], ranks[kept], np.where(in_log >= 0, in_log, UNLOGGED)[items[kept]])


class Evaluate(Study):
    """Which ranker earns the most clicks on a log of impressions? In a world: how right are those estimates?"""

    presenter = "testbed.studies.evaluate.report.presenter:EvaluatePresenter"
    csv_tables = (
        "ranker_value",
        "ranker_differences",
        "ranker_estimates",
        "logging_policy",
        "ranker_audit",
        "ranker_audit_draws",
    )
    plays_traffic = True
    estimates = {
        "ranker_value": Estimate(("ranker",), "clicks"),
        "ranker_audit": Estimate(("ranker", "estimator"), "relative_bias", verdict="verdict"),
    }

    rankers: Annotated[list[Ranker], Distinct] = [NoisyTruth(), Popularity()]
    """Files of `user,item,score` rows, each as a path or with the options of `scores`. In a world, predictions."""
    requests: Annotated[int, Field(ge=1, le=10**5)] = 20
    """In a world, a user's mean number of requests in each log."""
    replications: Annotated[int, Field(ge=2, le=10**4)] = 30
    """In a world, how many logs are drawn."""

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if source.data and not source.dataset.log:
            yield (), "Rankers are valued on a log of impressions. Set `data.impressions: true`."
        elif source.data and "rankers" not in self.model_fields_set:
            yield ("rankers",), "List the files of scores."
        elif not source.data and (source.recipe._ranked is None or source.recipe.no_support):
            yield (), "This needs `data`, or a `synthetic` world with `exposure: ranked` and without `no_support`."
        else:
            for index, ranker in enumerate(self.rankers):
                if text := _why_unusable(ranker, source):
                    yield ("rankers", index), text

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        if source.data:
            scores = sum(len(_scores(ranker).users) for ranker in self.rankers)
            cost = Cost(size.one_pass.memory + 40 * scores, size.impressions * len(self.rankers) + scores)
            yield Task(evaluate, (source, self.rankers), cost, "value of rankers")
            return
        rows = size.impressions * self.requests
        cost = Cost(200 * rows + (40 + 4 * len(self.rankers)) * size.cells, 100 * LOGS_IN_A_TASK * (rows + size.cells))
        for start in range(0, self.replications, LOGS_IN_A_TASK):
            arguments = source, self.rankers, self.requests, start, min(start + LOGS_IN_A_TASK, self.replications)
            yield Task(audit_logs, arguments, cost, f"audit of rankers' values, from log {start + 1}")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        names = "ranker_value", "ranker_differences", "ranker_estimates", "logging_policy", "ranker_audit_draws"
        tables = outputs.joined(*names)
        if "ranker_audit_draws" in tables:
            tables["ranker_audit"] = audit_table(tables["ranker_audit_draws"])
        return tables

    @classmethod
    def result(cls, run: Run) -> EvaluateResult | None:
        return EvaluateResult(run) if run.has("ranker_value") or run.has("ranker_audit") else None


def evaluate(source: Source, rankers: list[Scores]) -> Tables:
    assumptions = source.dataset.assumptions
    lists = {ranker.name: top_lists(_scores(ranker), assumptions.log) for ranker in rankers}
    return valuation_tables(value_rankers(assumptions, lists), assumptions.log)


def scenario_for(log: Any, scores: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """`scores` is by label, or lists files. Files with the same stem are told apart by their paths."""
    if not isinstance(scores, Mapping):
        files = list(scores) if isinstance(scores, list | tuple) else [scores]
        stems = [stem(file) if isinstance(file, str | Path) else f"ranker {n}" for n, file in enumerate(files, 1)]
        scores = {
            name if Counter(stems)[name] == 1 else str(file): file for name, file in zip(stems, files, strict=True)
        }
    name = f"rankers on {stem(log)}" if isinstance(log, str | Path) else "rankers"
    rankers = [{"path": _located(file), "label": label} for label, file in scores.items()]
    return {
        "name": name,
        "data": {"train": _located(log), "impressions": True, **reading},
        "evaluate": {"rankers": rankers},
    }


def _located(file: Any) -> Any:
    return str(file) if isinstance(file, Path) else file


def _scores(ranker: Scores) -> Events:
    return read_scores(ranker.path, ranker.log_format())


def _why_unusable(ranker: Any, source: Source) -> str | None:
    if ranker.name == POLICY:
        return f"'{POLICY}' names the policy that ran. Choose another label."
    if isinstance(ranker, Scores) != bool(source.data):
        return "Give the path of a file of scores." if source.data else "In a world, name a prediction, such as `file`."
    if source.data:
        if ranker.is_by_draw or _scores(ranker).is_matrix:
            return "Give one file of `user,item,score` rows."
        observed = source.dataset.observed
        return _scores(ranker).lost_zeros(observed.user_ids, observed.item_ids, "the log")
    try:
        ranker.check(source.shape(), takes_logs=False)
    except InputError as error:
        return str(error)
    return None
