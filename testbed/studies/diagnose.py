"""Which scenario `testbed diagnose` runs on a log: advice from its impressions, or a diagnosis of its clicks."""

from typing import Any

from pydantic import ValidationError

from testbed.core.errors import InputError
from testbed.protocols import dataset
from testbed.protocols.options import Data
from testbed.readers.columns import evidence_roles
from testbed.readers.files import as_input
from testbed.readers.formats import ClickFormat
from testbed.readers.tables import column_names

# For a log that has what was shown, but nothing random: do its unclicked rows help to order a slate?
WITHIN_REQUESTS = {
    "replications": 2,
    "metrics": ["ndcg@5", "auc"],
    "models": [
        "popularity",
        {"kind": "naive_mf", "link": "identity", "label": "naive training"},
        "click_rate",
        {"kind": "likelihood_mf", "impressions": True, "label": "logistic MF"},
    ],
}


def diagnosis_scenario(
    name: str, log: str, sample: str, reading: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    """`sample` may be empty. `reading` has options of `ClickFormat`. Overrides of those count too."""
    read_as = {key.removeprefix("data."): value for key, value in overrides.items() if _says_how_to_read(key)}
    form = _nested(reading, read_as)
    roles = [] if sample or form.get("impressions") is False else _roles(log, form)
    start = {"name": name, "seed": 0}
    data = {"train": log} | reading
    if set(roles) - {"request"}:
        return start | {"data": data | {"impressions": True}, "advice": {}}
    if roles and _has_unclicked_requests(log, form):
        return start | {"data": data | {"impressions": True, "candidates": "request"}, "benchmark": WITHIN_REQUESTS}
    # No propensity of the log is used, so merging them changes nothing.
    data |= {"impressions": False, "repeats": "merge"} | ({"test": sample} if sample else {})
    return start | {"data": data, "diagnosis": {}}


def _says_how_to_read(key: str) -> bool:
    section, option, *_ = [*key.split("."), ""]
    return section == "data" and option in ClickFormat.model_fields


def _nested(reading: dict[str, Any], read_as: dict[str, Any]) -> dict[str, Any]:
    form = dict(reading)
    for key, value in read_as.items():
        option, _, entry = key.partition(".")
        so_far = form.get(option)
        form[option] = (so_far if isinstance(so_far, dict) else {}) | {entry: value} if entry else value
    return form


def _roles(log: str, form: dict[str, Any]) -> list[str]:
    named = form["columns"] if isinstance(form.get("columns"), dict) else {}
    return evidence_roles(column_names(as_input(log), form.get("separator")), named)


def _has_unclicked_requests(log: str, form: dict[str, Any]) -> bool:
    try:
        data = Data.model_validate({"train": log} | form | {"impressions": True, "candidates": "request"})
        return dataset.load(data).has_unclicked_rows
    except (InputError, ValidationError):
        # The diagnosis of clicks reads the file too, and reports any fault that matters to it.
        return False
