"""The JSON Schema for editors. It accepts every form that the loader does, and leaves rules across keys to `check`."""

import re
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from pydantic import TypeAdapter

from testbed.core.kinds import Options, Part
from testbed.scenario.meanings import meaning

Schema = dict[str, Any]

PLUGIN: Schema = {"type": "string", "pattern": r"^[^\s:]+:[^\s:.]+$"}
QUOTED_NUMBER: Schema = {"type": "string", "pattern": r"^\s*[-+]?[\d_.]+([eE][-+]?\d+)?\s*$"}
BOOLEAN_WORDS = ["true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0"]


def scenario_schema(scenario: type[Options], families: list[type[Part]]) -> Schema:
    top = _object(scenario)
    top["properties"]["sweep"] = {
        "anyOf": [{"type": "object"}, {"enum": [None, False, 0, "", []]}],
        "description": top["properties"]["sweep"]["description"],
    }
    definitions = {family.family: _family(family) for family in families}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}


def _family(family: type[Part]) -> Schema:
    choices = [PLUGIN, {"type": "object", "properties": {"kind": PLUGIN}, "required": ["kind"]}]
    for kind, part in family.kinds.items():
        listed = {"enum": [kind, True] if kind == "true" else [kind]}
        name = {"anyOf": [listed, _in_any_case([kind])], "description": part.summary()}
        written = _object(part)
        written["properties"]["kind"] = name
        written["required"] = [] if kind == family.default_kind else ["kind"]
        choices += [name, written]
    return {"anyOf": choices}


def _object(options: type[Options]) -> Schema:
    """No option is required, since a sweep may supply it."""
    properties = {}
    for name, field in options.options().items():
        value = _value(field.annotation, field.metadata)
        if name in ("name", "label"):
            # The loader keeps these as they were typed, where an editor sees `true` or `null`.
            value = {"anyOf": [value, {"type": ["boolean", "null"]}]}
        properties[name] = value | {"description": meaning(options, name)}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value(annotation: Any, constraints: list[Any]) -> Schema:
    if get_origin(annotation) is list:
        entry = _value(get_args(annotation)[0], [])
        return {"anyOf": [{"type": "array", "items": entry}, entry]}
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, Part):
            part = {"$ref": f"#/$defs/{kind.family}"}
            return {"anyOf": [part, {"type": "null"}]} if NoneType in get_args(annotation) else part
        if isinstance(kind, type) and issubclass(kind, Options) and "kind" in kind.model_fields:
            return {"anyOf": [PLUGIN, _object(kind) | {"required": ["kind"]}]}
        if isinstance(kind, type) and issubclass(kind, Options):
            return _object(kind) | {"type": ["object"] if kind is annotation else ["object", "null", "boolean"]}
    return _lenient(TypeAdapter(Annotated[annotation, *constraints] if constraints else annotation).json_schema())


def _lenient(strict: Schema) -> Schema:
    """Add the other spellings that the loader converts."""
    if "anyOf" in strict:
        return strict | {"anyOf": [_lenient(choice) for choice in strict["anyOf"]]}
    match strict.get("type"):
        case "string" if "enum" in strict or "const" in strict:
            return {"anyOf": [strict, _in_any_case(strict.get("enum") or [strict["const"]])]}
        case "string":
            return strict | {"type": ["string", "number"]}
        case "integer" | "number":
            return {"anyOf": [strict, QUOTED_NUMBER]}
        case "boolean":
            return {"anyOf": [strict, {"enum": [0, 1]}, _in_any_case(BOOLEAN_WORDS)]}
    return strict


def _in_any_case(words: list[str]) -> Schema:
    """JSON Schema's patterns have no flag for this."""
    spelled = [re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", re.escape(word)) for word in words]
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spelled)})\s*$"}
