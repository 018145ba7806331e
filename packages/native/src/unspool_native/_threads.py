"""How many threads this process may really use."""

import contextlib
import functools
import math
import os
from pathlib import Path

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


@functools.cache
def cpu_quota(root: str = "/sys/fs/cgroup") -> float:
    """The processors' worth of time that a container allows, under cgroups 2 or 1."""
    for files in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # An unlimited quota is "max" or -1.
            quota, period = map(int, " ".join(Path(root, f).read_text() for f in files).split())
            if quota > 0:
                return quota / period
    return math.inf


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(allowed or 1, cpu_quota())))
