"""What this machine, or the container on it, has to spare."""

import contextlib
import math
import os
import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _numbers(*names: str) -> list[int]:
    """Those in a cgroup's files; none unless it sets a limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (_CGROUP / name).read_text().split()]
        return numbers if numbers[0] > 0 else []
    return []


def cores() -> int:
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    own = len(os.sched_getaffinity(0))
    return min(own, math.ceil(quota[0] / quota[1])) if quota else own


def free_memory() -> int:
    """In bytes."""
    found = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    free = 1024 * int(found[1]) if found else 0
    own = _numbers("memory.max", "memory.current") or _numbers(
        "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"
    )
    return max(0, min(free, own[0] - own[1])) if own else free
