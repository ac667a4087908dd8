"""What `tune` may say: for each option, a list of values or a range."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import PlainValidator, ValidationError, model_validator

from testbed.core.errors import suggest
from testbed.core.kinds import Options, explain, leaf_types, mistake, refuse

MAX_CANDIDATES = 1000
NOT_TUNABLE = {"label", "propensity", "estimator", "tune", "trials", "holdout", "select"}

AnyOptions = TypeVar("AnyOptions", bound=Options)


class Range(Options):
    """Numbers from `low` to `high`. With `log`, every doubling gets the same attention."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`. For one value, give just that value.")
        if self.log and self.low <= 0:
            raise ValueError("A `log` range cannot reach 0. Raise `low`, or remove `log`.")
        return self

    def at(self, share: float) -> float:
        """The number that lies this share of the way along."""
        if self.log:
            return self.low * (self.high / self.low) ** share
        return self.low + (self.high - self.low) * share


Space = dict[str, list[Any] | Range]


def as_space(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else False
    if not isinstance(value, dict):
        raise ValueError("Give values to try, as in {l2: [10, 30, 100]} or {l2: {low: 1, high: 100}}, or false.")
    space: Space = {}
    for name, values in value.items():
        if isinstance(values, Mapping) and values.keys() & Range.model_fields.keys():
            try:
                values = Range.model_validate(values)
            except ValidationError as error:
                refuse([mistake((str(name), *found["loc"]), explain(found)) for found in error.errors()])
        space[str(name)] = values if isinstance(values, list | Range) else [values]
    return space


Tune = Annotated[dict[str, Any] | Literal[False], PlainValidator(as_space, dict[str, Any] | bool)]


def ranges_of(space: Space) -> dict[str, Range]:
    return {name: values for name, values in space.items() if isinstance(values, Range)}


def grid_of(space: Space) -> list[dict[str, Any]]:
    """Every combination of the listed values."""
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def extremes(values: list[Any] | Range) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def is_whole(model: Options, name: str) -> bool:
    return float not in leaf_types(type(model).model_fields[name].annotation)


def with_settings(model: AnyOptions, settings: dict[str, Any]) -> AnyOptions:
    """The model with these options fixed, and nothing left under `tune`."""
    if not settings:
        return model
    current = {name: getattr(model, name) for name in model.options() if name != "tune"}
    return model.model_validate(current | settings)


def corners(model: AnyOptions, space: Space) -> list[AnyOptions]:
    """The model at each point of the grid, with every range at its low end and then at its high end."""
    ranges = ranges_of(space)
    ends = [{name: span.low for name, span in ranges.items()}, {name: span.high for name, span in ranges.items()}]
    return [with_settings(model, point | end) for point in grid_of(space) for end in (ends if ranges else [{}])]


def check_space(model: Options, space: Space, tunable: list[str]) -> None:
    """Refuse a space that the model cannot be tuned over. The model's validator calls this."""
    mistakes = []
    for name, values in space.items():
        if name not in tunable or not values:
            cure = suggest(name, tunable) if values else "Give at least one value."
            mistakes.append(mistake(("tune", name), f"This cannot be tuned. {cure}"))
            continue
        field = type(model).model_fields[name]
        unset = extremes(values)[0] if field.is_required() else field.get_default(call_default_factory=True)
        if getattr(model, name) != unset:
            mistakes.append(mistake((name,), "This is also under `tune`, which would override it. Keep one."))
        if isinstance(values, Range) and not {int, float} & leaf_types(field.annotation):
            mistakes.append(mistake(("tune", name), "Only a number takes a range. List the values to try."))
    if math.prod(len(values) for values in space.values() if isinstance(values, list)) > MAX_CANDIDATES:
        mistakes.append(mistake(("tune",), f"The grid has over {MAX_CANDIDATES} points. Try fewer values."))
    refuse(mistakes)
    try:
        corners(model, space)
    except ValidationError as error:
        refuse([mistake(("tune", *found["loc"]), explain(found)) for found in error.errors()])
