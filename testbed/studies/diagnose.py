"""Which scenario `testbed diagnose` runs on a log: advice from its own evidence, or worlds that are fitted to it."""

from dataclasses import dataclass
from typing import Any

from testbed.readers.columns import evidence_roles
from testbed.readers.files import as_input
from testbed.readers.formats import ClickFormat
from testbed.readers.tables import column_names
from testbed.studies.diagnosis.scenario import scenario_for

FITTED_WORLD_SECTIONS = ("world", "sweep", "audit", "benchmark")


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
    evidence = [] if read_as.get("impressions") is False else _evidence(log, reading | read_as)
    for_worlds = [key for key in others if key.partition(".")[0] in FITTED_WORLD_SECTIONS]
    section = "data" if evidence and not for_worlds else "world"
    placed = others | {f"{section}.{key}": value for key, value in read_as.items()}
    if section == "data":
        data = {"train": log} | reading | {"impressions": True}
        return DiagnosisPlan({"name": name, "seed": 0, "data": data, "advice": {}}, placed, section)
    warning = ""
    if evidence:
        warning = (
            f"--set {for_worlds[0]} belongs to the diagnosis of clicks alone, so that is run, and the log's "
            f"{' and '.join(evidence)} column goes unused. Without it, you get advice from that evidence."
        )
    return DiagnosisPlan(scenario_for(name, {"log": log} | reading), placed, section, warning)


def _says_how_to_read(key: str) -> bool:
    section, option, *_ = [*key.split("."), ""]
    return section in ("world", "data") and option in ClickFormat.model_fields


def _evidence(log: str, reading: dict[str, Any]) -> list[str]:
    columns = reading.get("columns")
    named = dict(columns) if isinstance(columns, dict) else {}
    named |= {key.removeprefix("columns."): value for key, value in reading.items() if key.startswith("columns.")}
    return evidence_roles(column_names(as_input(log), reading.get("separator")), named)
