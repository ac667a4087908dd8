"""The terms in which a part states its own cost: the size of a problem, and what a task on it will need."""

from dataclasses import dataclass

from testbed.core.arrays import BLOCK_CELLS


@dataclass(frozen=True)
class Cost:
    """Peak bytes, and a rough amount of work by which tasks are ordered."""

    memory: float
    work: float


@dataclass(frozen=True)
class Size:
    """`resident` bytes stay in memory throughout a task; `reading` is the peak while its files are parsed."""

    users: int
    items: int
    clicks: float
    resident: float
    theta_by_cell: bool
    reading: float = 0.0
    known_impressions: float | None = None

    @property
    def cells(self) -> int:
        return self.users * self.items

    @property
    def impressions(self) -> float:
        return min(self.cells, 4 * self.clicks) if self.known_impressions is None else self.known_impressions

    @property
    def block(self) -> int:
        return min(self.cells, max(BLOCK_CELLS, self.items))

    @property
    def one_pass(self) -> Cost:
        """The cost of reading the source and visiting each block once."""
        return Cost(max(self.reading, self.resident + 200 * self.block), self.cells)
