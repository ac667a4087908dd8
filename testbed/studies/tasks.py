"""A task is a pure function of its arguments, and a failure is a result like any other."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from testbed.core.arrays import Array
from testbed.core.costs import Cost
from testbed.core.errors import FitError, InputError

Output = dict[str, pd.DataFrame | Array]


@dataclass(frozen=True)
class Failure:
    """`part` names what failed, if it is less than the whole task."""

    message: str
    trace: str = ""
    part: str = ""


@dataclass(frozen=True)
class Incomplete:
    """What a task could still give. It is never stored."""

    output: Output
    failures: list[Failure]


@dataclass(frozen=True)
class Task:
    """`tags` become columns of its tables, and `if_failed` stands in for its output after a failure."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    cost: Cost
    title: str
    tags: dict[str, Any] = field(default_factory=dict)
    if_failed: Output = field(default_factory=dict)


def attempt(function: Callable[..., Any], *arguments: object) -> Output | Incomplete:
    try:
        return function(*arguments)
    except (FitError, InputError) as error:
        return Incomplete({}, [Failure(str(error))])
    except (Exception, SystemExit) as error:
        return Incomplete({}, [Failure(f"{type(error).__name__}: {error}", traceback.format_exc())])
