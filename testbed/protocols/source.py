"""What one point of a scenario is about: a simulated world, or real data."""

from testbed.core.costs import Size
from testbed.core.kinds import Options
from testbed.core.seeds import Seed
from testbed.protocols.dataset import Dataset, load
from testbed.protocols.log_protocols import Protocol, protocol_of
from testbed.protocols.options import Data
from testbed.worlds.recipes import Recipe
from testbed.worlds.world import World


class Source(Options):
    """`world_seed` makes θ and γ, and `click_seed` everything that is drawn from them or from the data."""

    origin: Recipe | Data
    world_seed: int
    click_seed: int

    @property
    def data(self) -> Data | None:
        return self.origin if isinstance(self.origin, Data) else None

    @property
    def recipe(self) -> Recipe:
        assert isinstance(self.origin, Recipe)
        return self.origin

    @property
    def dataset(self) -> Dataset:
        assert isinstance(self.origin, Data)
        return load(self.origin)

    @property
    def protocol(self) -> Protocol:
        return protocol_of(self.dataset)

    def world(self) -> World:
        return self.recipe.build(self.world_seed)

    def stream(self, *names: str | int) -> Seed:
        return Seed(self.click_seed, names)

    def shape(self) -> tuple[int, int]:
        return self.dataset.observed.shape if isinstance(self.origin, Data) else self.origin.shape()

    def size(self) -> Size:
        if isinstance(self.origin, Recipe):
            return self.origin.estimated_size()
        loaded = self.dataset
        clicks = loaded.observed.clicks.nnz
        shown = len(loaded.log.users) if loaded.log else 0
        reading = 3 * sum(file.size for file in (self.origin.train, self.origin.test) if file)
        if loaded.log:
            reading = max(reading, 110 * int(loaded.log.counts.sum(dtype=float)))
        return Size(*self.shape(), clicks, 10 * clicks + 40 * shown, False, reading, shown)
