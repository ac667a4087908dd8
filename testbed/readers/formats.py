"""The options that say how to read a log."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from testbed.core.kinds import Count, Options
from testbed.readers.columns import Columns


class Filter(dict[str, Any]):
    """A dict that can be hashed, since what was read is cached by its options."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _as_texts(given: object) -> tuple[str, ...]:
    values = given if isinstance(given, list | tuple) else [given]
    if not values or any(value is None or isinstance(value, dict | list | set) for value in values):
        raise ValueError("Give a value or a list of values.")
    return tuple(map(str, values))


Cell = str | float | bool
CellTexts = Annotated[tuple[str, ...], BeforeValidator(_as_texts, json_schema_input_type=Cell | list[Cell])]
Separator = Annotated[
    str, Field(pattern=r"^[\t !#-~]{1,3}$"), BeforeValidator(lambda text: "\t" if text in ("tab", "\\t") else text)
]


class LogFormat(Options):
    """How to read a file, where the file does not show it."""

    columns: Columns = Columns()
    """Which columns hold what."""
    separator: Separator | None = None
    """The text between cells."""
    header: bool | None = None
    """Whether the first row names the columns."""
    layout: Literal["log", "matrix", "lists", "counted_lists"] | None = None
    """A row per event, or a row per user: ratings with 0 for none, the user then items, or a count then items."""
    where: Annotated[dict[str, CellTexts], AfterValidator(Filter)] = Filter()
    """Keep only the rows in which each of these columns has this value, or one of this list."""

    def log_format(self) -> "LogFormat":
        """These options alone, for a class that has others too."""
        return LogFormat(**{name: getattr(self, name) for name in LogFormat.model_fields})


class ClickFormat(LogFormat):
    threshold: float | None = None
    """The least value that is a click; by default 4 for star ratings. Feedback of 0 or 1 needs none."""
    clicks: CellTexts | None = None
    """The values of the feedback that are clicks, as in `[click, buy]`, in place of a `threshold`."""
    repeats: Literal["merge"] | None = None
    """`merge` confirms that rows which repeat a pair become one, with their largest propensity."""
    impressions: bool | None = None
    """Whether each row is an impression in some request; by default, if it has requests or `columns` says so."""
    propensity_of: Literal["request", "slot"] = "request"
    """Whether an impression's propensity is the chance that its request shows the item, or that its very slot does."""
    candidate_count: Count | None = None
    """How many items each request could have shown, if that is not the whole catalogue and no column says it."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.clicks and self.threshold is not None:
            raise ValueError("`clicks` and `threshold` both say what a click is. Keep one.")
        return self

    @property
    def needs_times(self) -> bool:
        return False

    def click_format(self) -> "ClickFormat":
        return ClickFormat(**{name: getattr(self, name) for name in ClickFormat.model_fields})
