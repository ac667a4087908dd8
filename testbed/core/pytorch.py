"""PyTorch is optional, so nothing imports it until work that needs it begins."""

import importlib.util
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from testbed.core.errors import InputError
from testbed.core.seeds import Seed

# What importing it takes.
TORCH_BYTES = 3e8
# The random streams and the default dtype belong to the whole process.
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
def torch_defaults() -> Iterator[None]:
    """Work as in a new process, with one thread, and put the caller's settings back afterwards.

    That is float32 on the CPU, with gradients and without autocast, so a result is the same here as in a worker.
    """
    import torch

    with _in_use, ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for setting in one_thread(), torch.inference_mode(False), torch.enable_grad():
            stack.enter_context(setting)
        for device in "cpu", "cuda":
            stack.enter_context(torch.autocast(device, enabled=False))
        # This context slows every operation, so it is entered only where it changes something.
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def reproducibly(seed: Seed) -> Iterator[None]:
    """Under `torch_defaults`, seed the global streams that users' code may draw from, and put them back afterwards."""
    import torch

    number = int(seed.generator("global streams").integers(2**32))
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch_defaults(), torch.random.fork_rng(devices, device_type="cuda"), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(number)
        np.random.seed(number)  # noqa: NPY002
        # `torch.manual_seed` would also queue this seed for a GPU that has not started, which cannot be undone.
        for generator in torch.default_generator, *(torch.cuda.default_generators[device] for device in devices):
            generator.manual_seed(number)
        yield
