"""Where an imputed relevance ĝ comes from: a prediction, or a model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, ValidationInfo

from testbed.core import families
from testbed.core.errors import InputError, suggest
from testbed.core.kinds import Part, lookup_folder
from testbed.worlds.predictions import Prediction

ImputedFrom = Literal["another_draw", "cross_fit", "same_draw"]


def as_imputation(given: Any, context: dict[str, Any] | None = None) -> Part:
    """`popularity` and `random` name the predictions, since those models estimate no relevance."""
    model = families.LOADERS["model"]()
    if isinstance(given, Part):
        family = Prediction if isinstance(given, Prediction) else model
    else:
        kind = given.get("kind") if isinstance(given, Mapping) else given
        if ":" not in str(kind) and str(kind).strip().lower() not in Prediction.kinds | model.kinds:
            raise ValueError(f"Name a prediction or a model. {suggest(kind, Prediction.kinds | model.kinds)}")
        try:
            Prediction._lookup(kind, lookup_folder(context))
            family = Prediction
        except InputError:
            family = model
    chosen: Any = family.model_validate(given, context=context)
    if family is model and (chosen.needs().relevance or chosen.needs().prior or chosen.kind == "scores"):
        raise ValueError(f"'{chosen.name}' cannot impute. Use a model that is fitted to clicks, or `kind: file`.")
    return chosen


def _validate(given: Any, info: ValidationInfo) -> Part | None:
    return None if given is None else as_imputation(given, info.context)


Imputation = Annotated[Any, PlainValidator(_validate, json_schema_input_type=str | dict[str, Any] | None)]
