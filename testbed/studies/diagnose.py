"""Which scenario `testbed diagnose` runs on a log: advice from its own evidence, or worlds that are fitted to it."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from testbed.core.errors import InputError
from testbed.protocols import dataset
from testbed.protocols.options import Data
from testbed.readers.columns import evidence_roles
from testbed.readers.files import as_input
from testbed.readers.formats import ClickFormat
from testbed.readers.tables import column_names
from testbed.studies.diagnosis.scenario import scenario_for

FITTED_WORLD_SECTIONS = ("world", "sweep", "audit", "benchmark")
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


@dataclass(frozen=True)
class DiagnosisPlan:
    """`section` is the one that names the log. `warning` is set if evidence in the log goes unused."""

    scenario: dict[str, Any]
    overrides: dict[str, Any]
    section: str
    warning: str = ""


def plan_diagnosis(name: str, log: str, reading: dict[str, Any], overrides: dict[str, Any]) -> DiagnosisPlan:
    """`reading` has options of `ClickFormat`. An override may set those under `world` or `data`, whichever runs."""
    read_as = {key.partition(".")[2]: value for key, value in overrides.items() if _says_how_to_read(key)}
    others = {key: value for key, value in overrides.items() if not _says_how_to_read(key)}
    for_worlds = [key for key in others if key.partition(".")[0] in FITTED_WORLD_SECTIONS]
    form = _nested(reading, read_as)
    roles = [] if form.get("impressions") is False else _roles(log, form)
    evidence = [role for role in roles if role != "request"]
    is_shown = roles == ["request"] and _has_unclicked_requests(log, form)
    section = "data" if (evidence or is_shown) and not for_worlds else "world"
    placed = others | {f"{section}.{key}": value for key, value in read_as.items()}
    if section == "data":
        data = {"train": log} | reading | {"impressions": True}
        if is_shown:
            studies = {"data": data | {"candidates": "request"}, "benchmark": WITHIN_REQUESTS}
            return DiagnosisPlan({"name": name, "seed": 0} | studies, placed, section)
        return DiagnosisPlan({"name": name, "seed": 0, "data": data, "advice": {}}, placed, section)
    warning = ""
    if evidence or is_shown:
        unused = f"{' and '.join(evidence)} column goes" if evidence else "unclicked rows go"
        warning = (
            f"--set {for_worlds[0]} belongs to the diagnosis of clicks alone, so that is run, and the log's "
            f"{unused} unused. Without it, you get advice from that evidence."
        )
    return DiagnosisPlan(scenario_for(name, {"log": log} | reading), placed, section, warning)


def _says_how_to_read(key: str) -> bool:
    section, option, *_ = [*key.split("."), ""]
    return section in ("world", "data") and option in ClickFormat.model_fields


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
