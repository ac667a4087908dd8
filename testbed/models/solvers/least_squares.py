"""Alternating least squares over all cells, at a cost in proportion to the clicks (Hu, Koren and Volinsky 2008)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.compiling import compiled
from testbed.core.parallel import for_each
from testbed.core.seeds import Seed
from testbed.data.cells import Factored
from testbed.models.folds import Fold, Rectangle
from testbed.models.solvers.adam import Biases
from testbed.models.solvers.sparse_products import Pattern, times


@dataclass(frozen=True)
class BiasColumns:
    """A bias is held as a last factor against a constant scale, which turns the factors' penalty into its own."""

    offset: float
    row_scale: float
    column_scale: float

    @classmethod
    def of(cls, offset: float, l2: float, biases: Biases) -> "BiasColumns":
        return cls(offset, (l2 / biases.user_l2) ** 0.5, (l2 / biases.item_l2) ** 0.5)

    def transposed(self) -> "BiasColumns":
        return BiasColumns(self.offset, self.column_scale, self.row_scale)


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
        """Solve exactly without `extra`; with it, by conjugate gradients from `current`, never raising the objective.

        `current`, `pull` and the result are rows × factors, and `other` is columns × factors.
        """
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
        spectrum = np.maximum(spectrum, 0)
        l2 = other.dtype.type(self.l2)
        extra = self.extra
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
            solution = current[chosen] @ basis
            diagonal = weights[chosen, None] * spectrum + l2
            clicks = extra.indptr, extra.indices, extra.data
            _conjugate_gradients(solution, pull[chosen] @ basis, diagonal, rotated, rows[block], *clicks, self.steps)
            result[chosen] = solution @ basis.T

        clicks_per_row = 0 if extra is None else extra.nnz // len(current)
        for_each(solve_block, row_blocks(len(rows), 8 + clicks_per_row, 2**14))


def random_factors(shape: tuple[int, int], factors: int, l2: float, seed: Seed) -> tuple[Array, Array]:
    """Draw user and item factors large enough that the first sweeps are not spent growing against the penalty."""
    generator = seed.generator("start")
    users, items = (generator.standard_normal((size, factors), dtype=np.float32) for size in shape)
    return users * np.float32(np.sqrt(l2 / shape[0])), items * np.float32(np.sqrt(l2 / shape[1]))


def als_sweeps(
    pattern: Pattern,
    targets: Array,
    extra: Array,
    fold: Fold,
    factors: int,
    l2: float,
    seed: Seed,
    biases: BiasColumns | None = None,
    base: Factored | None = None,
    start: Factored | None = None,
    user_weights: Array | None = None,
) -> Iterator[Factored]:
    """Minimise Σ_cells s² + Σ_clicks (extra·s² − 2·target·s) + l2·Σfactors², yielding after each sweep.

    Given `biases`, a score also holds their offset, a user's bias and an item's, laid out as in `adam_rounds`.
    Given a `base`, that is added to the target of every cell. `start` is what an earlier call yielded.
    `user_weights` multiply the first sum and the `base`; `targets` and `extra` must hold them already.
    """
    weighted = bool(extra.any()) or user_weights is not None
    for_users = RowProblems(fold.rectangles(), l2, pattern.by_user(extra) if weighted else None, user_weights)
    item_extra = pattern.by_item(extra) if weighted else None
    for_items = RowProblems(fold.transposed().rectangles(), l2, item_extra, column_weights=user_weights)
    by_user, by_item = pattern.by_user(targets), pattern.by_item(targets)
    users, items = random_factors(by_user.shape, factors + (biases is not None), l2, seed)
    if biases:
        items[:, -1] = 0
    if start:
        users, items = _without_biases(start, biases) if biases else (start.user_factors, start.item_factors)
    turned_base = base and Factored(base.item_factors, base.user_factors)
    while True:
        users = _half_sweep(for_users, by_user, users, items, biases, base)
        items = _half_sweep(for_items, by_item, items, users, biases and biases.transposed(), turned_base)
        yield _with_biases(users, items, biases) if biases else Factored(users, items)


def _half_sweep(
    problems: RowProblems,
    targets: sparse.csr_array,
    current: Array,
    other: Array,
    biases: BiasColumns | None,
    base: Factored | None,
) -> Array:
    """Solve for `current` with `other` fixed. With biases, each table's last column is its biases over their scale."""
    design = other
    if biases:
        settled = biases.offset + biases.column_scale * other[:, -1]
        design = other.copy()
        design[:, -1] = biases.row_scale
    is_one_product = problems.extra is None and len(problems.rectangles) == 1 and len(other) < len(current)
    if is_one_product:
        # The solution is linear in the design, so the shorter table is multiplied by the inverse.
        gram = (design.T @ design).astype(float) + problems.l2 * np.eye(design.shape[1])
        design = design @ np.linalg.inv(gram).astype(design.dtype)
    pull = times(targets, design)
    if biases and problems.extra is not None:
        pull -= times(problems.extra, design * settled[:, None])
    for rectangle in problems.rectangles:
        # A slice copies nothing.
        rows, columns = (
            slice(None) if len(side) == size else side for side, size in zip(rectangle, targets.shape, strict=True)
        )
        used = design[columns]
        if problems.column_weights is not None:
            used = used * problems.column_weights[columns, None]
        scale = 1 if problems.row_weights is None else problems.row_weights[rows, None]
        if biases:
            pull[rows] -= scale * (settled[columns] @ used)
        if base:
            pull[rows] += scale * (base.user_factors[rows] @ (base.item_factors[columns].T @ used))
    return pull if is_one_product else problems.solve(current, design, pull)


def _without_biases(model: Factored, biases: BiasColumns) -> tuple[Array, Array]:
    users = model.user_factors[:, :-1].copy()
    items = np.delete(model.item_factors, -2, axis=1)
    users[:, -1] /= biases.row_scale
    items[:, -1] = (items[:, -1] - biases.offset) / biases.column_scale
    return users, items


def _with_biases(users: Array, items: Array, biases: BiasColumns) -> Factored:
    tables = [np.empty((len(table), table.shape[1] + 1), table.dtype) for table in (users, items)]
    tables[0][:, :-1], tables[1][:, :-1] = users, items
    tables[0][:, -2] = biases.row_scale * users[:, -1]
    tables[0][:, -1] = 1
    tables[1][:, -2] = 1
    tables[1][:, -1] = biases.offset + biases.column_scale * items[:, -1]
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
        solution = solutions[place]
        residual = pulls[place]
        diagonal = diagonals[place]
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
            earlier = progress
            progress = _dot(residual, image)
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
