"""A failure is a result like any other, and a broken estimator takes no other with it."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass

from testbed.errors import FitError, InputError
from testbed.estimators import Estimator
from testbed.kinds import Part, walk
from testbed.runs.plan import Task
from testbed.runs.work import Tables
from testbed.studies.audit.options import Audit


@dataclass(frozen=True)
class Failure:
    message: str
    trace: str = ""


@dataclass(frozen=True)
class Salvaged:
    """An audit's tables without its broken estimators, and their failures by label. It is never stored."""

    tables: Tables
    failures: dict[str, Failure]


Outcome = Tables | Salvaged | Failure


def attempt(function: Callable[..., Outcome], *arguments: object) -> Outcome:
    try:
        return function(*arguments)
    except (FitError, InputError) as error:
        return Failure(str(error))
    except (Exception, SystemExit) as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


def outcome_of(task: Task) -> Outcome:
    """Estimators share one pass for speed, but no row depends on another estimator, so any can be left out."""
    outcome = attempt(task.function, *task.arguments)
    *world, audit = task.arguments
    if not (isinstance(outcome, Failure) and isinstance(audit, Audit) and len(audit.estimators) > 1):
        return outcome

    def with_only(estimators: list[Estimator]) -> Outcome:
        return attempt(task.function, *world, audit.model_copy(update={"estimators": estimators}))

    failures = {}
    for suspect in sorted(audit.estimators, key=_is_all_built_in):
        if isinstance(alone := with_only([suspect]), Failure):
            failures[suspect.name] = alone
            others = [estimator for estimator in audit.estimators if estimator.name not in failures]
            if others and isinstance(tables := with_only(others), dict):
                return Salvaged(tables, failures)
    # If all fail alike, the fault lies in what they share: the world or a prediction.
    each_its_own = len(failures) == len(audit.estimators) and len({own.message for own in failures.values()}) > 1
    return Salvaged({}, failures) if each_its_own else outcome


def _is_all_built_in(estimator: Estimator) -> bool:
    return all(part.is_built_in for part in walk(estimator) if isinstance(part, Part))
