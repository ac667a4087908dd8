"""What is a random sample worth? nDCG@10 along its size, from none to the true θ. It draws the guide's figure."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import each_case
from benchmarks.results.markdown import number, table, with_margin
from benchmarks.sample_worlds import FORMS, fixed_case, ndcg_by_gamma
from testbed.core.intervals import interval
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.display.canvas import COLOURS
from testbed.estimators.propensities import PopularityEstimate, SampleEstimate, Truth
from testbed.models import IPSPopularity, NaiveMF, RelMF
from testbed.models.sample_rivals import SampleMeans, rescaled
from testbed.models.tuning import tune

FIGURE = Path(__file__).parents[1] / "docs/figures/sample_size.png"
# The method was designed on seeds below this.
FIRST_SEED = 1000
WORLDS = 10
POWERS = {"Steep tail": 0.5, "Uniform": 0}
NONE, TRUE, QUOTED = "none", "true θ", 20
SIZES = 1, 2, 5, 10, QUOTED, 50, 100
NAIVE = "Naive MF"
MODELS = "Rel-MF", "Rescaled MF", "Item means"


def one_world(regime, form, number):
    world, seed = fixed_case(form, POWERS[regime], number), Seed(number)
    observed = replace(world.observe(seed), random_sample=world.random_sample(max(SIZES) / world.users, seed))
    propensities = {size: SampleEstimate(share=size / world.users) for size in SIZES}
    rows = []
    with use_threads(1):
        naive = tune(NaiveMF(), observed, seed)
        for size, propensity in ({NONE: PopularityEstimate()} | propensities | {TRUE: Truth()}).items():
            means = SampleMeans(share=propensity.share) if size in SIZES else IPSPopularity(propensity=propensity)
            fits = [
                tune(RelMF(propensity=propensity), observed, seed),
                rescaled(naive, propensity.resolve(observed, seed)),
                tune(means, observed, seed),
            ]
            scores = {
                model: ndcg_by_gamma(fit.values, world, observed)
                for model, fit in zip((NAIVE, *MODELS), [naive, *fits], strict=True)
            }
            rows.append({"regime": regime, "form": form, "world": number, "size": size} | scores)
    return rows


def draw(scores):
    sizes = [NONE, *SIZES, TRUE]
    figure = Figure((7.5, 2.9), layout="constrained")
    for axes, (regime, rows) in zip(figure.subplots(1, 2), scores.groupby("regime", sort=False), strict=True):
        means = rows.groupby("size", sort=False)[[NAIVE, *MODELS]].mean().loc[sizes]
        axes.axhline(means[NAIVE].iloc[0], color="black", lw=1, ls="--", label=NAIVE)
        for model, colour, marker in zip(MODELS, COLOURS, "osD", strict=False):
            axes.plot(list(map(str, sizes)), means[model], color=colour, marker=marker, ms=4, label=model)
        axes.set(title=regime, xlabel="Random rows an item", ylabel="nDCG@10", ylim=(0.25, 0.72))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(FIGURE, dpi=130, metadata={"Software": None})


def summary(name, rows):
    def gain(size, model):
        at_size = rows[rows["size"] == size]
        return interval((at_size[model] - at_size[NAIVE]).to_numpy())

    gains = {f"{model}, no sample": gain(NONE, model) for model in MODELS[:2]}
    gains |= {model: gain(QUOTED, model) for model in MODELS}
    gains["Rel-MF, true θ"] = whole = gain(TRUE, "Rel-MF")
    cells = {title: with_margin(found.mean, found.ci_high, "+.3f") for title, found in gains.items()}
    share = number(gains["Rel-MF"].mean / whole.mean, ".0%") if whole.ci_low > 0.01 else ""
    return {"Worlds": name, NAIVE: number(rows[NAIVE].mean())} | cells | {"Rel-MF's share of that": share}


def markdown_table():
    cases = [(regime, form, FIRST_SEED + world) for regime in POWERS for form in FORMS for world in range(WORLDS)]
    scores = pd.DataFrame([row for rows in each_case(one_world, cases) for row in rows])
    draw(scores)
    lines = []
    for regime, rows in scores.groupby("regime", sort=False):
        lines += [summary(f"{regime}, {form}", some) for form, some in rows.groupby("form", sort=False)]
        lines.append(summary(f"**{regime}**", rows))
    return table(lines)
