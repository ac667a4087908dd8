"""How much memory a run may use."""

from pathlib import Path

import psutil

# Python with NumPy, pandas and Numba loaded.
PROCESS_BYTES = 300e6
REPORT_BYTES, BYTES_PER_TASK = 100e6, 50e3


def available_memory() -> float:
    """The least of the machine's free memory, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
