"""Is a debiasing loss unbiased, what does it cost in variance, and does its model rank better?"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from testbed.errors import FitError, InputError

if TYPE_CHECKING:
    from testbed.runs.results import Results

__all__ = ["FitError", "InputError", "run"]


def run(
    scenario: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    data_dir: str | Path | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> "Results":
    """Run a scenario and return its tables. Reports and stored results are written only if `out` is given.

    Bad input raises `InputError`. Failed tasks are listed in the result's `problems`, and raise a warning.

    `scenario` is a YAML file or the same as a mapping, and `overrides` sets dotted keys. `jobs` is the number of cores,
    `data_dir` where relative paths start, and `scheduler` the address of a Dask cluster. A long run shows a bar
    on stderr, unless `progress` is false.

    >>> results = run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1)
    >>> set(results.audit.verdict)
    {'biased'}
    """
    # Imported here so that `testbed --help` starts at once.
    import warnings

    from testbed.report.overview import warnings_of
    from testbed.runs.results import Results
    from testbed.runs.runner import run_sweep
    from testbed.scenario.sweep import load

    sweep = load(scenario, overrides, data_dir)
    results = Results(run_sweep(sweep, Path(out).expanduser() if out else None, jobs, scheduler, progress=progress))
    if "failures" in results:
        warnings.warn(f"{results.problems[0]} See the table `failures`.", stacklevel=2)
    for warning in warnings_of(results._run):
        warnings.warn(warning, stacklevel=2)
    return results
