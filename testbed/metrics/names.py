"""Metrics as a scenario names them: `ndcg@10`, `log_loss`, `my_module:MyMetric`."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from testbed.core.arrays import Array
from testbed.core.errors import suggest
from testbed.core.kinds import Part

BY_GAIN = ("ndcg", "dcg", "recall", "map", "precision", "f1")
# These describe the recommended lists, whatever their relevance.
OF_LISTS = ("coverage", "gini", "popularity")
OF_ORDER = (*BY_GAIN, "auc", "pooled_auc")
# These take a score for a prediction, and are means over cells.
ERRORS = ("log_loss", "mse", "mae")
WITHOUT_CUTOFF = ("auc", "pooled_auc", *ERRORS)
LOWER_IS_BETTER = (*ERRORS, "gini", "popularity")
RESERVED = rf"((naive|ips|snips)_)?({'|'.join((*BY_GAIN, *OF_LISTS, *WITHOUT_CUTOFF))})(@\d+)?"
MAX_CUTOFF = 100_000


@dataclass(frozen=True)
class Metric:
    """For a metric of the user's own, `measure` is "own" and `label` its name."""

    measure: str
    k: int = 0
    label: str = ""
    own_lower_is_better: bool = False

    def __str__(self) -> str:
        return self.label or (f"{self.measure}@{self.k}" if self.k else self.measure)

    @property
    def name(self) -> str:
        return str(self)

    @property
    def lower_is_better(self) -> bool:
        return self.own_lower_is_better or self.measure in LOWER_IS_BETTER


class UserMetric(Part, family="metric"):
    """A metric of your own, with a value for each user. Define `of_user`; a scenario names it as `my_module:MyClass`.

    >>> class TopGain(UserMetric):
    ...     def of_user(self, scores, gains):
    ...         return gains[scores == scores.max()].mean()
    >>> float(TopGain().of_user(np.array([0.2, 0.9]), np.array([1.0, 0.5])))
    0.5
    """

    lower_is_better: bool = False
    """Which way findings read it."""

    @abstractmethod
    def of_user(self, scores: Array, gains: Array) -> float:
        """From one user's candidates: a score and a gain for each. NaN leaves the user out."""


def as_metric(given: Metric | UserMetric) -> Metric:
    return given if isinstance(given, Metric) else Metric("own", 0, given.name, given.lower_is_better)


def parse_metric(text: Any) -> Metric:
    measure, at, cutoff = re.sub(r"\s", "", str(text)).lower().partition("@")
    measure = measure.replace("logloss", "log_loss")
    if measure in WITHOUT_CUTOFF:
        if at:
            raise ValueError(f"'{text!s:.40}' takes no cut-off. Write {measure}.")
        return Metric(measure)
    if measure not in BY_GAIN + OF_LISTS:
        raise ValueError(f"Unknown metric '{text!s:.40}'. {suggest(measure, BY_GAIN + OF_LISTS + WITHOUT_CUTOFF)}")
    if not re.fullmatch(r"[0-9]{1,6}", cutoff) or not 1 <= int(cutoff) <= MAX_CUTOFF:
        raise ValueError(f"'{text!s:.40}' needs a cut-off from 1 to {MAX_CUTOFF:,}, as in {measure}@10.")
    return Metric(measure, int(cutoff))


def stored_metric(written: str | dict[str, Any]) -> Metric:
    """Read a metric as a manifest has it. No code of the user's is needed."""
    if isinstance(written, str):
        return parse_metric(written)
    return Metric("own", 0, written.get("label", written["kind"]), written["lower_is_better"])


def _built_in_or_own(given: Any, info: ValidationInfo) -> Metric | UserMetric:
    if isinstance(given, UserMetric | Mapping) or ":" in str(given):
        metric = UserMetric.model_validate(given, context=info.context)
        if re.fullmatch(RESERVED, metric.name):
            raise ValueError(f"'{metric.name}' names a built-in metric. Give yours another label.")
        return metric
    return parse_metric(given)


NamedMetric = Annotated[Metric, PlainValidator(parse_metric, json_schema_input_type=str)]
AnyMetric = Annotated[Any, PlainValidator(_built_in_or_own, json_schema_input_type=str | dict[str, Any])]
