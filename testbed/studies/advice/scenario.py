"""The scenario that `testbed diagnose` runs on a log with random rows or propensities."""

from typing import Any

from testbed.readers.columns import ALIASES, CONTEXT, plain
from testbed.readers.files import as_input
from testbed.readers.tables import column_names


def has_evidence(log: str, named: dict[str, str], separator: str | None) -> bool:
    """Whether a column of random rows or of propensities is named, or has a usual name."""
    header = set(map(plain, column_names(as_input(log), separator)))
    usual = {"random": CONTEXT["random"], "propensity": ALIASES["propensity"]}
    return any(
        named[role].lower() != "none" if role in named else bool(header & names) for role, names in usual.items()
    )


def advice_scenario(name: str, log_options: dict[str, Any]) -> dict[str, Any]:
    data = {"train" if key == "log" else key: value for key, value in log_options.items()}
    return {"name": name, "seed": 0, "data": data | {"impressions": True}, "advice": {}}
