"""Sentences and tables about the audits."""

from collections.abc import Iterator

import numpy as np

from testbed.report.blocks import Finding, Table
from testbed.report.numbers import count, listing, metric_title, number, percent, percent_at_most, percent_range
from testbed.report.run import Run
from testbed.studies.audit.options import MAX_REPLICATIONS
from testbed.studies.verdicts import result as conclusions
from testbed.studies.verdicts.result import TOLERANCE, BiasConclusion, OtherTarget, Shares, with_shares

HIDDEN = (
    "† No bias shows for this prediction, but others can show one: the weights are wrong on average, or the "
    "prediction is 0.5 everywhere, which hides wrong weights."
)
TOO_RARE = "‡ The heaviest weights are drawn too rarely for the simulated figures and their errors to be trusted."
OTHER_TARGET = "§ The target is not the plain metric: IPS recall pools all users, and self-normalised DCG is a share."
TARGETS = {"pooled": "recall pooled over users", "normalised": "DCG as a share of each user's total relevance"}
TONES = dict.fromkeys(("overstates", "understates", "misses"), "biased") | dict.fromkeys(
    ("unbiased", "unbiased_here"), "unbiased"
)


def verdict_findings(run: Run, table: str) -> Iterator[Finding]:
    failed = [label for _, label in run.unjudged(table)]
    for found in map(conclusions.conclude_bias, conclusions.by_estimator(run.tables[table])):
        sentences = [_claim(found), *_caveats(found)]
        if found.estimator in failed:
            sentences.append(f"This leaves out {count(failed.count(found.estimator), 'sweep point')} where it failed.")
        yield Finding(_subject(run, found), " ".join(sentences), TONES.get(found.claim, "inconclusive"))


def _subject(run: Run, found: BiasConclusion) -> str:
    return f"{run.title(found.estimator)} {metric_title(found.metric)}" if found.metric else run.title(found.estimator)


def _claim(found: BiasConclusion) -> str:
    what = "its target" if found.target else "the metric" if found.metric else "the loss"
    within = f" within ±{percent_at_most(found.bound)}" if found.bound > 0 else ""
    given = f", given {found.given}" if found.given else ""
    match found.claim:
        case "overstates" | "understates" | "misses":
            size = _figure(found.biased, signed=found.claim == "misses").replace("sim.", "simulated")
            size = f" by {size}" if found.biased.known else ""
            return f"{found.claim} {what}{size}{_among(found.biased, found)}."
        case "false_alarm":
            return f"the test rejects zero bias{_among(found.biased, found)}, but by chance: the exact bias there is 0."
        case "inconclusive":
            return f"inconclusive{_undecided(found)}"
        case "wrong_weights":
            return f"no bias shows on these predictions{within}, but it is not unbiased."
        case "untested":
            return "no bias shows, but a prediction of 0.5 everywhere hides wrong weights. Audit another prediction."
        case "unbiased_here":
            cases = f"for ranking by {listing(found.rankers)}" if found.metric else "on these predictions"
            return f"no bias shows {cases}{within}{given}; others may differ."
        case "unbiased":
            return f"unbiased{within}{given}."


def _caveats(found: BiasConclusion) -> Iterator[str]:
    if len(found.biased.known) < found.biased.settings:
        yield f"The true value is 0 in {count(found.biased.settings - len(found.biased.known), 'such setting')}."
    if found.biased.settings and found.inconclusive.settings:
        yield f"It is inconclusive{_undecided(found)}"
    if any(abs(share) > TOLERANCE for share in found.unbiased.exact):
        exact = percent_range(found.unbiased.exact, signed=True)
        yield f"Its exact bias is {exact}{_among(found.unbiased, found)}, which passes as within the margin."
    if found.weight_error and TONES.get(found.claim) != "biased":
        yield f"Its expected weights are off by up to {number(found.weight_error, 2)}."
    if found.target:
        yield _target(found.target, metric_title(found.metric))


def _undecided(found: BiasConclusion) -> str:
    text = _among(found.inconclusive, found)
    if found.inconclusive.exact:
        text += f", where its exact bias is {percent_range(found.inconclusive.exact, signed=True)}"
        if len(found.inconclusive.exact) < found.inconclusive.settings:
            text += f" (known in {len(found.inconclusive.exact)})"
    if found.replications_can_decide:
        return f"{text}; about {number(float(f'{found.replications_needed:.2g}'))} replications would decide."
    return f"{text}; even the limit of {MAX_REPLICATIONS:,} replications may not decide."


def _among(part: Shares, found: BiasConclusion) -> str:
    return f" in {part.settings} of {found.settings} settings" if part.settings < found.settings else ""


def _target(target: OtherTarget, metric: str) -> str:
    def span(values: tuple[float, ...]) -> str:
        return " to ".join(dict.fromkeys(number(end) for end in (min(values), max(values))))

    plain = f" ({span(target.metric_values)})" if target.metric_values else ""
    return f"Its target is {TARGETS[target.kind]} ({span(target.values)}), not {metric}{plain}."


def _figure(shares: Shares, signed: bool = False) -> str:
    """Exact and simulated values never share a range."""
    exact, simulated = (
        percent_range(values if signed else map(abs, values), signed) for values in (shares.exact, shares.simulated)
    )
    if not shares.simulated:
        return exact
    return f"{exact} or {simulated} (sim.)" if shares.exact else f"{simulated} (sim.)"


def tradeoff_findings(run: Run) -> Iterator[Finding]:
    lowest = run.tables.get("lowest_rmse")
    if lowest is None or not (found := conclusions.conclude_rmse(lowest, run.tables["audit"])):
        return
    wins = {" ≈ ".join(map(run.title, labels)): times for labels, times in found.wins.items()}
    shares, settings = listing(f"{names} in {times}" for names, times in wins.items()), sum(wins.values())
    text = f"{shares} of {settings} settings." if settings > 1 else f"{listing(wins)}."
    for note, labels in (
        ("Given the true γ", found.given_relevance),
        ("Left out where the heaviest weights were too rare to simulate", found.too_rare),
        ("Left out where it failed", dict.fromkeys(label for _, label in run.unjudged("audit"))),
    ):
        if labels:
            text += f" {note}: {listing(map(run.title, labels))}."
    yield Finding("Lowest RMSE", text)


def choice_findings(run: Run) -> Iterator[Finding]:
    for found in conclusions.conclude_choices(run.at_focus("ranker_choice")):
        shares = listing(f"{run.title(label)} in {_how_often(share)}" for label, share in found.picked_by.items())
        text = (
            f"the truly best ranker{run.where('ranker_choice')}, {found.best_ranker}, is picked by {shares} of draws."
        )
        yield Finding(f"Choosing by {metric_title(found.metric)}", text)


def _how_often(share: float) -> str:
    """Only never and always round to 0% and 100%."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def verdict_table(run: Run, table: str) -> Table:
    groups, body = conclusions.by_estimator(run.tables[table]), []
    for rows in groups:
        found = conclusions.conclude_bias(rows)
        bias, deviation, error = Shares.of(rows, "bias"), Shares.of(rows, "deviation"), Shares.of(rows, "error")
        figures = _figure(bias, signed=True), _figure(deviation), _figure(error)
        body.append([_subject(run, found), _verdict(found), found.given or "clicks only", *figures])
    *fewest, most = sorted({min(map(len, groups)), max(map(len, groups))})
    settings = " to ".join([*map(str, fewest), count(most, "setting")])
    truth = "ideal loss" if table == "audit" else "true value"
    notes = [
        f"Verdicts over {settings} each. Figures are shares of the {truth}, exact unless marked (sim.) as simulated."
    ]
    if (run.tables[table].test == "none").any():
        notes.append("Simulated figures that miss the heaviest weights are left out.")
    audited = "predictions" if table == "audit" else "rankers"
    marks = {"here": f"“Here” means for these {audited} only.", "†": HIDDEN, "§": OTHER_TARGET}
    notes += [note for mark, note in marks.items() if any(mark in row[1] for row in body)]
    header = ["Estimator", "Verdict", "Is given", "Bias", "Std. deviation", "RMSE"]
    return Table(f"{table}_verdicts", " ".join(notes), header, body, 3)


def _verdict(found: BiasConclusion) -> str:
    parts = {"biased": found.biased.settings, "inconclusive": found.inconclusive.settings}
    tally = [
        verdict if times == found.settings else f"{verdict} in {times} of {found.settings}"
        for verdict, times in parts.items()
        if times
    ]
    text = ", ".join(tally) or {"unbiased": "unbiased", "unbiased_here": "unbiased here"}.get(found.claim, "unbiased †")
    return f"{text} §" if found.target else text


def detail_tables(run: Run, table: str) -> Iterator[Table]:
    columns = ["prediction", "loss"] if table == "audit" else ["ranker", "metric"]
    for index, ((first, second), rows) in enumerate(with_shares(run.at_focus(table)).groupby(columns, sort=False), 1):
        body = [
            [
                run.title(row.estimator),
                row.verdict + " †" * row.hidden + " ‡" * (row.test in ("none", "bernstein")),
                number(row.ideal, 4),
                percent(row.exact_bias / row.scale, signed=True),
                f"{percent(row.mc_bias / row.scale, signed=True)} ± {percent(row.mc_se / row.scale)}",
                f"{percent(row.rmse / row.scale)} ± {percent(row.rmse_se / row.scale)}",
                number(0.0 if row.max_weight_error < TOLERANCE else row.max_weight_error, 2),
            ][: 7 if table == "audit" else 6]
            for row in rows.itertuples()
        ]
        subject = (
            f"Prediction {first}, {second} loss" if table == "audit" else f"Ranker {first}, {metric_title(second)}"
        )
        caption = f"{subject}{run.where(table)}. ± is one Monte Carlo standard error."
        caption += " – marks a figure with no closed form." * bool(rows.exact_bias.isna().any())
        caption += f" {HIDDEN}" * bool(rows.hidden.any())
        caption += f" {TOO_RARE}" * bool(rows.test.isin(["none", "bernstein"]).any())
        header = [
            "Estimator",
            "Verdict",
            "True value",
            "Exact bias",
            "Simulated bias",
            "Simulated RMSE",
            "Weight error",
        ]
        yield Table(f"{table}_{index}", caption, header[: len(body[0])], body, 2)


def limits_table(run: Run) -> Table:
    caption = (
        f"The ranking that each loss converges to with unlimited data{run.where('limits')}. An nDCG of 1 means that "
        "its bias, however large, does not hurt the ranking."
    )
    rows = [
        [run.title(row.estimator), f"{row.limit_ndcg:.3f}".replace("nan", "–")]
        for row in run.at_focus("limits").itertuples()
    ]
    return Table("limits", caption, ["Estimator", "nDCG@10 in the limit"], rows)


def propensity_table(run: Run) -> Table:
    body = [
        [
            run.title(row.estimator),
            row.propensity,
            number(row.mean_absolute_error if row.mean_absolute_error > 1e-12 else 0.0, 2),
            number(row.log_rmse, 2),
            number(row.largest_weight),
            f"{number(row.effective_clicks)} of {number(row.expected_clicks)}",
        ]
        for row in run.at_focus("propensities").itertuples()
    ]
    caption = (
        f"Propensities{run.where('propensities')}. The effective number of clicks is (Σw)²/Σw². "
        "An estimated propensity is taken from one draw of clicks."
    )
    header = ["Estimator", "Propensity", "Mean error", "RMS error of log", "Largest weight", "Effective clicks"]
    return Table("propensities", caption, header, body, 2)


def best_floor_table(run: Run) -> Table:
    body = []
    for (prediction, loss), curve in run.at_focus("clipping").groupby(["prediction", "loss"], sort=False):
        best, plain = curve[curve.best].iloc[0], curve.iloc[0]
        errors = [percent(np.sqrt(row.exact_mse) / row.ideal) if row.ideal else "–" for row in (best, plain)]
        body.append([prediction, loss, "none" if best.floor == 0 else number(best.floor, 2), *errors])
    caption = f"The clipping floor with the least exact MSE{run.where('clipping')}, given true propensities."
    caption += " Finding it takes the true γ, and it holds for that prediction only."
    return Table("best_floor", caption, ["Prediction", "Loss", "Best floor", "RMSE there", "RMSE unclipped"], body, 2)


def choice_table(run: Run) -> Table:
    body = [
        [
            run.title(row.estimator),
            metric_title(row.metric),
            row.best_ranker,
            f"{row.picks_best:.1%} ± {row.picks_best_se:.1%}",
        ]
        for row in run.at_focus("ranker_choice").itertuples()
    ]
    caption = (
        f"How often each estimate puts the truly best ranker first{run.where('ranker_choice')}, ± one standard error."
    )
    return Table("ranker_choice", caption, ["Estimator", "Metric", "Truly best", "Picks it"], body, 3)
