"""Curves along each swept key, and the map of which estimator wins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from testbed.report.blocks import Picture
from testbed.report.figures import canvas
from testbed.report.figures.canvas import FAINT, INK, look
from testbed.report.figures.sampling import featured
from testbed.report.model_text import SLICE_TITLES, lead_metrics, model_name, privileges_note
from testbed.report.numbers import metric_title, shown
from testbed.report.run import Run, short_key
from testbed.studies.verdicts.result import with_shares

MAX_COLUMNS = 3


@dataclass(frozen=True)
class Along:
    """One swept key on the x axis, and a column of panels for some values of the next key."""

    run: Run
    key: str

    @property
    def across(self) -> str | None:
        return next((key for key in self.run.swept if key != self.key), None)

    @property
    def held(self) -> list[str]:
        return [key for key in self.run.swept if key not in (self.key, self.across)]

    def columns(self, rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
        for key in self.held:
            rows = rows[rows[key] == self.run.values_of(key)[-1]]
        if self.across is None:
            return [("", rows)]
        values = self.run.values_of(self.across)
        chosen = [
            values[index] for index in np.unique(np.linspace(0, len(values) - 1, MAX_COLUMNS).round().astype(int))
        ]
        return [(f"{short_key(self.across)} = {shown(value)}", rows[rows[self.across] == value]) for value in chosen]

    def note(self) -> str:
        text = f" Held at {self.run.setting(len(self.run.points) - 1, self.held)}." if self.held else ""
        if self.across and (total := len(self.run.values_of(self.across))) > MAX_COLUMNS:
            text += f" Columns show the first, middle and last of {total} values of {short_key(self.across)}."
        return text

    def draw(
        self, axes: Axes, rows: pd.DataFrame, method: str, column: str, band: tuple[str, str] | None = None
    ) -> None:
        values = self.run.values_of(self.key)
        numeric = not isinstance(values[0], str)
        for label, own in rows.groupby(method, sort=False):
            own = own.assign(x=own[self.key] if numeric else own[self.key].map(values.index)).sort_values("x")
            style = look(self.run, str(label))
            axes.plot(own.x, own[column], ls="-" if numeric else ":", **style)
            if band:
                axes.vlines(own.x, own[band[0]], own[band[1]], color=style["color"], lw=1)
        if numeric and min(values) > 0 and max(values) / min(values) >= 20:
            canvas.plain_log(axes, "x")
        elif not numeric:
            names = [canvas.wrap(value, 16) for value in values]
            axes.set_xticks(range(len(values)), names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_xlabel(canvas.wrap(short_key(self.key), 32))


def _grid(along: Along, rows: pd.DataFrame, quantities: int) -> tuple[Any, list[list[tuple[Axes, pd.DataFrame]]]]:
    """For each quantity, its panels with their rows. With one swept key the quantities stand side by side."""
    columns = along.columns(rows)
    if len(columns) == 1:
        figure, axes = canvas.panels(quantities, 2, 2.5)
    else:
        figure, axes = canvas.panels(quantities * len(columns), len(columns), 2.0, sharey="row")
    for panel, (title, _) in zip(axes, columns, strict=False):
        panel.set_title(canvas.wrap(title, 32))
    return figure, [
        [(axes[n * len(columns) + m], own) for m, (_, own) in enumerate(columns)] for n in range(quantities)
    ]


def audit_curves(run: Run, table: str) -> Iterator[Picture]:
    rows = with_shares(run.tables[table])
    if table == "audit":
        chosen, words = featured(run)
        rows = rows[rows.prediction.isin(chosen.prediction) & rows.loss.isin(chosen.loss)]
    else:
        last = run.at_focus(table).iloc[0]
        rows, words = (
            rows[(rows.ranker == last.ranker) & (rows.metric == last.metric)],
            f"ranker {last.ranker}, {metric_title(last.metric)}",
        )
    for index, key in enumerate(run.swept, 1):
        along = Along(run, key)
        figure, (bias_panels, error_panels) = _grid(along, rows, 2)
        for axes, own in bias_panels:
            axes.axhline(0, color=FAINT, lw=0.8)
            along.draw(axes, own, "estimator", "bias")
        for axes, own in error_panels:
            along.draw(axes, own.assign(error=own.error.where(own.error > 1e-9)), "estimator", "error")
        canvas.signed_log(bias_panels[0][0], "y", rows.bias)
        canvas.plain_log(error_panels[0][0], "y", shares=True)
        bias_panels[0][0].set_ylabel("Bias")
        error_panels[0][0].set_ylabel("RMSE")
        canvas.legend(figure, {run.title(label): look(run, label) for label in rows.estimator.unique()})
        caption = f"Bias and RMSE along {key}, as shares of the true value ({words}).{along.note()}"
        yield canvas.picture(figure, f"{table}_sweep_{index}", caption, f"Curves of bias and RMSE along {key}.")


def model_curves(run: Run) -> Iterator[Picture]:
    rows = run.tables["benchmark"]
    for index, key in enumerate(run.swept, 1):
        along = Along(run, key)
        for metric in lead_metrics(run)[:1]:
            own = rows[rows.metric == metric]
            yield _model_curve(along, own, "mean", ("ci_low", "ci_high"), metric_title(metric), f"models_sweep_{index}")
        if "oracle_ratio" in rows:
            own, band = rows.dropna(subset="oracle_ratio"), ("oracle_ratio_low", "oracle_ratio_high")
            yield _model_curve(
                along, own, "oracle_ratio", band, "Log loss relative to the oracle", f"oracle_sweep_{index}"
            )


def _model_curve(
    along: Along, rows: pd.DataFrame, column: str, band: tuple[str, str], title: str, name: str
) -> Picture:
    figure, by_slice = _grid(along, rows, 2)
    for (part, words), own_panels in zip(SLICE_TITLES.items(), by_slice, strict=True):
        for axes, own in own_panels:
            along.draw(axes, own[own["slice"] == part], "model", column, band)
        own_panels[0][0].set_ylabel(canvas.wrap(f"{title}, {words}", 28))
    canvas.legend(figure, {model_name(along.run, label): look(along.run, label) for label in rows.model.unique()})
    caption = f"{title} along {along.key}, with 95% intervals.{along.note()}{privileges_note(along.run)}"
    return canvas.picture(figure, name, caption, f"Curves of {title} for each model along {along.key}.")


def break_even_map(run: Run) -> Picture | None:
    chosen, _ = featured(run)
    along, rows = Along(run, run.swept[0]), run.tables["lowest_rmse"]
    rows = rows[(rows.prediction == chosen.prediction.iloc[0]) & (rows.loss == chosen.loss.iloc[0])]
    for key in along.held:
        rows = rows[rows[key] == run.values_of(key)[-1]]
    labels, keys = list(rows.estimator[rows.lowest].unique()), run.swept[:2]
    if rows.estimator.nunique() < 2:
        return None
    xs, ys = (
        run.values_of(key) if isinstance(run.values_of(key)[0], str) else sorted(run.values_of(key)) for key in keys
    )

    def grid(own: pd.DataFrame, column: str) -> Any:
        return own.pivot(index=keys[1], columns=keys[0], values=column).reindex(index=ys, columns=xs).to_numpy(float)

    best = rows[rows.lowest]
    winners = grid(best.assign(winner=best.estimator.map(labels.index)), "winner")
    figure, (axes,) = canvas.panels(1, 1, min(5, 1.6 + 0.3 * len(ys)))
    colours = ListedColormap([look(run, label)["color"] for label in labels])
    axes.pcolormesh(
        range(len(xs)), range(len(ys)), winners, cmap=colours, vmin=-0.5, vmax=len(labels) - 0.5, alpha=0.25
    )
    for place, label in enumerate(labels):
        axes.plot(*np.nonzero(winners == place)[::-1], ls="", **look(run, label))
    # Between winners only, so that both sides of a border draw the same line.
    errors = np.log(np.maximum([grid(rows[rows.estimator == label], "rmse") for label in labels], 1e-300))
    for place in range(len(labels) - 1):
        lead = errors[place] - np.fmin.reduce(np.delete(errors, place, axis=0))
        if (lead < 0).any() and (lead > 0).any():
            axes.contour(lead, [0], colors=INK, linewidths=1.3)
    for axis, values, key in zip((axes.xaxis, axes.yaxis), (xs, ys), keys, strict=True):
        step = -(-len(values) // 12)
        axis.set_ticks(range(0, len(values), step), [canvas.wrap(shown(value), 14) for value in values[::step]])
        axis.set_label_text(short_key(key))
    axes.grid(False)
    entries = {run.title(label): look(run, label) | {"ls": ""} for label in labels}
    canvas.legend(figure, entries | ({"Break-even": {"color": INK}} if len(labels) > 1 else {}))
    caption = (
        f"The estimator with the lowest RMSE (prediction {chosen.prediction.iloc[0]}, {chosen.loss.iloc[0]} loss). The "
        "break-even line interpolates the ratio of RMSEs between the marked settings; a tie goes to the first listed."
    )
    caption += f" Held at {run.setting(len(run.points) - 1, along.held)}." * bool(along.held)
    return canvas.picture(figure, "break_even", caption, "A map over two swept keys, coloured by the best estimator.")
