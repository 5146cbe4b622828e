"""Available memory, on the host and within the control group (cgroup) of a container or batch job."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class _CgroupLayout(NamedTuple):
    subdirectory: str  # below /sys/fs/cgroup
    limit_file: str
    usage_key: str  # the entry of memory.stat that counts unreclaimable memory


# Keyed by the controller field of /proc/self/cgroup, which is empty in cgroup v2.
_CGROUP_LAYOUTS = {
    "": _CgroupLayout("", "memory.max", "anon"),
    "memory": _CgroupLayout("memory", "memory.limit_in_bytes", "total_rss"),
}


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the number of bytes that this process can still allocate. `root` contains ``proc`` and ``sys``."""
    return min([psutil.virtual_memory().available, *_iterate_cgroup_free_bytes(root)])


def check_fits_in_memory(description: str, byte_count: float, advice: str) -> None:
    """Raise ValueError if `byte_count` exceeds the available memory.

    The message starts with the `description` of the allocation, and ends with the `advice`.
    """
    available = get_available_memory()
    if byte_count > available:
        raise ValueError(
            f"{description} needs about {byte_count / 2**30:,.1f} GiB, but {available / 2**30:,.1f} GiB are free; "
            f"{advice}"
        )


def _iterate_cgroup_free_bytes(root: Path) -> Iterator[int]:
    """Yield limit minus usage for the process's cgroup and each ancestor, since any of them may set a limit."""
    membership_file = root / "proc/self/cgroup"
    if not membership_file.exists():
        return
    for line in membership_file.read_text().splitlines():
        _, controller, group_name = line.split(":", 2)
        if controller not in _CGROUP_LAYOUTS:
            continue
        layout = _CGROUP_LAYOUTS[controller]
        process_group = Path(group_name.lstrip("/"))
        for group in [process_group, *process_group.parents]:
            directory = root / "sys/fs/cgroup" / layout.subdirectory / group
            with contextlib.suppress(OSError, ValueError):  # the group is not mounted, or its limit is "max"
                limit = int((directory / layout.limit_file).read_text())
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield max(limit - int(statistics.get(layout.usage_key, 0)), 0)
