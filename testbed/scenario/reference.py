"""The schema, described for people (`testbed list`, the scenario reference) and for editors."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from testbed.core.kinds import Options, Part, as_written
from testbed.data.observed import ClickNoise
from testbed.estimators import Estimator
from testbed.estimators.propensities import Propensity
from testbed.models import Model
from testbed.models.selection import Rule
from testbed.protocols.options import Data
from testbed.readers.columns import Columns
from testbed.scenario import editors
from testbed.scenario.meanings import meaning
from testbed.scenario.report_options import ReportOptions
from testbed.scenario.schema import schema
from testbed.studies.registry import sections
from testbed.worlds.exposure import Exposure, Traffic
from testbed.worlds.predictions import Prediction
from testbed.worlds.recipes import Recipe
from testbed.worlds.relevance import Relevance

MARKER = "<!-- Generated from the schema by `make reference`. -->\n\n"
FAMILIES: list[type[Part]] = [Recipe, Relevance, Exposure, Prediction, Estimator, Propensity, Model, Rule]


def default_text(field: FieldInfo) -> str:
    def short(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(short, value))}]"
        written = value.kind if isinstance(value, Part) else as_written(value)
        return written if isinstance(written, str) else json.dumps(written).replace('"', "")

    if field.is_required():
        return "required"
    return "" if field.default is None else short(field.default)


def describe_options(options: type[Options]) -> Iterator[tuple[str, str, str]]:
    """Yield each option's name, default and meaning. Every part has `label`, so it is left out."""
    for name, field in options.options().items():
        if name != "label":
            yield name, default_text(field), " ".join(meaning(options, name).split())


def markdown() -> str:
    """The tables of docs/scenario.md. An option that several kinds share is explained once."""
    lines = []
    others: dict[str, type[Options]] = {
        "report": ReportOptions,
        "data": Data,
        "columns": Columns,
        "click_noise": ClickNoise,
        "traffic": Traffic,
    }
    inner = {name: options for study in sections().values() for name, options in study.inner_options.items()}
    for title, section in {"Top level": schema(), **sections(), **inner, **others}.items():
        lines += [f"### {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{name}` | {default} | {meaning} |" for name, default, meaning in describe_options(section)]
        lines.append("")
    for family in FAMILIES:
        lines += [f"### Kinds of {family.family}", "", "| Kind | What it is | Options and defaults |", "|---|---|---|"]
        meanings: dict[tuple[str, str], list[str]] = {}
        for kind, part in family.kinds.items():
            options = list(describe_options(part))
            listed = ", ".join(f"`{name}` {default}".strip() for name, default, _ in options)
            lines.append(f"| `{kind}` | {part.summary()} | {listed} |")
            for name, _, text in options:
                meanings.setdefault((name, text), []).append(kind)
        lines += ["", "| Option | Meaning |", "|---|---|"]
        for (name, text), kinds in meanings.items():
            which = f" ({', '.join(kinds)})" if sum(name == other for other, _ in meanings) > 1 else ""
            lines.append(f"| `{name}`{which} | {text} |")
        lines.append("")
    return "\n".join(lines)


def json_schema() -> dict[str, Any]:
    return editors.scenario_schema(schema(), FAMILIES)


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(page.read_text("utf-8").partition(MARKER)[0] + MARKER + markdown(), "utf-8")
