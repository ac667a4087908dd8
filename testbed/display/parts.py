"""The table of a section's estimators or models, and the scenario as text."""

import io
from typing import Any

from ruamel.yaml import YAML

from testbed.core.finished import Run, value_text
from testbed.core.kinds import Part
from testbed.display.blocks import Table
from testbed.estimators import Estimator


def scenario_yaml(scenario: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 88
    yaml.dump(scenario, text)
    return text.getvalue()


def parts_table(run: Run, section: str, key: str, family: type[Part], name: str) -> Table:
    rows = []
    for label, part in run.parts(section, key).items():
        known = family.kinds.get(part["kind"])
        usual = {name: field.default for name, field in known.model_fields.items()} if known else {}
        # Estimators have few options, so show them all; for models, only those that were set.
        options = [
            f"{name} {_written(value)}"
            for name, value in part.items()
            if name not in ("kind", "label")
            and value not in ({"kind": "auto"}, {})
            and (key == "estimators" or value != usual.get(name))
        ]
        definition = _definition(part, family)
        if isinstance(estimator := part.get("estimator"), dict):
            definition += f" Its loss: {_definition(estimator, Estimator)}"
        rows.append([run.title(label), definition, ", ".join(options) or "–"])
    caption = f"The {key}. A swept option shows its last value." if run.swept else f"The {key}."
    return Table(name, caption, ["Name", "Definition", "Options"], rows, 3)


def _definition(part: dict[str, Any], family: type[Part]) -> str:
    known = family.kinds.get(part["kind"])
    return known.summary() if known else f"Your own: {part['kind']}."


def _written(value: object) -> str:
    if not isinstance(value, dict):
        return value_text(value)
    options = ", ".join(f"{name} {_written(entry)}" for name, entry in value.items() if name != "kind")
    return f"{value.get('kind', '')} ({options})".removesuffix(" ()").strip()
