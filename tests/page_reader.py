"""Read a report's page as a person would, and set each claim against the stored verdicts."""

import re
from html.parser import HTMLParser

import numpy as np

from testbed.display.conditions import where
from testbed.display.numbers import metric_title
from testbed.metrics.names import parse_metric
from testbed.studies.benchmark.result import BenchmarkResult

# The test's own reading of the page's words. The longer phrases come first.
PHRASES = {
    "unbiased in theory but unconfirmed": "inconclusive",
    "unconfirmed": "inconclusive",
    "without a firm verdict": "inconclusive",
    "inconclusive": "inconclusive",
    "within the margin only for these predictions": "unbiased",
    "biased for other predictions": "unbiased",
    "untested": "unbiased",
    "unbiased in the cases tried": "unbiased",
    "unbiased here": "unbiased",
    "unbiased": "unbiased",
    "biased": "biased",
    "less than 2% better": None,
    "no gain": None,
    "failed": None,
    "better": "better",
    "worse": "worse",
    "not clearly different": "unclear",
    "unclear": "unclear",
    "not judged": "",
    "withheld": "",
}
PHRASE = "|".join(PHRASES)
MARKS = {"△": "better", "▽": "worse"}


class Page(HTMLParser):
    """`answers` has the opening paragraphs, and `tables` each table's rows by the name of its LaTeX file."""

    def __init__(self, text):
        super().__init__()
        self.answers, self.tables, self.links = [], {}, []
        self._texts = self._rows = None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "a" and not attributes["href"].startswith("#"):
            self.links.append(attributes["href"])
        elif tag == "table":
            name = next(link for link in reversed(self.links) if link.endswith(".tex"))
            self._rows = self.tables.setdefault(name.removeprefix("tables/").removesuffix(".tex"), [])
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th") or attributes.get("class") == "answer":
            self._texts = self.answers if tag == "p" else self._rows[-1]
            self._texts.append("")
        elif tag == "strong" and self._texts is not None:
            self._texts[-1] += "**"

    def handle_endtag(self, tag):
        if tag in ("td", "th", "p"):
            self._texts = None

    def handle_data(self, data):
        if self._texts is not None:
            self._texts[-1] += data


def stored_verdicts(run):
    """By the name and the rival's name: the verdict at each sweep point."""
    found = {}
    for name in "audit", "metric_audit":
        for row in run.tables[name].itertuples() if run.has(name) else ():
            metric = f" {metric_title(parse_metric(row.metric))}" if name == "metric_audit" else ""
            by_point = found.setdefault((run.title(row.estimator) + metric, ""), {})
            order = "unbiased", "inconclusive", "biased"
            by_point[row.point] = max(row.verdict, by_point.get(row.point, "unbiased"), key=order.index)
    gaps = run.tables.get("feedback_total_differences")
    if run.has("differences"):
        lead = BenchmarkResult(run).lead.name
        gaps = run.tables["differences"].query("slice == 'all'")
        gaps = gaps[gaps.metric == lead]
    for row in () if gaps is None else gaps.itertuples():
        found.setdefault((run.title(row.model), run.title(row.baseline)), {})[row.point] = row.verdict
    return found


def _names(text):
    text = re.sub(r" \((given [^)]*|pooled over users|as a share)\)", "", text)
    return [quoted or plain for quoted, plain in re.findall(r"“(.*?)”(?:, | and |$)|(.+?)(?:, | and |$)", text)]


def claims_in_words(answer):
    """Yield the name, the rival, the verdict and the condition of each claim."""
    sentence = re.split(r"(?<=[^\d])\. |(?<=\d)\. (?=[A-Z\d]\D)", answer.partition(", ")[2])[0].removesuffix(".")
    for clause in sentence.split("; "):
        if not (parts := re.fullmatch(rf"(.*?) (?:is|are) ((?:{PHRASE}).*)", clause)):
            continue
        rivals = [""]
        for part in re.split(rf", (?:and )?(?={PHRASE})", parts[2]):
            said = re.fullmatch(
                rf"({PHRASE})(?: (?:than|from|against) (.*?))?(?: ((?:where|except|elsewhere|in \d).*))?", part
            )
            rivals = _names(said[2]) if said[2] else rivals
            yield from ((name, rival, PHRASES[said[1]], said[3] or "") for name in _names(parts[1]) for rival in rivals)


def claims_in_table(rows):
    for subject, verdict, *_ in rows[1:] if rows[0][1] == "Verdict" else ():
        name, _, rival = re.sub(r" \((pooled over users|as a share)\)", "", subject).partition(" against ")
        said = re.fullmatch(rf"({PHRASE}) ?(.*)", verdict)
        yield name, rival, PHRASES[said[1]], said[2]


def disagreements(page, run):
    """Return what is at odds with the tables, and the number of claims that were checked."""
    stored = stored_verdicts(run)
    names = "audit_verdicts", "metric_audit_verdicts", "model_verdicts", "best_model", "feedback_verdicts", "top_earner"
    claims = [claim for name in names if name in page.tables for claim in claims_in_table(page.tables[name])]
    about_verdicts = [each for each in page.answers if each.startswith("As an") or re.match("By (?!the same)", each)]
    claims += [claim for answer in about_verdicts for claim in claims_in_words(answer)]
    claims = [each for each in claims if each[2] is not None and not re.fullmatch(r"\d+ others|the metric", each[0])]
    leaders = _leaders(run)
    wrong = []
    for name, rival, verdict, condition in (each for each in claims if not re.fullmatch(r"\d+ others", each[1])):
        points = [point for point, own in stored.get((name, rival), {}).items() if own == verdict]
        # One stored verdict can have two wordings, each for some of its points.
        is_part = not rival and verdict != "biased" and condition
        # The model with the best mean is compared only where it has that.
        leading = [point for point in points if leaders.get(point) == name]
        allowed = {"elsewhere", *(where(run, some) for some in (points, leading) if some)}
        if not points or not (is_part or condition in allowed):
            wrong.append((name, rival, verdict, condition))
    marked = list(_marks(page, run))
    return wrong + [cell for cell, is_right in marked if not is_right], len(claims) + len(marked)


def _leaders(run):
    if run.has("differences"):
        result = BenchmarkResult(run)
        rows = result.contestants(run.tables["benchmark"], result.lead)
    elif run.has("feedback_totals"):
        rows = (
            run.tables["feedback_totals"]
            .query("model != 'oracle'")
            .sort_values("clicks", ascending=False, kind="stable")
        )
    else:
        return {}
    return rows.groupby("point").model.first().map(run.title).to_dict()


def _marks(page, run):
    if not run.has("differences"):
        return
    result = BenchmarkResult(run)
    metrics = {metric_title(each): each.name for each in result.metrics}
    labels = list(result.scores.model.unique())
    for name, part in ("models_all", "all"), ("models_rare", "rare"):
        header, *rows = page.tables[name]
        gaps = run.tables["differences"].query("slice == @part")
        gaps = gaps[gaps.point == run.focus("benchmark")]
        for column, title in enumerate(header[1:], 1):
            here = gaps[gaps.metric == metrics[title]]
            verdicts = here.set_index(["model", "baseline"]).verdict
            rivals = list(result.contestants(result.scores, result.named_metrics[metrics[title]], part).model)
            baseline = result.baseline or next(iter(rivals), None)
            for label, row in zip(labels, rows, strict=True):
                mark = MARKS.get(row[column].removeprefix("**")[0])
                verdict = verdicts.get((label, baseline))
                others = [verdicts.get((label, rival)) for rival in rivals if rival != label]
                beats_all = label in rivals and set(others) == {"better"}
                is_right = mark == (verdict if verdict in MARKS.values() else None)
                yield (name, label, title), is_right and row[column].startswith("**") == beats_all


def misdrawn(results):
    """Name the charts that draw an interval on the wrong side of its verdict, or other scores than the table's."""
    run = results._run
    for name in "audit", "metric_audit":
        if f"{name}_bias" in results.figure_names:
            rows = run.at_focus(name)
            drawn = [
                line for each in results.figure(f"{name}_bias").axes[0].collections for line in each.get_segments()
            ]
            ends = np.array([line[:, 0] for line in drawn if len(line)]).reshape(-1, 2)
            margin = rows.margin.iloc[0]
            off_zero, in_band = (ends.prod(axis=1) > 0).sum(), (np.abs(ends) <= margin + 1e-9).all(axis=1).sum()
            if off_zero < (rows.verdict == "biased").sum() or in_band < (rows.verdict == "unbiased").sum():
                yield f"{name}_bias"
    if "models" in results.figure_names:
        lead = BenchmarkResult(run).lead
        rows = run.at_focus("benchmark").query("slice == 'all'")
        (axes,) = results.figure("models").axes
        means = list(rows["mean"][rows.metric == lead.name].dropna())
        if [line.get_xdata()[0] for line in axes.lines] != means or (
            "lower" in axes.get_xlabel()
        ) != lead.metric.lower_is_better:
            yield "models"
