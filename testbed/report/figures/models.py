"""The models' scores on all items and on rare ones."""

from testbed.report.blocks import Picture
from testbed.report.figures import canvas
from testbed.report.model_text import SLICE_TITLES, lead_metrics, metrics_of, model_name, privileges_note
from testbed.report.numbers import metric_title
from testbed.report.run import Run


def model_scores(run: Run) -> Picture:
    rows = run.at_focus("benchmark")
    labels = list(rows.model.unique())
    names = [model_name(run, label) for label in labels]
    metrics = list(dict.fromkeys(lead_metrics(run) + [metric for metric in metrics_of(run) if metric == "log_loss"]))
    cases = [(metric, part) for metric in metrics for part in SLICE_TITLES]
    figure, grid = canvas.panels(len(cases), 2, canvas.rows_height(names, 0.19) + 0.1, 0.1, sharey=True)
    for axes, (metric, part) in zip(grid, cases, strict=True):
        for row in rows[(rows.metric == metric) & (rows["slice"] == part)].itertuples():
            place, style = labels.index(row.model), canvas.look(run, row.model)
            axes.plot([row.ci_low, row.ci_high], [place] * 2, color=style["color"], lw=2)
            axes.plot(row.mean, place, **style)
        axes.set_title(f"{metric_title(metric)}, {SLICE_TITLES[part]}" + " (lower is better)" * (metric == "log_loss"))
        axes.locator_params("x", nbins=5)
        canvas.name_rows(axes, names)
    caption = (
        f"Models{run.where('benchmark')}, with 95% intervals. Intervals that overlap can still differ clearly when "
        f"paired.{privileges_note(run)}"
    )
    return canvas.picture(figure, "models", caption, "Each model's score with its interval, on all and rare items.")
