"""Say where in a sweep something holds: `where scale = 1 or shift = 0`, and not `in 9 of 25 settings`."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice, product
from typing import Any

from testbed.core.finished import Run, value_text
from testbed.display.numbers import count

# More would be a list, and no condition.
MOST_BOXES, MOST_VALUES = 3, 5
CORNERS_TRIED = 30

# For each swept key, some of its values.
Box = tuple[tuple[Any, ...], ...]


def conditions(run: Run, points: Mapping[str, Collection[int]]) -> dict[str, str]:
    """Give the condition of each outcome, from its sweep points. The longest comes last, and may be `elsewhere`."""
    found = {outcome: where(run, some) for outcome, some in points.items()}
    order = sorted(found, key=lambda outcome: _length(found[outcome]))
    if len(order) > 1 and sum(map(len, points.values())) == len(run.points) and len(points[order[-1]]) > 1:
        found[order[-1]] = "elsewhere"
    return {outcome: found[outcome] for outcome in order}


def where(run: Run, points: Collection[int]) -> str:
    """The condition that exactly these points meet. It is empty if they are all the points."""
    inside = {_values_at(run, point) for point in points}
    outside = {_values_at(run, point) for point in range(len(run.points))} - inside
    if not outside:
        return ""
    boxes = list(islice(_cover(run, inside), MOST_BOXES + 1))
    exceptions = list(islice(_cover(run, outside), MOST_BOXES + 1))
    if _is_short(run, boxes):
        return _in_words(run, boxes)
    if _is_short(run, exceptions):
        return f"except {_in_words(run, exceptions)}"
    example = f" (such as {_in_words(run, boxes[:1])})" if _is_short(run, boxes[:1]) else ""
    return f"in {len(inside):,} of {count(len(run.points), 'setting')}{example}"


def _length(condition: str) -> tuple[bool, bool, int]:
    """A count is the least telling, and then an exception."""
    return condition.startswith("in "), condition.startswith("except"), len(re.findall("=|,| or | to ", condition))


def _values_at(run: Run, point: int) -> tuple[Any, ...]:
    return tuple(run.points[point]["values"][key] for key in run.swept)


def _axes(run: Run) -> list[list[Any]]:
    listed = map(run.values_of, run.swept)
    return [values if isinstance(values[0], str) else sorted(values) for values in listed]


def _cover(run: Run, inside: set[tuple[Any, ...]]) -> Iterator[Box]:
    """Yield boxes within these points until all are covered, each time the one that adds most."""
    axes = _axes(run)
    left = set(inside)
    while left:
        corners = sorted(left)[:: 1 + len(left) // CORNERS_TRIED]
        grown = [_grown(corner, first, axes, inside) for corner in corners for first in range(len(axes))]
        best = max(grown, key=lambda box: len(left.intersection(product(*box))))
        left.difference_update(product(*best))
        yield best


def _grown(corner: tuple[Any, ...], first: int, axes: list[list[Any]], inside: set[tuple[Any, ...]]) -> Box:
    box = [(value,) for value in corner]
    for key in *range(first, len(axes)), *range(first):
        box[key] = tuple(
            value for value in axes[key] if inside.issuperset(product(*box[:key], [value], *box[key + 1 :]))
        )
    return tuple(box)


def _is_short(run: Run, boxes: list[Box]) -> bool:
    axes = _axes(run)
    limits = (pair for box in boxes for pair in zip(box, axes, strict=True) if len(pair[0]) < len(pair[1]))
    return len(boxes) <= MOST_BOXES and all(len(some) <= MOST_VALUES or _is_run(some, axis) for some, axis in limits)


def _is_run(some: tuple[Any, ...], axis: list[Any]) -> bool:
    is_unbroken = axis.index(some[-1]) - axis.index(some[0]) == len(some) - 1
    return len(some) > 2 and is_unbroken and not isinstance(some[0], str)


def _in_words(run: Run, boxes: list[Box]) -> str:
    def limit(key: str, some: tuple[Any, ...], axis: list[Any]) -> str:
        texts = list(map(value_text, some))
        if _is_run(some, axis):
            return f"{run.key_title(key)} = {texts[0]} to {texts[-1]}"
        return f"{run.key_title(key)} = {' or '.join(filter(None, [', '.join(texts[:-1]), texts[-1]]))}"

    limits = [
        [limit(*each) for each in zip(run.swept, box, _axes(run), strict=True) if len(each[1]) < len(each[2])]
        for box in boxes
    ]
    is_plain = all(len(of_box) == 1 and " or " not in of_box[0] for of_box in limits)
    return "where " + (" or " if is_plain else ", or where ").join(" and ".join(of_box) for of_box in limits)
