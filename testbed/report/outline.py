"""The report's blocks, in order."""

from collections.abc import Iterator

from testbed.display.blocks import Block, Code, Findings, Heading, Table, Text
from testbed.display.numbers import count, listing
from testbed.display.parts import scenario_yaml
from testbed.finished import Run, shown
from testbed.report.overview import findings, headline_tables, presenters

SETTING = Text(
    "A user is exposed to an item with chance θ and finds it relevant with chance γ. A click Y needs both, and "
    "only clicks are observed (Saito, Yaginuma, Nishino, Sakata and Nakata, WSDM 2020)."
)


def subtitle(run: Run) -> str:
    parts = [part for presenter in presenters(run) for part in presenter.subtitle()]
    parts += [f"{run.worlds} worlds"] if run.worlds > 1 else []
    parts += [f"{run.key_title(key)}: {_values(run, key)}" for key in run.swept]
    return " · ".join(dict.fromkeys([*parts, f"seed {run.points[-1]['scenario']['seed']}"]))


def outline(run: Run) -> list[Block]:
    studies, headline = presenters(run), headline_tables(run)
    blocks: list[Block] = [Heading("Findings"), Findings(findings(run)), *headline]
    blocks += [block for study in studies for block in study.section() if block and block not in headline]
    blocks += [*_failures(run), Heading("Methods"), SETTING]
    for study in studies:
        blocks += [block for block in study.methods() if block not in blocks]
    return [*blocks, *_reproduction(run)]


def _values(run: Run, key: str) -> str:
    values = [shown(value) for value in run.values_of(key)]
    return ", ".join(values) if len(values) <= 6 and sum(map(len, values)) < 60 else count(len(values), "value")


def _failures(run: Run) -> Iterator[Block]:
    if len(run.failures):
        yield Heading("Failed tasks")
    for failure in run.failures.drop_duplicates("message").head(10).itertuples():
        yield Text(f"{failure.task}: {failure.message}")
        if failure.traceback:
            yield Code(failure.traceback.rstrip())


def _reproduction(run: Run) -> Iterator[Block]:
    yield Heading("How to reproduce")
    yield Text("Save this scenario, which includes any overrides, as scenario.yaml, and run: testbed run scenario.yaml")
    yield Code(scenario_yaml(run).rstrip())
    if keys := [f"“{run.key_title(key)}” is {key}" for key in run.swept if run.key_title(key) != key]:
        yield Text(f"In this scenario, {listing(keys)}.")
    versions = ", ".join(f"{name} {version}" for name, version in run.manifest["versions"].items())
    yield Text(f"Made with {versions}. manifest.json has every option with its default filled in.")
    if sources := run.manifest["inputs"] | run.manifest["plugins"]:
        rows = [[name, (digest or "no source file")[:16]] for name, digest in sources.items()]
        yield Table("inputs", "Input files and plug-ins.", ["Input", "SHA-256 begins"], rows, 2)
