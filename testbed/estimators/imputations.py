"""Where an imputed relevance ĝ comes from: a prediction, or a model."""

import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, ValidationInfo

from testbed.core.errors import InputError, suggest
from testbed.core.kinds import Part, lookup_folder

# Both families are built on the estimators, so they are named here and loaded on first use.
FAMILIES = ("testbed.worlds.predictions:Prediction", "testbed.models:Model")

ImputedFrom = Literal["another_draw", "cross_fit", "same_draw"]


def as_imputation(given: Any, context: dict[str, Any] | None = None) -> Part:
    """`popularity` and `random` name the predictions, since those models estimate no relevance."""
    prediction, model = (pkgutil.resolve_name(name) for name in FAMILIES)
    if isinstance(given, Part):
        family = prediction if isinstance(given, prediction) else model
    else:
        kind = given.get("kind") if isinstance(given, Mapping) else given
        if ":" not in str(kind) and str(kind).strip().lower() not in prediction.kinds | model.kinds:
            raise ValueError(f"Name a prediction or a model. {suggest(kind, prediction.kinds | model.kinds)}")
        try:
            prediction._lookup(kind, lookup_folder(context))
            family = prediction
        except InputError:
            family = model
    chosen = family.model_validate(given, context=context)
    if family is model and (chosen.needs()[1] or chosen.kind in ("ceiling", "scores")):
        raise ValueError(f"'{chosen.name}' cannot impute. Use a model that is fitted to clicks, or `kind: file`.")
    return chosen


def _validate(given: Any, info: ValidationInfo) -> Part | None:
    return None if given is None else as_imputation(given, info.context)


Imputation = Annotated[Any, PlainValidator(_validate, json_schema_input_type=str | dict[str, Any] | None)]
