"""WMF and squared-loss Rel-MF against the `implicit` library."""

from collections.abc import Iterator

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.common import Row, standard_clicks, timed
from testbed.core.parallel import use_threads
from testbed.data import Factored
from testbed.models import WMF, RelMF

FACTORS, SWEEPS, L2, WEIGHT = 64, 15, 30.0, 5.0
# Rel-MF's weights are heavier, and it runs away at WMF's penalty. A sweep costs the same at any.
RELMF_L2 = 500.0


def wmf_objective(model: Factored) -> float:
    users, items = model.user_factors.astype(float), model.item_factors.astype(float)
    scores = Factored(users, items).pairs(*standard_clicks().clicked_cells)
    clicks = (WEIGHT * (1 - scores) ** 2 - scores**2).sum()
    return np.vdot(users.T @ users, items.T @ items) + clicks + L2 * (np.vdot(users, users) + np.vdot(items, items))


def rows(cores: int) -> Iterator[Row]:
    observed = standard_clicks()

    def fit_implicit() -> Factored:
        model = AlternatingLeastSquares(FACTORS, L2, WEIGHT, iterations=SWEEPS, num_threads=cores, random_state=0)
        model.fit(sparse.csr_matrix(observed.clicks), show_progress=False)
        return Factored(model.user_factors, model.item_factors)

    with threadpool_limits(1, "blas"):
        theirs, reference = timed(fit_implicit, 5)
    options = {"factors": FACTORS, "rounds": SWEEPS, "tune": False}
    with use_threads(cores):
        wmf, fitted = timed(lambda: WMF(weight=WEIGHT, l2=L2, **options).fit(observed), 5)
        relmf, _ = timed(lambda: RelMF(link="identity", l2=RELMF_L2, **options).fit(observed), 5)
    check = f"objective {wmf_objective(fitted.learned.values) / wmf_objective(reference):.5f} of theirs"
    for work, ours, target, note in (
        ("WMF: 64 factors, 15 sweeps", wmf, 1.0, check),
        ("Rel-MF, squared loss, the same size", relmf, 0.25, "each sweep is exact"),
    ):
        yield Row(
            work,
            f"{theirs:.3g} s",
            f"{ours:.3g} s",
            f"{ours / theirs:.2f}× its time",
            f"≤ {target}×",
            ours <= target * theirs,
            note,
        )
