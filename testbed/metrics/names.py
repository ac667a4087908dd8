"""Metrics as a scenario names them: `ndcg@10`, `log_loss`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator

from testbed.errors import suggest

RANKING_METRICS = ("ndcg", "dcg", "recall", "map")
MAX_CUTOFF = 100_000


@dataclass(frozen=True)
class Metric:
    measure: str
    k: int = 0

    def __str__(self) -> str:
        return f"{self.measure}@{self.k}" if self.k else self.measure

    @property
    def name(self) -> str:
        return str(self)


def parse_metric(text: Any) -> Metric:
    measure, at, cutoff = re.sub(r"\s", "", str(text)).lower().partition("@")
    if measure in ("log_loss", "logloss") and not at:
        return Metric("log_loss")
    if measure not in RANKING_METRICS:
        raise ValueError(f"Unknown metric '{text!s:.40}'. {suggest(measure, [*RANKING_METRICS, 'log_loss'])}")
    if not re.fullmatch(r"[0-9]{1,6}", cutoff) or not 1 <= int(cutoff) <= MAX_CUTOFF:
        raise ValueError(f"'{text!s:.40}' needs a cut-off from 1 to {MAX_CUTOFF:,}, as in {measure}@10.")
    return Metric(measure, int(cutoff))


NamedMetric = Annotated[Metric, PlainValidator(parse_metric, json_schema_input_type=str)]
