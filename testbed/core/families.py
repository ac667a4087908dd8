"""A floor may name a part from a floor above it, as an estimator names the model that imputes for it.

The package's top says how to load such a family, so that no floor imports upwards and nothing is loaded until then.
"""

from collections.abc import Callable
from typing import Any

LOADERS: dict[str, Callable[[], Any]] = {}
