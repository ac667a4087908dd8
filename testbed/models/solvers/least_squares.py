"""Alternating least squares over all cells, at a cost in proportion to the clicks (Hu, Koren and Volinsky 2008)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from testbed.arrays import Array, row_blocks
from testbed.compiling import compiled
from testbed.data.cells import Factored
from testbed.models.regions import Rectangle, Region
from testbed.models.solvers.adam import BIAS_L2_SHARE
from testbed.models.solvers.sparse_products import Pattern, times
from testbed.parallel import for_each
from testbed.seeds import Seed

# A bias is held as a factor against this constant, which gives it its share of the penalty.
BIAS_SCALE = BIAS_L2_SHARE**-0.5


@dataclass(frozen=True)
class RowProblems:
    """For each row x: minimise Σⱼ (row weight × column weightⱼ + extraⱼ)(x·yⱼ)² − 2x·pull + l2·|x|²."""

    rectangles: list[Rectangle]
    l2: float
    extra: sparse.csr_array | None
    row_weights: Array | None = None
    column_weights: Array | None = None
    steps: int = 3

    def solve(self, current: Array, other: Array, pull: Array) -> Array:
        """Exact without `extra`; with it, conjugate gradients from `current`, which never raise the objective."""
        result = np.empty_like(current)
        for rows, columns in self.rectangles:
            self._solve_rectangle(rows, columns, current, other, pull, result)
        return result

    def _solve_rectangle(
        self, rows: Array, columns: Array, current: Array, other: Array, pull: Array, result: Array
    ) -> None:
        used = other if len(columns) == len(other) else other[columns]
        weighted = used if self.column_weights is None else used * self.column_weights[columns, None]
        # In the eigenbasis of the shared Gram matrix, only the clicks couple a row's factors.
        spectrum, basis = (part.astype(other.dtype) for part in np.linalg.eigh((weighted.T @ used).astype(float)))
        spectrum, l2, extra = np.maximum(spectrum, 0), other.dtype.type(self.l2), self.extra
        if extra is None:
            inverse = basis / (spectrum + l2) @ basis.T
        else:
            rotated = other @ basis
            weights = np.ones(len(current), other.dtype) if self.row_weights is None else self.row_weights

        def solve_block(block: slice) -> None:
            chosen = block if len(rows) == len(current) else rows[block]
            if extra is None:
                result[chosen] = pull[chosen] @ inverse
                return
            solution, diagonal = current[chosen] @ basis, weights[chosen, None] * spectrum + l2
            clicks = extra.indptr, extra.indices, extra.data
            _conjugate_gradients(solution, pull[chosen] @ basis, diagonal, rotated, rows[block], *clicks, self.steps)
            result[chosen] = solution @ basis.T

        clicks_per_row = 0 if extra is None else extra.nnz // len(current)
        for_each(solve_block, row_blocks(len(rows), 8 + clicks_per_row, 2**14))


def random_factors(shape: tuple[int, int], factors: int, l2: float, seed: Seed) -> tuple[Array, Array]:
    """Large enough that the first sweeps are not spent growing against the penalty."""
    generator = seed.generator("start")
    users, items = (generator.standard_normal((size, factors), dtype=np.float32) for size in shape)
    return users * np.float32(np.sqrt(l2 / shape[0])), items * np.float32(np.sqrt(l2 / shape[1]))


def als_sweeps(
    pattern: Pattern,
    targets: Array,
    extra: Array,
    region: Region,
    factors: int,
    l2: float,
    seed: Seed,
    offset: float | None = None,
    base: Factored | None = None,
    start: Factored | None = None,
) -> Iterator[Factored]:
    """Minimise Σ_cells s² + Σ_clicks (extra·s² − 2·target·s) + l2·Σfactors², yielding after each sweep.

    Given an `offset`, a score also holds that, a user's bias and an item's. They are laid out as in `adam_rounds`.
    Given a `base`, that is added to the target of every cell. `start` is what an earlier call yielded.
    """
    weighted = bool(extra.any())
    for_users = RowProblems(region.rectangles(), l2, pattern.by_user(extra) if weighted else None)
    for_items = RowProblems(region.transposed().rectangles(), l2, pattern.by_item(extra) if weighted else None)
    by_user, by_item = pattern.by_user(targets), pattern.by_item(targets)
    users, items = random_factors(by_user.shape, factors + (offset is not None), l2, seed)
    if offset is not None:
        items[:, -1] = 0
    if start:
        users, items = (start.user_factors, start.item_factors) if offset is None else _without_biases(start, offset)
    while True:
        users = _half_sweep(for_users, by_user, users, items, offset, base)
        items = _half_sweep(
            for_items, by_item, items, users, offset, base and Factored(base.item_factors, base.user_factors)
        )
        yield Factored(users, items) if offset is None else _with_biases(users, items, offset)


def _half_sweep(
    problems: RowProblems,
    targets: sparse.csr_array,
    current: Array,
    other: Array,
    offset: float | None,
    base: Factored | None,
) -> Array:
    """With an offset, the last column of each table is its biases over BIAS_SCALE."""
    design = other
    if offset is not None:
        settled, design = offset + BIAS_SCALE * other[:, -1], other.copy()
        design[:, -1] = BIAS_SCALE
    pull = times(targets, design)
    if offset is not None and problems.extra is not None:
        pull -= times(problems.extra, design * settled[:, None])
    for rectangle in problems.rectangles:
        # A slice copies nothing.
        rows, columns = (
            slice(None) if len(own) == size else own for own, size in zip(rectangle, targets.shape, strict=True)
        )
        if offset is not None:
            pull[rows] -= settled[columns] @ design[columns]
        if base:
            pull[rows] += base.user_factors[rows] @ (base.item_factors[columns].T @ design[columns])
    return problems.solve(current, design, pull)


def _without_biases(model: Factored, offset: float) -> tuple[Array, Array]:
    users, items = model.user_factors[:, :-1].copy(), np.delete(model.item_factors, -2, axis=1)
    users[:, -1] /= BIAS_SCALE
    items[:, -1] = (items[:, -1] - offset) / BIAS_SCALE
    return users, items


def _with_biases(users: Array, items: Array, offset: float) -> Factored:
    tables = [np.empty((len(table), table.shape[1] + 1), table.dtype) for table in (users, items)]
    tables[0][:, :-1], tables[1][:, :-1] = users, items
    tables[0][:, -2], tables[0][:, -1] = BIAS_SCALE * users[:, -1], 1
    tables[1][:, -2], tables[1][:, -1] = 1, offset + BIAS_SCALE * items[:, -1]
    return Factored(*tables)


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def _conjugate_gradients(
    solutions: Array,
    pulls: Array,
    diagonals: Array,
    other: Array,
    rows: Array,
    indptr: Array,
    indices: Array,
    extra: Array,
    steps: int,
) -> None:
    """Improve each x in (diagonal + Σ extra·yyᵀ)x = pull, with the diagonal as preconditioner."""
    size = solutions.shape[1]
    direction, image = np.empty(size, solutions.dtype), np.empty(size, solutions.dtype)
    for place in range(len(rows)):
        solution, residual, diagonal = solutions[place], pulls[place], diagonals[place]
        entries = slice(indptr[rows[place]], indptr[rows[place] + 1])
        columns, weights = indices[entries], extra[entries]
        _apply(solution, diagonal, other, columns, weights, image)
        for factor in range(size):
            residual[factor] -= image[factor]
            direction[factor] = residual[factor] / diagonal[factor]
        progress = _dot(residual, direction)
        for _ in range(min(steps, len(columns) + 1)):
            if not progress > 1e-14:
                break
            _apply(direction, diagonal, other, columns, weights, image)
            length = progress / _dot(direction, image)
            for factor in range(size):
                solution[factor] += length * direction[factor]
                residual[factor] -= length * image[factor]
                image[factor] = residual[factor] / diagonal[factor]
            earlier, progress = progress, _dot(residual, image)
            for factor in range(size):
                direction[factor] = image[factor] + progress / earlier * direction[factor]


@compiled(fastmath={"reassoc", "contract"}, inline="always")
def _dot(left: Array, right: Array) -> float:
    total = left.dtype.type(0)
    for factor in range(len(left)):
        total += left[factor] * right[factor]
    return total


@compiled(fastmath={"reassoc", "contract"}, inline="always")
def _apply(vector: Array, diagonal: Array, other: Array, columns: Array, weights: Array, image: Array) -> None:
    for factor in range(len(vector)):
        image[factor] = diagonal[factor] * vector[factor]
    for entry in range(len(columns)):
        clicked = other[columns[entry]]
        amount = weights[entry] * _dot(clicked, vector)
        for factor in range(len(vector)):
            image[factor] += amount * clicked[factor]
