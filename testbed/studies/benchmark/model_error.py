"""Split each fitted model's error against γ into bias and variance over replications.

For the log loss the centre of the predictions is σ(mean logit) (Heskes 1998). The plain estimate of the bias part is
too large by about variance/n; the jackknife removes that, exactly so for the squared loss.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr

from testbed.core.arrays import Array, sigmoid, softplus
from testbed.core.finished import WORLD, Tables
from testbed.models.fitted import Learned
from testbed.studies.base import Output, Outputs
from testbed.worlds.world import World

SAMPLE_CELLS = 2**15
HEAD_SHARE = 0.2
BINS = 10
# The jackknife is exact only where the loss is about quadratic in the mean logit. It is not, if that has more variance.
ROUGH_VARIANCE = 0.25
PARTS = ["bias", "variance", "error"]


def sampled_predictions(learned: Learned, world: World, with_truth: bool) -> Output:
    """Record the model's predictions at one fixed sample of the cells, clicked or not."""
    if not (learned.gives_probabilities or learned.approximate):
        return {}
    cells = world.seed.generator("error sample").choice(world.cells, min(world.cells, SAMPLE_CELLS), replace=False)
    users, items = np.divmod(np.sort(cells), world.items)
    scores = learned.as_logits(learned.values.pairs(users, items)).astype(np.float32)
    output: Output = {"sampled_logits" if learned.gives_probabilities else "sampled_scores": scores}
    if with_truth:
        gamma = np.empty(len(users))
        for rows in world.row_blocks:
            inside = slice(*np.searchsorted(users, [rows.start, rows.stop]))
            gamma[inside] = world.block(rows).gamma[users[inside] - rows.start, items[inside]]
        head = np.argsort(-world.item_click_rates, kind="stable")[: max(1, round(HEAD_SHARE * world.items))]
        output |= {"gamma": gamma, "is_head": np.isin(items, head), "sampled_share": np.array(len(cells) / world.cells)}
    return output


def error_tables(fits: pd.DataFrame, outputs: Outputs) -> Tables:
    """A model gets rows only if all its fits are sound. Worlds are pooled, with standard errors over worlds."""
    errors, predicted = [], []
    for (point, model), model_fits in fits.groupby(["point", "model"], sort=False):
        for tags in (
            model_fits[[key for key in (WORLD, "model") if key in model_fits]].drop_duplicates().to_dict("records")
        ):
            if (model_fits.status == "ok").all() and (found := _Predictions.of(outputs, point, tags)):
                names = {"point": point, "model": model}
                errors += [names | row for row in found.errors()]
                predicted.append(found.by_relevance().assign(**names))
    if not errors:
        return {}
    groups = pd.DataFrame(errors).groupby(["point", "model", "loss", "slice"], sort=False)
    table = groups.mean()
    for part in PARTS:
        table[f"{part}_se"] = groups[part].sem().where(groups.size() > 1, table[f"{part}_se"])
    table["rough"] = table.rough > 0
    table.loc[table.rough, ["bias", "variance", "bias_se", "variance_se"]] = np.nan
    curves = pd.concat(predicted).groupby(["point", "model", "slice", "bin"], sort=False).mean()
    return {"model_error": table.reset_index(), "predicted_relevance": curves.reset_index()}


@dataclass(frozen=True)
class _Predictions:
    """One model in one world. `replications` reads them anew each time, so that only one is in memory."""

    replications: Callable[[], Iterator[Array]]
    are_logits: bool
    gamma: Array
    slices: dict[str, Array]
    sampled_share: float

    @classmethod
    def of(cls, outputs: Outputs, point: int, tags: dict[str, object]) -> "_Predictions | None":
        def first(name: str) -> Array:
            return next(outputs.each(name, point, **tags), np.array(np.nan))

        name = "sampled_logits" if first("sampled_logits").ndim else "sampled_scores"
        if not all(np.isfinite(each).all() for each in (first("gamma"), first(name))):
            return None
        head = first("is_head")
        slices = {
            part: cells for part, cells in {"all": head | ~head, "head": head, "tail": ~head}.items() if cells.any()
        }

        def replications() -> Iterator[Array]:
            return (each.astype(float) for each in outputs.each(name, point, **tags))

        return cls(replications, name == "sampled_logits", first("gamma"), slices, float(first("sampled_share")))

    def probabilities(self) -> Iterator[Array]:
        return map(sigmoid, self.replications()) if self.are_logits else self.replications()

    def errors(self) -> Iterator[dict[str, object]]:
        gamma = self.gamma
        entropy = entr(self.gamma) + entr(1 - self.gamma)
        for row in self._split("squared", self.probabilities, lambda probabilities: (probabilities - gamma) ** 2):
            yield row | {"rough": False}
        if self.are_logits:
            noise = self._variance_of_mean_logit()
            for row in self._split(
                "log", self.replications, lambda logits: softplus(logits) - gamma * logits - entropy
            ):
                yield row | {"rough": noise[self.slices[str(row["slice"])]].mean() > ROUGH_VARIANCE}

    def _variance_of_mean_logit(self) -> Array:
        total, count = _sum_and_count(self.replications())
        squares = sum(((logits - total / count) ** 2 for logits in self.replications()), np.zeros(len(total)))
        return squares / max(count - 1, 1) / count

    def by_relevance(self) -> pd.DataFrame:
        """The mean prediction for the cells in each tenth of the range of γ."""
        total, count = _sum_and_count(self.probabilities())
        cells = pd.DataFrame({"slice": np.where(self.slices["all"] & self.slices.get("head", False), "head", "tail")})
        cells = cells.assign(bin=np.minimum(self.gamma * BINS, BINS - 1).astype(int), gamma=self.gamma)
        return cells.assign(predicted=total / count).groupby(["slice", "bin"], as_index=False).mean()

    def _split(
        self, loss: str, values: Callable[[], Iterator[Array]], error_of: Callable[[Array], Array]
    ) -> Iterator[dict[str, object]]:
        total, count = _sum_and_count(values())
        plain_bias = error_of(total / count)
        by_cell = np.zeros((3, len(total)))
        by_replication = []
        for predicted in values():
            error = error_of(predicted)
            if count > 1:
                bias = count * plain_bias - (count - 1) * error_of((total - predicted) / (count - 1))
            else:
                bias = error * np.nan
            parts = np.array([bias, error - bias, error])
            by_cell += parts / count
            by_replication.append([parts.compress(cells, axis=1).mean(axis=1) for cells in self.slices.values()])
        for (part, cells), samples in zip(self.slices.items(), np.swapaxes(by_replication, 0, 1), strict=True):
            _, variance, error = samples.T
            # These are now the jackknife's pseudo-values for the corrected estimates; two fits give none.
            variance = variance * ((count - 1) / (count - 2) if count > 2 else np.nan)
            squares = pd.DataFrame([error - variance, variance, error]).var(axis=1).to_numpy() / count
            squares = squares + (1 - self.sampled_share) * by_cell.compress(cells, axis=1).var(axis=1) / cells.sum()
            figures = dict(zip(PARTS, samples.mean(axis=0), strict=True))
            errors = {f"{name}_se": np.sqrt(square) for name, square in zip(PARTS, squares, strict=True)}
            yield {"loss": loss, "slice": part} | figures | errors


def _sum_and_count(arrays: Iterator[Array]) -> tuple[Array, int]:
    total = next(arrays)
    count = 1
    for each in arrays:
        total = total + each
        count = count + 1
    return total, count
