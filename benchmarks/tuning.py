"""Does a model's default tuning do as well as any other rule that sees only what the model sees?"""

from functools import cache
from itertools import tee
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import each_case
from benchmarks.results.markdown import number, table, with_margin
from testbed.core.intervals import interval
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.core.titles import TITLES
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models import Model
from testbed.models.folds import Fold
from testbed.models.selection import NaiveRule, Selection, SelfNormalisedRule
from testbed.models.tuning import tune
from testbed.scenario.sweep import load

# The search was designed on seeds below this.
FIRST_SEED = 2000
# The models of the headline figures.
KINDS = "naive_mf", "relmf", "likelihood_mf"
WORLDS = 10
# A search by γ costs as much as all the others, so it is made in the first worlds only.
BY_GAMMA, WORLDS_BY_GAMMA = "γ", 2


@cache
def regimes():
    points = load(Path(__file__).parents[1] / "scenarios/regimes.yaml").points
    return {point.values["world"]: point.scenario.source.recipe for point in points}


def remembering(part):
    """The same model, but a fit that several rules ask for is made once."""
    fits = {}

    class Remembering(part):
        @property
        def is_built_in(self):
            return True

        def train(self, observed, fold, l2, seed):
            settings = tuple(getattr(self, name) for name in self._tuned_by_default)
            key = settings, fold.diagonals, l2
            if key not in fits:
                fits[key] = super().train(observed, fold, l2, seed)
            fits[key], copy = tee(fits[key])
            return copy

    return Remembering


def scores_by_rule(kind, regime, world_seed):
    """nDCG@10 by γ on unclicked items, under the default and under each other rule."""
    world = regimes()[regime].build(world_seed)
    seed, part = Seed(world_seed), remembering(Model.kinds[kind])
    observed, gamma = world.observe(seed), world.gamma()
    unclicked, cells = observed.clicks.toarray() == 0, tuple(map(np.arange, world.shape))

    def ndcg(scores):
        values = scores.grid(*cells)
        if not np.isfinite(values).all():
            return np.nan
        return np.nanmean(Ranking(values, gamma, unclicked, 10).per_user(Metric("ndcg", 10)))

    default = part()
    rules = {"default": (default, None)}
    if default.select == "loss":
        rules["ranking"] = part(select="ranking"), None
    # Without θ these rules are `ranking` again, but for the guess at θ that the paper's rule makes.
    if default.uses_propensity:
        rules["naive"] = default, NaiveRule().selection(observed, seed)
    paper = SelfNormalisedRule(propensity="auto" if default.uses_propensity else "popularity")
    rules["snips"] = default, paper.selection(observed, seed)
    if world_seed < FIRST_SEED + WORLDS_BY_GAMMA:
        by_gamma = Selection(Fold.everything(world.shape, seed), lambda fit: -ndcg(fit))
        rules[BY_GAMMA] = default, by_gamma
    with use_threads(1):
        found = {rule: ndcg(tune(model, observed, seed, by).values) for rule, (model, by) in rules.items()}
    return [{"model": kind, "regime": regime, "world": world_seed, "rule": rule, "ndcg": found[rule]} for rule in found]


def markdown_table():
    cases = [(kind, regime, FIRST_SEED + world) for world in range(WORLDS) for regime in regimes() for kind in KINDS]
    return summary(pd.DataFrame([row for rows in each_case(scores_by_rule, cases) for row in rows]))


def summary(scores):
    rows = []
    for kind, fits in scores.groupby("model", sort=False):
        by_rule = fits.pivot(index=["regime", "world"], columns="rule", values="ndcg")
        leads = by_rule.sub(by_rule["default"], axis=0).drop(columns="default")
        regret, others = leads.pop(BY_GAMMA).mean(), leads.groupby("regime").mean().stack()
        regime, rule = others.idxmax()
        worst = interval(leads.loc[regime, rule].to_numpy())
        rows.append(
            {
                "Model": TITLES[kind],
                "Default": number(by_rule["default"].mean()),
                "Best other rule, over all regimes": number(leads.mean().max(), "+.3f"),
                "Largest lead in a regime": f"{with_margin(worst.mean, worst.ci_high, '+.3f')}, `{rule}`, {regime}",
                "γ's choice": number(regret, "+.3f"),
            }
        )
    return table(rows)
