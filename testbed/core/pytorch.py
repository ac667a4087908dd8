"""PyTorch is optional, so nothing imports it until work that needs it begins."""

import importlib.util
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from testbed.core.errors import InputError
from testbed.core.seeds import Seed

# What importing it takes.
TORCH_BYTES = 3e8
# The random streams belong to the whole process.
_in_use = threading.RLock()


def require_torch(subject: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(f"{subject} needs PyTorch. Run `pip install torch`; its CPU build is enough.")


@contextmanager
def one_thread() -> Iterator[None]:
    """As with BLAS, the last bits of a sum vary with the number of threads."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def reproducibly(seed: Seed) -> Iterator[None]:
    """Seed the global streams that users' code may draw from, and put them back afterwards."""
    import torch

    number = int(seed.generator("global streams").integers(2**32))
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with _in_use, one_thread(), torch.random.fork_rng(devices), torch.enable_grad():
        of_python = random.getstate()
        of_numpy = np.random.get_state()  # noqa: NPY002
        for stream in torch.manual_seed, random.seed, np.random.seed:
            stream(number)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)  # noqa: NPY002
