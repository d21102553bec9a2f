"""How much memory this process may take."""

import os
from contextlib import suppress
from pathlib import Path


def memory_limit() -> int:
    """Bytes: the least of the machine's, a container's share and `ulimit -v`; else 1 TiB."""
    limits = [2**40]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
