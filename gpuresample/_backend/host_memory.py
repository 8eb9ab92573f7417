"""How much more memory this process may take: the least that any limit leaves."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
# For each version of control groups: its folder, its files of the limit and of the use, and the
# line of memory.stat for cached files, which count as used but give way.
_VERSIONS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    import psutil

    left = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - taken)
        left.extend(_left_in_containers())
    return max(min(left), 0)


def _left_in_containers() -> Iterator[int]:
    """Yield what is left in each control group that holds this process and has a limit."""
    lines: list[str] = []
    with suppress(OSError):
        lines = (_PROC / "cgroup").read_text().splitlines()
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _VERSIONS:
            continue
        root, limit, use, cached = _VERSIONS[controller]
        for group in (own := Path(path.lstrip("/")), *own.parents):
            folder = _CGROUPS / root / group
            with suppress(
                OSError, ValueError
            ):  # it is not visible from here, or its limit is "max"
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield left + int(usage.get(cached, 0))
