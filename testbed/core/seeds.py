"""Random streams by name, so that no result depends on what else ran, where, or in what order."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Seed:
    root: int
    path: tuple[str | int, ...] = ()

    def child(self, *names: str | int) -> "Seed":
        return Seed(self.root, self.path + names)

    def generator(self, *names: str | int) -> np.random.Generator:
        """A fresh generator: the same names give the same numbers."""
        key = [int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:8]) for name in self.path + names]
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.root, spawn_key=key)))


def as_seed(seed: "int | Seed") -> Seed:
    return seed if isinstance(seed, Seed) else Seed(seed)
