"""The `testbed` command. Heavy modules load inside each command, so that `--help` is instant."""

import atexit
import gc
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from testbed.core.errors import InputError, say, suggest
from testbed.core.spelling import spell_out_missing_signs

if TYPE_CHECKING:
    from testbed.core.finished import Run

app = typer.Typer(
    help="Is a debiasing loss unbiased, what does it cost in variance, and does its model rank better?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

MAX_REQUESTS = 10**6
# Just under 32 MiB, which is the most that glibc's `malloc` adapts to.
KEPT_BYTES = 2**25 - 2**16

ScenarioPath = Annotated[Path, typer.Argument(help="A scenario YAML file.")]
Out = Annotated[Path | None, typer.Option(help="The run's folder. [default: reports/<name>]", metavar="DIR")]
Jobs = Annotated[int | None, typer.Option(help="Cores to use. [default: all]", metavar="N")]
Set = Annotated[list[str] | None, typer.Option("--set", help="Change any key; may be repeated.", metavar="KEY=VALUE")]
DataDir = Annotated[
    Path | None, typer.Option(help="Where relative paths start. [default: the scenario's folder]", metavar="DIR")
]
Threshold = Annotated[float | None, typer.Option(help="The least value that counts as a click.")]
Column = Annotated[
    list[str] | None,
    typer.Option("--column", help="Name a log's column, as in user=uid or random=is_explore.", metavar="ROLE=NAME"),
]
Separator = Annotated[str | None, typer.Option(help="The text between the log's cells.")]


@app.callback()
def _before_any_command() -> None:
    spell_out_missing_signs()
    # Libraries make a great many objects that live to the end. Searching them for cycles takes a second of each run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Tasks give BLAS one thread. It would still start one for each core, here and in every fork, and let them spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once glibc has freed so much at once, it keeps a block's memory for the next and need not fault it in again.
    bytes(KEPT_BYTES)


@app.command()
def run(
    scenario: ScenarioPath,
    out: Out = None,
    jobs: Jobs = None,
    assignments: Set = None,
    data_dir: DataDir = None,
    scheduler: Annotated[str | None, typer.Option(help="Run on this Dask cluster.", metavar="ADDRESS")] = None,
) -> None:
    """Run a scenario and write its reports. Repeat the command to resume."""
    with _exit_statuses():
        from testbed.runs.runner import default_folder, run_sweep
        from testbed.scenario.sweep import load, parse_overrides

        sweep = load(scenario, parse_overrides(assignments or []), data_dir)
        folder = out.expanduser() if out else default_folder(sweep.name)
        _conclude(run_sweep(sweep, folder, jobs, scheduler, as_command=True), folder)


@app.command()
def diagnose(
    log: Annotated[Path, typer.Argument(help="A log of clicks or impressions, or a rating file.")],
    sample: Annotated[
        Path | None, typer.Option("--random", help="Randomly exposed user,item,click rows.", metavar="FILE")
    ] = None,
    threshold: Threshold = None,
    columns: Column = None,
    separator: Separator = None,
    out: Out = None,
    jobs: Jobs = None,
    assignments: Set = None,
) -> None:
    """Should I use IPS on this log? Writes the reports, and the scenario that it ran as diagnosis.yaml."""
    with _exit_statuses():
        from testbed.scenario.sweep import parse_overrides
        from testbed.studies.diagnose import diagnosis_scenario

        reading = _reading(threshold, columns, separator)
        overrides = parse_overrides(assignments or [])
        scenario = diagnosis_scenario(f"diagnosis of {log.stem}", str(log), str(sample or ""), reading, overrides)
        _run_on_log(scenario, overrides, out, jobs)


@app.command()
def evaluate(
    log: Annotated[Path, typer.Argument(help="A log of impressions, with random rows, propensities or arms.")],
    scores: Annotated[
        list[Path] | None, typer.Argument(help="For each ranker, a file of its scores or its probabilities.")
    ] = None,
    reward: Annotated[str | None, typer.Option(help="Also value this column's sum.", metavar="COLUMN")] = None,
    by: Annotated[str | None, typer.Option(help="Compare in each of this column's values.", metavar="COLUMN")] = None,
    since: Annotated[str | None, typer.Option(help="Keep the requests from this time on.", metavar="TIME")] = None,
    threshold: Threshold = None,
    columns: Column = None,
    separator: Separator = None,
    out: Out = None,
    jobs: Jobs = None,
    assignments: Set = None,
) -> None:
    """Which ranker should I ship? Estimates what each earns in a request, and writes the reports."""
    with _exit_statuses():
        from testbed.scenario.sweep import parse_overrides
        from testbed.studies.evaluate.study import scenario_for

        further = {key: value for key, value in {"reward": reward, "by": by, "since": since}.items() if value}
        scenario = scenario_for(log, scores, _reading(threshold, columns, separator) | further)
        _run_on_log(scenario, parse_overrides(assignments or []), out, jobs)


@app.command()
def check(scenario: ScenarioPath, jobs: Jobs = None, assignments: Set = None, data_dir: DataDir = None) -> None:
    """Validate a scenario and print its plan: tasks, cells and memory."""
    with _exit_statuses():
        from testbed.runs.runner import describe_plan
        from testbed.scenario.sweep import load, parse_overrides

        print(describe_plan(load(scenario, parse_overrides(assignments or []), data_dir), jobs))


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A run's folder.", metavar="DIR")]) -> None:
    """Rebuild the reports from stored results."""
    with _exit_statuses():
        from testbed.runs.runner import rebuild

        _conclude(rebuild(folder.expanduser()), folder)


@app.command()
def export(
    scenario: ScenarioPath,
    out: Annotated[Path | None, typer.Option(help="A new folder. [default: exports/<name>]", metavar="DIR")] = None,
    requests: Annotated[
        int, typer.Option(help="For each user, in a ranked world's log.", metavar="N", min=1, max=MAX_REQUESTS)
    ] = 1,
    assignments: Set = None,
    data_dir: DataDir = None,
) -> None:
    """Write each replication's clicks, θ and γ, for other libraries."""
    with _exit_statuses("The export is unfinished: the same command writes it again."):
        from testbed.runs import export as exporting
        from testbed.runs.runner import default_folder
        from testbed.scenario.sweep import load, parse_overrides

        sweep = load(scenario, parse_overrides(assignments or []), data_dir)
        folder = out.expanduser() if out else Path("exports") / default_folder(sweep.name).name
        say(f"Wrote {exporting.export(sweep, folder, requests):,} draw(s). {folder / exporting.INDEX} lists them.")


@app.command("list")
def list_kinds(family: Annotated[str | None, typer.Argument(help="Only this family, such as model.")] = None) -> None:
    """Show every kind with its options."""
    with _exit_statuses():
        from testbed.scenario.reference import FAMILIES, describe_options

        families = {each.family: each for each in FAMILIES}
        if family and family not in families:
            raise InputError(f"Unknown family '{family}'. {suggest(family, families)}")
        for name in [family] if family else families:
            print(name.upper())
            for kind, part in families[name].kinds.items():
                print(f"  {kind}: {part.summary()}")
                for option, default, meaning in describe_options(part):
                    print(f"      {f'{option}: {default}':<26} {meaning}")
            print()


@app.command()
def init(path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.yaml")) -> None:
    """Write a commented starter scenario."""
    try:
        with path.expanduser().open("xb") as stream:
            stream.write((resources.files("testbed") / "scenario" / "starter.yaml").read_bytes())
    except OSError as error:
        say(f"Cannot write {path}: {error.strerror}. Give another path.")
        raise typer.Exit(2) from None
    say(f"Wrote {path}. Next: testbed run {path}")


@app.command()
def schema() -> None:
    """Print a JSON Schema of scenarios, for editors."""
    from testbed.scenario.reference import json_schema

    print(json.dumps(json_schema(), indent=1))


@contextmanager
def _exit_statuses(resume: str = "Finished tasks are stored: the same command resumes.") -> Iterator[None]:
    """Turn each way to stop into a message and an exit status."""
    try:
        yield
    except InputError as error:
        say(str(error))
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        say(f"Interrupted. {resume}")
        raise typer.Exit(130) from None
    except BrokenPipeError:
        raise
    except (OSError, MemoryError) as error:
        say(f"Stopped: {str(error) or 'out of memory'}. {resume}")
        raise typer.Exit(1) from None


def _reading(threshold: float | None, columns: list[str] | None, separator: str | None) -> dict[str, Any]:
    named = {role: name for role, _, name in (column.partition("=") for column in columns or [])}
    flags = {"threshold": threshold, "columns": named or None, "separator": separator}
    return {key: value for key, value in flags.items() if value is not None}


def _run_on_log(scenario: dict[str, Any], overrides: dict[str, Any], out: Path | None, jobs: int | None) -> None:
    """Run a scenario that the user has not seen, so that a message about its `data` must name flags."""
    from testbed.runs.runner import default_folder, run_sweep
    from testbed.scenario.sweep import load

    try:
        sweep = load(scenario, overrides)
    except InputError as error:
        hint = "Here those keys are --threshold, --separator, --column ROLE=NAME and --set data.KEY=VALUE."
        text = str(error).replace("scenario: data: ", "").replace("scenario: diagnosis: ", "")
        raise InputError(f"{text}\n{hint}" if "`" in text else text) from None
    folder = out.expanduser() if out else default_folder(sweep.name)
    _conclude(run_sweep(sweep, folder, jobs, as_command=True), folder)


def _conclude(finished: "Run", folder: Path) -> None:
    from testbed.report.terminal import summary
    from testbed.studies.registry import problems

    print(summary(finished))
    say(f"Reports: {folder / 'report.html'} and {folder / 'report.pdf'}")
    for failure in finished.failures.drop_duplicates("message").itertuples():
        if failure.traceback:
            say(f"\nIn the task '{failure.task}':\n{failure.traceback}")
    if found := problems(finished):
        say("\n".join(found))
        raise typer.Exit(1)
