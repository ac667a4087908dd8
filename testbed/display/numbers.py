"""Numbers as a reader wants them."""

import math
from collections.abc import Callable, Iterable, Mapping

from testbed.metrics.names import Metric
from testbed.metrics.weighted import Reported

MISSING = "–"
METRIC_TITLES = {
    "ndcg": "nDCG",
    "dcg": "DCG",
    "map": "MAP",
    "auc": "AUC",
    "pooled_auc": "Pooled AUC",
    "log_loss": "Log loss",
    "mse": "MSE",
    "mae": "MAE",
}
WEIGHTING_TITLES = {None: "", "naive": "Naive ", "ips": "IPS ", "snips": "SNIPS "}


def number(value: float, digits: int = 3, signed: bool = False) -> str:
    if not math.isfinite(value):
        return MISSING
    sign = "+" if signed and value else ""
    text = f"{value:{sign},.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.{digits}g}"
    return text.replace("e-0", "e-").replace("-", "−")


def roughly(value: float) -> str:
    """Round to two significant digits, as for a number of rows that would be needed."""
    return number(float(f"{value:.2g}"))


def number_range(values: Iterable[float], digits: int = 3) -> str:
    """Write the range from the least to the most, or one number if they read the same."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(number(end, digits) for end in (ordered[0], ordered[-1])))


def percent(share: float, signed: bool = False, digits: int = 2) -> str:
    """Show significant digits. What is only rounding error shows as 0%."""
    if not math.isfinite(share):
        return MISSING
    return "0%" if abs(share) < 1e-9 else number(100 * share, digits, signed) + "%"


def percent_at_most(share: float) -> str:
    """Round up, because the share is quoted as a bound."""
    if not 1e-9 <= share < math.inf:
        return percent(share)
    unit = 10 ** (math.floor(math.log10(share)) - 1)
    return percent(math.ceil(share / unit - 1e-9) * unit)


def span(low: float, high: float, write: Callable[[float], str]) -> str:
    """Write an interval. It is empty if there is none."""
    if not math.isfinite(low) or math.isnan(high):
        return ""
    return f"{write(low)} or more" if high == math.inf else f"{write(low)} to {write(high)}"


def digits_between(low: float, high: float) -> int:
    """The digits that tell the ends of an interval of shares apart. Its estimate needs as many, to lie inside it."""
    if not high - low > 1e-6:
        return 2
    return next((each for each in (2, 3) if percent(low, digits=each) != percent(high, digits=each)), 4)


def percent_span(low: float, high: float, signed: bool = True) -> str:
    return span(low, high, lambda share: percent(share, signed, digits_between(low, high)))


def fixed(value: float, signed: bool = False, like: float | None = None) -> str:
    """Show three decimals, as metrics are quoted, or up to six if `like` (by default the value) needs more."""
    if not math.isfinite(value):
        return MISSING
    return f"{value:{'+' if signed else ''}z.{_decimals(value if like is None else like)}f}".replace("-", "−")


def with_margin(mean: float, margin: float) -> str:
    """A margin that is not zero never shows as zero."""
    if not math.isfinite(margin):
        return fixed(mean)
    margin = max(margin, 10.0 ** -_decimals(mean)) if margin > 1e-12 else 0.0
    return f"{fixed(mean)} ± {fixed(margin, like=mean)}"


def _decimals(value: float) -> int:
    return min(6, max(3, 1 - math.floor(math.log10(abs(value))))) if abs(value) > 1e-12 else 3


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def metric_title(metric: Metric | Reported) -> str:
    if isinstance(metric, Reported):
        return WEIGHTING_TITLES[metric.weighting] + metric_title(metric.metric)
    return metric.label or METRIC_TITLES.get(metric.measure, metric.measure.title()) + (
        f"@{metric.k}" if metric.k else ""
    )


def listing(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def sentences_if(conditions: Mapping[str, object]) -> str:
    """Join the texts whose condition holds."""
    return " ".join(text for text, holds in conditions.items() if holds)
