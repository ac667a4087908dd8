"""The pass over the blocks, for estimators that read what was shown."""

import numpy as np

from testbed.core.arrays import Array
from testbed.estimators import SNIPS, Estimator, PointwiseEstimator, ShownIPS
from testbed.estimators.base import WeightedEstimator
from testbed.studies.audit.losses.click_pass import ClickPass, Sums, has_fixed_weights, sums_over_cells
from testbed.studies.audit.simulation import exact
from testbed.studies.audit.simulation.impression_outcomes import ImpressionOutcomes
from testbed.studies.audit.simulation.monte_carlo import Batch, ItemWeights, add_jumps


class ImpressionPass(ClickPass):
    def _block_sums(self, batch: Batch, item_weights: dict[str, ItemWeights], with_exact: bool, rows: slice) -> Sums:
        block = self.inputs.world.block(rows)
        targets = self._local_losses(block)
        outcomes = ImpressionOutcomes.of(block)
        sums = Sums(block.click_chance.sum(axis=0))
        series = list[tuple[Array, Array]]()
        if with_exact:
            sums.ideal = {target: exact.ideal_loss(block.gamma, losses) for target, losses in targets.items()}
        for estimator in self.estimators:
            stand_in = _weighted_like(estimator)
            weights = outcomes.weights(stand_in, self.inputs.cells(stand_in, block))
            if with_exact:
                errors = outcomes.expected(weights[0]) - block.gamma, outcomes.expected(weights[1]) - 1 + block.gamma
                sums.weight_error[estimator.name] = float(np.abs(errors).max())
            for target, losses in targets.items():
                key = target, estimator.name
                parts = np.array(stand_in._terms(weights, losses))
                loss = parts[0] if isinstance(stand_in, SNIPS) else parts[0] + parts[1]
                if with_exact:
                    sums.moments[key] = outcomes.moments(loss)
                if has_fixed_weights(estimator) and sums_over_cells(estimator):
                    apart = [loss] if isinstance(estimator, PointwiseEstimator) else list(parts)
                    totals = np.array([np.full(batch.size, part[0].sum()) for part in apart])
                    series += [(total, part - part[0]) for total, part in zip(totals, apart, strict=True)]
                    sums.totals[key] = totals.T
        for seen, click, chunk in batch.show(block) if series else ():
            for totals, jumps in series:
                add_jumps(totals, jumps[outcomes.places[seen, click]], chunk)
        return sums


def _weighted_like(estimator: Estimator) -> WeightedEstimator:
    """An arbitrary function shows no weights, so others stand in to judge how heavy its tail may be."""
    return estimator if isinstance(estimator, WeightedEstimator) else ShownIPS(propensity=estimator.propensity)
