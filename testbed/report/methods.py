"""The methods behind a run's figures, and how to repeat it."""

from collections.abc import Iterator

from testbed.estimators import Estimator
from testbed.kinds import Part
from testbed.models import Model
from testbed.report.blocks import Block, Code, Formula, Heading, Table, Text
from testbed.report.exports import scenario_yaml
from testbed.report.numbers import percent, shown
from testbed.report.run import Run

IDEAL = Formula(
    'cal(L)_"ideal" = 1/N sum_(u,i) [gamma_(u i) delta^1_(u i) + (1 - gamma_(u i)) delta^0_(u i)], quad '
    "hat(cal(L)) = 1/N sum_(u,i) [w^1_(u i) delta^1_(u i) + w^0_(u i) delta^0_(u i)]",
    "The ideal loss is the mean of γδ¹ + (1−γ)δ⁰; an estimate is the mean of w¹δ¹ + w⁰δ⁰.",
)
MOMENTS = Formula(
    'EE[hat(cal(L))] = 1/N sum (ell_0 + p b), quad "Var"[hat(cal(L))] = 1/N^2 sum p (1 - p) b^2, quad '
    "b = ell_1 - ell_0",
    "The mean is Σ(ℓ₀ + pb)/N and the variance is Σp(1−p)b²/N², with b = ℓ₁ − ℓ₀.",
)
PAIRS = Formula(
    'cal(L)_"pair" = op("mean", limits: #true)_(u, i != j) gamma_(u i) (1 - gamma_(u j)) '
    '(-log sigma(s_(u i) - s_(u j))), quad s = "logit" r',
    "The ideal pairwise loss is the mean over pairs of γᵢ(1−γⱼ) times −log σ(sᵢ − sⱼ).",
)
METRICS = Formula(
    '"DCG@"k = sum_(j <= k) g_j / (log_2 (j + 1)), quad "Recall@"k = 1/G sum_(j <= k) g_j, quad '
    '"AP@"k = 1/G sum_(j <= k) g_j / j (1 + sum_(l < j) g_l)',
    "DCG is Σgⱼ/log₂(j+1), recall is Σgⱼ/G, and AP is Σgⱼ(1 + the gains above j)/j/G.",
)


def methods(run: Run) -> Iterator[Block]:
    yield Heading("Methods")
    yield Text(
        "A user is exposed to an item with chance θ and finds it relevant with chance γ. A click Y needs both, and "
        "only clicks are observed (Saito, Yaginuma, Nishino, Sakata and Nakata, WSDM 2020)."
    )
    if "audit" in run.tables:
        yield from _audit(run)
    for table in ("audit", "metric_audit"):
        if table in run.tables:
            yield _verdict_rule(run, table)
            break
    if "metric_audit" in run.tables and (share := run.scenario("metric_audit")["metric_audit"].get("test_share")):
        yield Text(
            f"Offline metrics are computed as on a log without a test file: {percent(share)} of each draw's clicks are "
            "held out, and the items without a training click are ranked. Each is compared with the same formula on "
            "the realised gain, the chance that such an item is relevant, over the users with a training click."
        )
    elif "metric_audit" in run.tables:
        yield Text(
            "Offline metrics rank all items. Naive takes the gain Y and IPS takes Y/θ. IPS recall divides by the "
            "average total gain over users; self-normalised IPS divides by each user's own, for DCG too. Each is "
            "compared with the same formula on γ, and the truly best ranker is the best by the plain metric on γ."
        )
    if "fits" in run.tables:
        yield Text(
            "Unless its options say otherwise, each factor model searches for its L2 weight and stops early on "
            "held-out cells, then is fitted again on all cells. Only the oracle sees γ, and none sees test data. With "
            "gains g in ranked order and G their total, the standard metrics are below; nDCG divides by the best "
            "order's DCG, and tied scores get the average over all their orders."
        )
        yield METRICS
        yield _parts_table(run, "benchmark", "models", Model)


def reproduction(run: Run) -> Iterator[Block]:
    yield Heading("How to reproduce")
    yield Text("Save this scenario, which includes any overrides, as scenario.yaml, and run: testbed run scenario.yaml")
    yield Code(scenario_yaml(run).rstrip())
    versions = ", ".join(f"{name} {version}" for name, version in run.manifest["versions"].items())
    yield Text(f"Made with {versions}. manifest.json has every option with its default filled in.")
    if sources := run.manifest["inputs"] | run.manifest["plugins"]:
        rows = [[name, (digest or "no source file")[:16]] for name, digest in sources.items()]
        yield Table("inputs", "Input files and plug-ins.", ["Input", "SHA-256 begins"], rows, 2)


def _audit(run: Run) -> Iterator[Block]:
    yield Text(
        "A prediction r costs δ¹ if the item is relevant and δ⁰ if not: −log r and −log(1−r), or (1−r)² and r². Over N "
        "cells, an estimator replaces the unknown γ and 1−γ by weights that depend on the click:"
    )
    yield IDEAL
    yield _parts_table(run, "audit", "estimators", Estimator)
    yield Text(
        "With p the chance of a click, and ℓ₀ and ℓ₁ a cell's loss without and with one, the exact moments follow. The "
        "simulation draws clicks and never uses them. The weight error is the largest of |E[w¹] − γ| and "
        "|E[w⁰] − (1−γ)| over cells; only if it is 0 is an estimator unbiased for every prediction."
    )
    yield MOMENTS
    if (run.tables["audit"].loss == "pairwise").any():
        yield Text("Pairwise estimators are compared with the ideal pairwise loss:")
        yield PAIRS


def _verdict_rule(run: Run, table: str) -> Text:
    row = run.at_focus(table).iloc[0]
    return Text(
        f"A verdict is biased if zero bias is rejected at level {row.alpha:g}, with Holm's correction over all rows of "
        f"its table. It is unbiased if not, and if two one-sided tests put the bias within {percent(row.margin)} "
        "of the true value, and otherwise inconclusive. The tests are z-tests where the exact variance is known and "
        "t-tests where it is not. If rare, heavy weights make the normal approximation unsafe, Bernstein's bound "
        "replaces the z-test, and the t-test gives no verdict."
    )


def _parts_table(run: Run, section: str, key: str, family: type[Part]) -> Table:
    rows = []
    for label, part in run.parts(section, key).items():
        known = family.kinds.get(part["kind"])
        usual = {name: field.default for name, field in known.model_fields.items()} if known else {}
        # Estimators have few options, so show them all; for models, only those that were set.
        options = [
            f"{name} {_written(value)}"
            for name, value in part.items()
            if name not in ("kind", "label")
            and value not in ({"kind": "auto"}, {})
            and (key == "estimators" or value != usual.get(name))
        ]
        rows.append(
            [run.title(label), known.summary() if known else f"Your own: {part['kind']}", ", ".join(options) or "–"]
        )
    caption = f"The {key}." + " A swept option shows its last value." * bool(run.swept)
    return Table(key, caption, ["Name", "Definition", "Options"], rows, 3)


def _written(value: object) -> str:
    if not isinstance(value, dict):
        return shown(value)
    options = ", ".join(f"{name} {_written(entry)}" for name, entry in value.items() if name != "kind")
    return f"{value.get('kind', '')} ({options})".removesuffix(" ()").strip()
