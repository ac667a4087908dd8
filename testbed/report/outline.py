"""The report's sections, in order."""

from collections.abc import Iterator

from testbed.report import audit_text, model_text
from testbed.report.blocks import Block, Code, Findings, Heading, Text
from testbed.report.diagnosis_text import log_section
from testbed.report.figures import sampling, sweeps, tradeoffs
from testbed.report.figures.models import model_scores
from testbed.report.figures.world import data_figure, world_figure
from testbed.report.methods import methods, reproduction
from testbed.report.numbers import count, number, percent, shown
from testbed.report.overview import findings, headline_tables
from testbed.report.run import Run


def subtitle(run: Run) -> str:
    parts = []
    if "world" in run.tables:
        world = run.at_focus("world").iloc[0]
        parts.append(f"{count(int(world['users']), 'user')} × {count(int(world['items']), 'item')}")
    for table in ("audit", "metric_audit"):
        if table in run.tables:
            parts.append(f"{count(int(run.at_focus(table).replications.iloc[0]), 'draw')} of clicks")
    parts += [f"{key} swept over {_values(run, key)}" for key in run.swept]
    return " · ".join(dict.fromkeys([*parts, f"seed {run.points[-1]['scenario']['seed']}"]))


def outline(run: Run) -> list[Block]:
    opening: list[Block] = [Heading("Findings"), Findings(findings(run))]
    sections = log_section, _setting, _audit, _tradeoffs, _metric_audit, _models, _failures, methods, reproduction
    return [*opening, *headline_tables(run), *(block for section in sections for block in section(run) if block)]


def _values(run: Run, key: str) -> str:
    values = [shown(value) for value in run.values_of(key)]
    return ", ".join(values) if len(values) <= 6 and sum(map(len, values)) < 60 else count(len(values), "value")


def _setting(run: Run) -> Iterator[Block]:
    if "data" in run.tables:
        yield Heading("The data")
        yield from map(Text, run.at_focus("data").note)
        yield data_figure(run)
    if "world" in run.tables:
        world, options = run.at_focus("world").iloc[0], run.scenario("world")["world"]
        text = (
            f"Exposure θ averages {number(world.mean_theta, 2)} and runs from {number(world.min_theta, 2)} to "
            f"{number(world.max_theta, 2)}. Relevance γ averages {number(world.mean_gamma, 2)}. A draw has about "
            f"{number(world.expected_clicks)} clicks"
        )
        text += (
            f", {percent(world.top_tenth_share)} of them on the top tenth of items." if world.expected_clicks else "."
        )
        text += f" {percent(world.unexposed_share)} of cells are never exposed." * bool(world.unexposed_share)
        text += f" Relevant items are {options['confounding']:g} times likelier to be seen." * (
            options["confounding"] != 1
        )
        if (noise := options["click_noise"]) != {"relevant": 1, "irrelevant": 0}:
            text += " A seen item is clicked with chance {relevant:g} if relevant, else {irrelevant:g}.".format(**noise)
        yield Heading("The world")
        if run.swept:
            yield Text(
                f"Figures and tables that show one setting show the sweep's last: {run.setting(run.focus('world'))}."
            )
        yield Text(text)
        yield world_figure(run)


def _drawable(run: Run) -> bool:
    """Figures show shares of the ideal loss, which need it to be above 0."""
    return "audit" in run.tables and bool((run.at_focus("audit").ideal > 0).all())


def _audit(run: Run) -> Iterator[Block]:
    if "audit" in run.tables:
        yield Heading("Are the losses unbiased?")
        if "diagnosis" in run.tables:
            yield audit_text.verdict_table(run, "audit")
        if _drawable(run):
            if run.at_focus("audit").prediction.nunique() > 1:
                yield Text("Biases can cancel, so a figure of one prediction shows the one with the largest mean RMSE.")
            yield from (sampling.distributions(run), sampling.bias_intervals(run, "audit"), sampling.running_means(run))
        yield from audit_text.detail_tables(run, "audit")


def _tradeoffs(run: Run) -> Iterator[Block | None]:
    if not _drawable(run):
        return

    def at_same_point(table: str) -> bool:
        return table in run.tables and run.focus(table) == run.focus("audit")

    yield Heading("What do bias and variance cost?")
    yield tradeoffs.bias_and_variance(run)
    yield from sweeps.audit_curves(run, "audit")
    if len(run.swept) > 1 and "lowest_rmse" in run.tables:
        yield sweeps.break_even_map(run)
    if at_same_point("popularity_split"):
        yield tradeoffs.popularity_split(run)
    if at_same_point("clipping"):
        yield from (tradeoffs.clipping_curve(run), audit_text.best_floor_table(run))
    if at_same_point("propensities"):
        yield audit_text.propensity_table(run)
    if at_same_point("limits"):
        yield audit_text.limits_table(run)


def _metric_audit(run: Run) -> Iterator[Block]:
    if "metric_audit" in run.tables:
        yield Heading("Can offline metrics be trusted?")
        yield sampling.bias_intervals(run, "metric_audit")
        if "ranker_choice" in run.tables:
            yield audit_text.choice_table(run)
        yield from sweeps.audit_curves(run, "metric_audit")
        yield from audit_text.detail_tables(run, "metric_audit")


def _models(run: Run) -> Iterator[Block | None]:
    if "fits" not in run.tables:
        return
    yield Heading("Do the models rank better?")
    if "benchmark" in run.tables:
        yield Text(model_text.protocol_text(run))
        if model_text.metrics_of(run):
            yield model_scores(run)
            yield from sweeps.model_curves(run)
        else:
            yield Text(f"No metric has a value: {'; '.join(run.at_focus('benchmark').note.unique())}.")
        headlines = [table.name for table in headline_tables(run)]
        for part in model_text.SLICE_TITLES:
            yield from (table for table in model_text.score_tables(run, part) if table.name not in headlines)
        yield model_text.difference_table(run)
    yield model_text.tuning_table(run)


def _failures(run: Run) -> Iterator[Block]:
    if "failures" in run.tables:
        yield Heading("Failed tasks")
        for failure in run.tables["failures"].drop_duplicates("message").head(10).itertuples():
            yield Text(f"{failure.task}: {failure.message}")
            if failure.traceback:
                yield Code(failure.traceback.rstrip())
