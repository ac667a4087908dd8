"""How much memory a run may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# Python with NumPy, pandas and Numba loaded.
PROCESS_BYTES = 300e6
REPORT_BYTES = 100e6
BYTES_PER_TASK = 50e3
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def available_memory() -> float:
    """The least of the machine's free memory, a container's or a batch job's limit, and `ulimit -v`."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    for file in _cgroup_limit_files():
        if (limit := _text(file).strip()).isdigit():
            limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroup_limit_files() -> Iterator[Path]:
    """Yield the limit files of this process's group and all above it: SLURM limits the job, not our step in it."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        innermost = PurePosixPath(group.lstrip("/"))
        for level in innermost, *innermost.parents:
            if not controllers:
                yield CGROUP_ROOT / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / level / "memory.limit_in_bytes"


def _text(file: Path) -> str:
    """The text is empty where there are no cgroups, or where a container hides the group."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
